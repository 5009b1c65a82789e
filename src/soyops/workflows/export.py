"""A version as a folder that runs with no registry, no network and no torch, and as a Bento."""

import importlib.util
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import yaml

from soyops.core.errors import GateError, SoyOpsError
from soyops.core.outputs import writing_folder
from soyops.registry.client import Registry
from soyops.registry.version import Version

_README = """{version}, exported by SoyOps. In this folder, with Python 3.12 or later:

    python -m pip install -r requirements.txt
    python -m soyops predict PHOTOS --model . --out counts.csv

Or from Python, with this folder on PYTHONPATH: soyops.Detector.load("PATH/TO/THIS/FOLDER")("photo.jpg").counts

PHOTOS may also be a video. Drawing a video, an orthomosaic and a field book in xlsx each need more libraries, which
the command names. Install those too before you leave the network.
"""
_BENTO_SERVICE = """import os
from pathlib import Path

from soyops.serving.options import ServiceOptions

os.environ.update(ServiceOptions(exported=Path(__file__).parent).as_environment())

from soyops.serving.service import SoyOps
"""


def export_version(registry: Registry, version: Version, folder: Path, as_bento: bool) -> None:
    """The folder appears whole, or not at all."""
    if as_bento and version.is_rejected:
        raise GateError(f"{version} was rejected ({version.rejection}), so it is never served. Export another version.")
    if as_bento and not registry.model(version.name).is_approved(version):
        raise GateError(f"Only approved versions are served. First run `soyops models approve {version}`.")
    with writing_folder(folder) as partial:
        registry.bundle(version).copy_to(partial)
        version.identity.save(partial)
        _copy_source(partial / "soyops")
        pins = ("terminal.txt", "serving.txt") if as_bento else ("terminal.txt",)
        (partial / "requirements.txt").write_bytes(
            b"".join(files("soyops").joinpath("pins", name).read_bytes() for name in pins)
        )
        (partial / "README.txt").write_text(_README.format(version=version), "utf-8")
        if as_bento:
            _describe_bento(partial, version)


def build_bento(folder: Path) -> str:
    """Into BentoML's store. Returns its tag."""
    command = [sys.executable, "-B", "-P", "-m", "bentoml", "build", "--output", "tag"]
    built = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if built.returncode:
        raise SoyOpsError(f"BentoML could not build {folder}:\n{(built.stdout + built.stderr)[-2000:]}")
    return built.stdout.strip().splitlines()[-1].removeprefix("__tag__:")


def _copy_source(destination: Path) -> None:
    """The code that runs it travels with it. A checkout keeps the service's apart from the library's."""
    for package, place in (("soyops", destination), ("soyops.serving", destination / "serving")):
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        source = Path(spec.origin).parent
        shutil.copytree(source, place, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)


def _describe_bento(folder: Path, version: Version) -> None:
    (folder / "service.py").write_text(_BENTO_SERVICE)
    description = {
        "service": "service:SoyOps",
        "labels": {"version": str(version.number)},
        "include": ["*"],
        "python": {"requirements_txt": "requirements.txt", "lock_packages": False},
        "envs": [{"name": "BENTOML_DO_NOT_TRACK", "value": "True"}],
    }
    (folder / "bentofile.yaml").write_text(yaml.safe_dump(description))
