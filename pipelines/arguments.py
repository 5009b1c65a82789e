"""A workspace's settings as a pipeline's arguments."""

import contextlib
from pathlib import Path
from typing import Any

from soyops.cluster import ClusterSettings
from soyops.files import file_sha256
from soyops.provenance import code_version
from soyops.registry.names import field_key
from soyops.registry.sources import find_ancestry
from soyops.settings import Settings
from soyops.storage.services import Services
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
    return {"name": settings.name, **{section: getattr(settings, section).as_argument() for section in _SECTIONS}}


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


def evolution_arguments(settings: Settings, field: str) -> dict[str, str]:
    needed = settings.model_copy(update={"services": Services(), "cluster": ClusterSettings()})
    return {
        "name": settings.name,
        "field": field_key(field),
        "fingerprint": code_version(),
        "data": settings.data.as_argument(),
        "settings": needed.as_argument(),
    }
