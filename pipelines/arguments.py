"""A workspace's settings as a pipeline's arguments."""

import contextlib
from pathlib import Path
from typing import Any

from soyops.config import Frozen
from soyops.files import file_sha256
from soyops.provenance import code_version
from soyops.registry.sources import find_ancestry
from soyops.settings import Settings
from soyops.studies.definition import Study, Trial
from soyops.training.pretrained import find_backbone_weights

_SECTIONS = ("data", "augmentation", "training", "suppression", "export", "gate", "roles")


def fingerprint(root: Path, settings: Settings) -> str:
    """Kubeflow's cache key leaves out imported code, and files that a step finds for itself."""
    with contextlib.chdir(root):
        weights = find_backbone_weights(settings.training)
        ancestry = find_ancestry(settings.training)
        inherited = [bundle.sha256 if bundle else "none" for bundle in (ancestry.parent, ancestry.teacher)]
        return " ".join([code_version(), file_sha256(weights) if weights else "none", *inherited])


def training_arguments(settings: Settings) -> dict[str, str]:
    return {"name": settings.name, **{section: as_argument(getattr(settings, section)) for section in _SECTIONS}}


def ablation_arguments(
    settings: Settings, study: Study, study_run: str, trials: list[Trial], pin: str
) -> dict[str, Any]:
    shared = training_arguments(settings)
    return {
        **{key: shared[key] for key in ("name", "data", "gate", "roles")},
        "study": study.name,
        "study_run": study_run,
        "trials": [trial.model_dump_json(exclude_defaults=True).encode().hex() for trial in trials],
        "data_pin": pin,
        "fingerprint": code_version(),
    }


def as_argument(settings: Frozen) -> str:
    """JSON, since Kubeflow turns the integers in a dict into floats. `$` is escaped, as it marks placeholders."""
    return settings.model_dump_json().replace("$", "\\u0024")
