"""How the service is set up. BentoML starts the workers, so this reaches them through the environment."""

import hashlib
import os
from pathlib import Path
from typing import Self

from pydantic import Field

from soyops.config import Frozen
from soyops.workspace import STATE_FOLDER

_VARIABLE = "SOYOPS_SERVICE"
_STATE_VARIABLE = "SOYOPS_STATE"


class ServiceOptions(Frozen):
    workspace: Path | None = None
    exported: Path | None = None  # one model's folder, in place of a registry
    workers: int = Field(default=1, ge=1)
    shadow_share: float = Field(default=0, ge=0, le=1)

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ.get(_VARIABLE, "{}"))

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: self.model_dump_json()}

    @property
    def state(self) -> Path:
        """What outlives a restart. Each registry has its own, so that none is served another's models."""
        if self.workspace:
            return Path(os.environ.get(_STATE_VARIABLE) or self.workspace / STATE_FOLDER, "serving")
        registry = hashlib.sha256(os.environ.get("MLFLOW_TRACKING_URI", "").encode()).hexdigest()[:12]
        return Path(os.environ.get(_STATE_VARIABLE) or Path.home() / ".cache" / "soyops", f"serving-{registry}")
