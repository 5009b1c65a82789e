"""How the service is set up. BentoML starts the workers, so this reaches them through the environment."""

import hashlib
import os
from pathlib import Path
from typing import Self

from pydantic import Field

from soyops.core.files import STATE_FOLDER, STATE_VARIABLE, user_cache
from soyops.core.schema import Frozen
from soyops.workspace.context import Context, root_around

_VARIABLE = "SOYOPS_SERVICE"


class ServiceOptions(Frozen):
    workspace: Path | None = None
    exported: Path | None = None  # one model's folder, in place of a registry
    workers: int = Field(default=1, ge=1)
    shadow_share: float = Field(default=0, ge=0, le=1)

    @classmethod
    def from_environment(cls) -> Self:
        """Started by hand with `bentoml serve`, it serves the workspace that it is started in."""
        given = os.environ.get(_VARIABLE)
        return cls.model_validate_json(given) if given else cls(workspace=root_around(Path.cwd()))

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: self.model_dump_json()}

    @property
    def registry(self) -> str | None:
        """None for the workspace's own."""
        return None if self.exported else Context.open(self.workspace).services.mlflow

    @property
    def state(self) -> Path:
        """What outlives a restart. Each registry has its own, so that none is served another's models."""
        if self.workspace and not self.registry:
            return Path(os.environ.get(STATE_VARIABLE) or self.workspace / STATE_FOLDER, "serving")
        return user_cache() / f"serving-{hashlib.sha256((self.registry or '').encode()).hexdigest()[:12]}"
