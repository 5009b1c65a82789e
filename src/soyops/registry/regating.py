"""Judging a registered version again, on today's data, settings and champion."""

from pathlib import Path

from soyops.data.store import load_dataset
from soyops.data.versions import current_pin, pin_hash
from soyops.evaluation.assessment import assess
from soyops.registry.gating import run_gate
from soyops.registry.publishing import Judged, publish_verdict
from soyops.registry.store import Registry
from soyops.registry.version import Version
from soyops.workspace import Workspace


def regate(workspace: Workspace, registry: Registry, version: Version) -> Path:
    """Returns where the new report is."""
    data_hash = pin_hash(current_pin(workspace.root))
    dataset = load_dataset(workspace.root / "data")
    bundle = registry.bundle(version)
    assessment = assess(bundle, dataset)
    verdict = run_gate(
        registry,
        version.name,
        bundle,
        assessment,
        dataset,
        data_hash,
        workspace.settings.gate,
        workspace.settings.roles,
    )
    page = publish_verdict(registry, version, Judged(bundle, dataset, assessment, verdict))
    return workspace.save_report(version.name, version.number, page)
