"""A model named by a user: a bundle's folder, or a version in the registry."""

import os
from pathlib import Path

from soyops.inference.bundle import MANIFEST_FILE, Bundle
from soyops.inference.identity import Identity
from soyops.registry.database import find_quickly
from soyops.training.ancestry import Ancestry
from soyops.training.settings import TrainingSettings
from soyops.workspace import STATE_FOLDER, find_root, find_services


def is_folder(model: str) -> bool:
    return Path(model).name != model or Path(model, MANIFEST_FILE).is_file()


def open_model(
    model: str | os.PathLike[str], field: str | None = None, root: Path | None = None
) -> tuple[Bundle, Identity]:
    """`NAME` is the champion and `NAME:VERSION` any version."""
    if isinstance(model, os.PathLike) or is_folder(model):
        bundle = Bundle.open(Path(model))
        return bundle, Identity.beside(bundle)
    if not find_services(root).mlflow and (
        found := find_quickly((root or find_root()).resolve() / STATE_FOLDER, model, field)
    ):
        return found
    from soyops.registry.store import Registry

    registry = Registry.open(root)
    version = registry.resolve(model, field)
    return registry.bundle(version), version.identity


def find_ancestry(settings: TrainingSettings, root: Path | None = None) -> Ancestry:
    return Ancestry(
        *(open_model(model, root=root)[0] if model else None for model in (settings.init_from, settings.teacher))
    )
