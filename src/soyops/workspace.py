"""A workspace: one detection job's folder, with its settings, data and registry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError

from soyops.config import describe_invalid, parse_yaml
from soyops.errors import InputError
from soyops.files import user_cache, write_atomically
from soyops.registry.names import model_name_from
from soyops.settings import FORMAT_VERSION, Settings
from soyops.storage.services import STORAGE_VARIABLE, Services
from soyops.storage.store import Store, store_at

SETTINGS_FILE = "soyops.yaml"
STATE_FOLDER = ".soyops"

_HEADER = "# A setting that is left out has its default. docs/settings.md lists them all.\n"


def nearest_root() -> Path | None:
    """The current folder, or the nearest one above it that is a workspace."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / SETTINGS_FILE).is_file()), None)


def find_root() -> Path:
    if root := nearest_root():
        return root
    raise InputError(f"{Path.cwd()} is not in a workspace: there is no {SETTINGS_FILE}. Make one with `soyops init`.")


def find_settings(root: Path | None = None) -> Settings:
    """The defaults where there is no workspace, as in a pod."""
    root = root or nearest_root()
    return Workspace.open(root).settings if root and (root / SETTINGS_FILE).is_file() else Settings()


def find_services(root: Path | None = None) -> Services:
    try:
        return find_settings(root).services.under_environment()
    except ValidationError as error:
        raise InputError(f"{STORAGE_VARIABLE}: {describe_invalid(error)}.") from None


def local_store(root: Path | None = None) -> Store:
    """On this machine."""
    root = root or nearest_root()
    return store_at(root.resolve() / STATE_FOLDER if root else user_cache())


def find_store(root: Path | None = None) -> Store:
    return store_at(find_services(root).storage or (root or find_root()) / STATE_FOLDER)


@dataclass(frozen=True)
class Workspace:
    root: Path
    settings: Settings

    @classmethod
    def find(cls) -> Self:
        return cls.open(find_root())

    @classmethod
    def open(cls, root: Path) -> Self:
        path = root / SETTINGS_FILE
        values = parse_yaml(path.read_bytes(), path) or {}
        version = values.get("format_version") if isinstance(values, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this SoyOps reads up to {FORMAT_VERSION}. Upgrade it."
            )
        return cls(root.resolve(), Settings.parse(values, str(path)))

    @classmethod
    def create(cls, root: Path, values: dict[str, Any] | None = None) -> Self:
        from soyops.data.versions import init_versioning

        if (root / SETTINGS_FILE).exists():
            raise InputError(f"{root} is already a workspace. Edit its {SETTINGS_FILE}, or choose another folder.")
        if (root / "data").exists():
            raise InputError(
                f"{root / 'data'} exists, and a workspace keeps its own copy of the photos under that name. "
                "Rename it, or make the workspace in another folder."
            )
        root.mkdir(parents=True, exist_ok=True)
        init_versioning(root)
        values = {"format_version": FORMAT_VERSION, "name": model_name_from(root.resolve().name), **(values or {})}
        write_atomically(root / STATE_FOLDER / ".gitignore", "*\n")
        write_atomically(root / SETTINGS_FILE, _HEADER + yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
        return cls.open(root)

    @property
    def state(self) -> Path:
        return self.root / STATE_FOLDER
