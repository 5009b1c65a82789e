"""Gating and registering a detector that was trained elsewhere."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from soyops.data.splitting import require_sound_split
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import assess
from soyops.importing.bundling import make_bundle
from soyops.registry.pages import copy_report
from soyops.registry.version import Version
from soyops.versioning.history import push
from soyops.versioning.versions import DATA_FOLDER, current_pin, pin_hash
from soyops.workflows.gate import gate_base_model
from soyops.workflows.register import Judged, publish_verdict, register
from soyops.workspace.context import Context


@dataclass(frozen=True)
class Registered:
    version: Version
    new: bool
    report: Path
    imported: str
    checked_photos: int
    checked_ap50: float
    notes: list[str]


def import_model(context: Context, file: Path, classes: Sequence[str] | None, image_size: int | None) -> Registered:
    """Nothing is stored until there is a verdict."""
    root, settings = context.folder, context.settings
    pin = current_pin(root)
    require_sound_split(dataset := load_dataset(root / DATA_FOLDER))
    with tempfile.TemporaryDirectory() as scratch:
        made = make_bundle(file, dataset, pin_hash(pin), Path(scratch), classes, image_size)
        bundle, registry = made.bundle, context.registry
        assessment = assess(bundle, dataset)
        verdict = gate_base_model(
            registry, settings.name, bundle, assessment, dataset, pin_hash(pin), settings.gate, settings.roles
        )
        if remote := context.services.data_remote:  # so that no model names a data version that others cannot have
            push(root, remote)
        judged = Judged(bundle, dataset, assessment, verdict)
        version, new = register(registry, settings.name, judged, None, pin)
        publish_verdict(registry, version, judged)
    report, imported = copy_report(registry, version, root), str(bundle.manifest.imported)
    return Registered(version, new, report, imported, made.checked_photos, made.checked_ap50, made.notes)
