"""Which code made a result."""

import functools
import hashlib
import importlib.metadata
import importlib.util
from pathlib import Path

_PACKAGES = ("soyops", "soyops.components", "soyops.pipelines", "soyops.serving")
_LIBRARIES = (
    "great-expectations",
    "nncf",
    "numpy",
    "onnx",
    "opencv-python-headless",
    "openvino",
    "pillow",
    "timm",
    "torch",
)


@functools.cache
def code_version() -> str:
    """The release, then a hash of its source and of the versions of the libraries that shape results."""
    specs = [importlib.util.find_spec(package) for package in _PACKAGES]
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    libraries = [f"{name} {found.version}" for name in _LIBRARIES for found in _distributions(name)]
    release = next((found.version for found in _distributions("soyops")), "uninstalled")  # a GPU box runs a checkout
    return f"{release}+{source_hash(folders, libraries)}"


def source_hash(folders: list[Path], libraries: list[str]) -> str:
    """The same for a checkout and its wheel, although their folders nest differently."""
    files = {path for folder in folders for path in folder.rglob("*.py")}
    parts = sorted(hashlib.sha256(path.name.encode() + path.read_bytes()).hexdigest() for path in files)
    return hashlib.sha256("\n".join(parts + libraries).encode()).hexdigest()[:12]


def _distributions(name: str) -> list[importlib.metadata.Distribution]:
    return list(importlib.metadata.distributions(name=name))[:1]
