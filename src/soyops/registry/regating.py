"""Judging a registered version again, on today's data, settings and champion."""

from pathlib import Path

from soyops.data.store import load_dataset
from soyops.data.versions import current_pin, laid_out, pin_hash
from soyops.evaluation.assessment import assess
from soyops.evolution.gating import run_field_gate
from soyops.registry.gating import run_gate
from soyops.registry.publishing import Judged, publish_verdict
from soyops.registry.store import Registry
from soyops.registry.version import Version
from soyops.workspace import Workspace


def regate(workspace: Workspace, registry: Registry, version: Version) -> Path:
    """Returns where the new report is. A field's version is judged on its own data."""
    bundle, settings, root = registry.bundle(version), workspace.settings, workspace.root
    if version.field:
        with laid_out(version.data_pin, root, None) as dataset:
            assessment = assess(bundle, dataset.field_part())
            verdict = run_field_gate(registry, version.name, bundle, assessment, dataset, settings)
            page = publish_verdict(registry, version, Judged(bundle, dataset, assessment, verdict))
    else:
        data_hash, dataset = pin_hash(current_pin(root)), load_dataset(root / "data")
        assessment = assess(bundle, dataset)
        verdict = run_gate(
            registry, version.name, bundle, assessment, dataset, data_hash, settings.gate, settings.roles
        )
        page = publish_verdict(registry, version, Judged(bundle, dataset, assessment, verdict))
    return workspace.save_report(version.name, version.number, page)
