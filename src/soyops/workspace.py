"""A workspace: one detection job's folder, with its settings, data and registry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from soyops.errors import InputError
from soyops.files import write_atomically
from soyops.registry.names import model_name_from
from soyops.settings import FORMAT_VERSION, Settings

SETTINGS_FILE = "soyops.yaml"
STATE_FOLDER = ".soyops"

_HEADER = "# A setting that is left out has its default. docs/settings.md lists them all.\n"


def find_root() -> Path:
    """The current folder, or the nearest one above it that is a workspace."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / SETTINGS_FILE).is_file():
            return folder
    raise InputError(f"{here} is not in a workspace: there is no {SETTINGS_FILE}. Make one with `soyops init`.")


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
        try:
            values = yaml.safe_load(path.read_bytes()) or {}
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML in UTF-8. Mend it: {' '.join(str(error).split())}") from None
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

    def save_report(self, name: str, version: int, page: str) -> Path:
        path = self.root / "reports" / f"{name}-{version}.html"
        write_atomically(path, page)
        return path
