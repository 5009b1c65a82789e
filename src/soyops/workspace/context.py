"""What a job is given: a workspace's folder and settings, and the services that they name."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import yaml
from pydantic import ValidationError

from soyops.core.errors import InputError
from soyops.core.files import STATE_FOLDER, user_cache, write_atomically
from soyops.core.names import model_name_from
from soyops.core.schema import describe_invalid, parse_yaml, require_known_format
from soyops.storage.base import Store
from soyops.storage.services import STORAGE_VARIABLE, Services, store_at
from soyops.training.settings import TrainingSettings
from soyops.workspace.settings import FORMAT_VERSION, Settings

if TYPE_CHECKING:  # these load OpenCV and MLflow, which many commands do without
    from filelock import ReadWriteLock

    from soyops.inference.bundle import Bundle
    from soyops.inference.identity import Identity
    from soyops.registry.client import Registry
    from soyops.training.ancestry import Ancestry

SETTINGS_FILE = "soyops.yaml"
_HEADER = "# A setting that is left out has its default. docs/settings.md lists them all.\n"


def root_around(folder: Path) -> Path | None:
    """That folder, or the nearest one above it, that is a workspace."""
    return next((place for place in (folder, *folder.parents) if (place / SETTINGS_FILE).is_file()), None)


def is_bundle_path(model: str | os.PathLike[str], base: Path = Path()) -> bool:
    """Otherwise it is `NAME` or `NAME:VERSION`."""
    return not isinstance(model, str) or Path(model).name != model or (base / model / "manifest.json").is_file()


@dataclass(frozen=True)
class Context:
    """Without a root, as in a pod, it has the default settings and the services that the environment names."""

    root: Path | None = None
    settings: Settings = field(default_factory=Settings)

    @classmethod
    def open(cls, root: Path | None) -> Self:
        if root is None:
            return cls()
        if not (path := root / SETTINGS_FILE).is_file():
            raise InputError(f"{root} is not a workspace: it has no {SETTINGS_FILE}. Make one with `soyops init`.")
        values = parse_yaml(path.read_bytes(), path) or {}
        if isinstance(values, dict) and isinstance(version := values.get("format_version"), int):
            require_known_format(path, version, FORMAT_VERSION)
        return cls(root.resolve(), Settings.parse(values, str(path)))

    @classmethod
    def create(cls, root: Path, values: dict[str, Any] | None = None) -> Self:
        from soyops.versioning.versions import DATA_FOLDER, init_versioning

        if (root / SETTINGS_FILE).exists():
            raise InputError(f"{root} is already a workspace. Edit its {SETTINGS_FILE}, or choose another folder.")
        if (root / DATA_FOLDER).exists():
            raise InputError(
                f"{root / DATA_FOLDER} exists, and a workspace keeps its own copy of the photos under that name. "
                "Rename it, or make the workspace in another folder."
            )
        values = {"format_version": FORMAT_VERSION, "name": model_name_from(root.resolve().name), **(values or {})}
        root.mkdir(parents=True, exist_ok=True)
        init_versioning(root)
        write_atomically(root / STATE_FOLDER / ".gitignore", "*\n")
        write_atomically(root / SETTINGS_FILE, _HEADER + yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
        return cls.open(root)

    def changed(self, changes: dict[str, Any], origin: str = "The options") -> Self:
        return type(self)(self.root, self.settings.changed(changes, origin)) if changes else self

    @property
    def folder(self) -> Path:
        """The root, for a job that needs one."""
        if self.root is None:
            raise InputError(
                f"This needs a workspace, and there is no {SETTINGS_FILE} in this folder or above it. "
                "Make one with `soyops init`."
            )
        return self.root

    @property
    def model_name(self) -> str:
        """The model that is meant when none is named. Only a workspace has one."""
        return self.settings.name if self.folder else ""

    @property
    def former_name(self) -> str | None:
        """What the workspace's model is still registered as, after `name` was changed in soyops.yaml."""
        from soyops.registry.database import only_other_model

        if not self.root or self.services.mlflow:
            return None
        return only_other_model(self.root / STATE_FOLDER, self.settings.name)

    def pipelines_lock(self) -> "ReadWriteLock":
        """Running pipelines share it."""
        from filelock import ReadWriteLock

        (state := self.folder / STATE_FOLDER).mkdir(exist_ok=True)
        return ReadWriteLock(state / "pipelines.lock", is_singleton=False)

    @contextmanager
    def no_pipeline_running(self) -> Iterator[None]:
        """For changes to what a pipeline may be using, such as its saved steps or the version that it started from."""
        from filelock import Timeout

        with ExitStack() as held:
            try:
                if self.root:
                    held.enter_context(self.pipelines_lock().write_lock(blocking=False))
            except Timeout:
                raise InputError("A pipeline is running in this workspace. Try again when it has ended.") from None
            yield

    @cached_property
    def services(self) -> Services:
        try:
            return self.settings.services.under_environment()
        except ValidationError as error:
            raise InputError(f"{STORAGE_VARIABLE}: {describe_invalid(error)}.") from None

    @cached_property
    def store(self) -> Store:
        """The shared storage, if there is one."""
        return store_at(self.services.storage or self.folder / STATE_FOLDER)

    @property
    def local_store(self) -> Store:
        return store_at(self.root / STATE_FOLDER if self.root else user_cache())

    @cached_property
    def registry(self) -> "Registry":
        from soyops.registry.client import Registry
        from soyops.registry.connection import Connection

        return Registry(Connection.open(self.services, self.root if self.services.mlflow else self.folder))

    def open_model(self, model: str | os.PathLike[str], field: str | None = None) -> "tuple[Bundle, Identity]":
        """`NAME` is the champion, `NAME:VERSION` any version, and a path a bundle's folder."""
        from soyops.inference.bundle import Bundle
        from soyops.inference.identity import Identity
        from soyops.registry.database import find_quickly

        if is_bundle_path(model):
            bundle = Bundle.open(Path(model).expanduser())
            return bundle, Identity.beside(bundle)
        if not self.services.mlflow and (found := find_quickly(self.folder / STATE_FOLDER, str(model), field)):
            return found
        version = self.registry.resolve(str(model), field)
        return self.registry.bundle(version), version.identity

    def ancestry(self, training: TrainingSettings) -> "Ancestry":
        """A relative path in the settings counts from the root."""
        from soyops.training.ancestry import Ancestry

        base = self.root or Path()
        models = (
            one and (base / one if is_bundle_path(one, base) else one) for one in (training.init_from, training.teacher)
        )
        return Ancestry(*(self.open_model(model)[0] if model else None for model in models))

    def backbone_weights(self, training: TrainingSettings) -> Path | None:
        from soyops.training.pretrained import find_backbone_weights

        return find_backbone_weights(training, self.root or Path())
