"""A workspace's settings as a pipeline's arguments."""

import contextlib
from pathlib import Path

from soyops.config import Frozen
from soyops.files import file_sha256
from soyops.provenance import code_version
from soyops.settings import Settings
from soyops.training.pretrained import find_backbone_weights

_SECTIONS = ("data", "augmentation", "training", "suppression", "export", "gate")


def fingerprint(root: Path, settings: Settings) -> str:
    """Kubeflow's cache key leaves out imported code, and files that a step finds for itself."""
    with contextlib.chdir(root):
        weights = find_backbone_weights(settings.training)
        return f"{code_version()} {file_sha256(weights) if weights else 'random'}"


def training_arguments(settings: Settings) -> dict[str, str]:
    return {"name": settings.name, **{section: as_argument(getattr(settings, section)) for section in _SECTIONS}}


def as_argument(settings: Frozen) -> str:
    """JSON, since Kubeflow turns the integers in a dict into floats. `$` is escaped, as it marks placeholders."""
    return settings.model_dump_json().replace("$", "\\u0024")
