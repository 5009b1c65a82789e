from kfp.dsl import Artifact, Input

from soyops.components.definition import component


@component
def conclude_evolution(name: str, field: str, registered: str, batch: Input[Artifact], settings: str) -> str:
    """Records the version's reviews, and approves it if the settings allow. Returns its summary in JSON."""
    import json
    from pathlib import Path

    from soyops.events import step
    from soyops.evolution.queue import Queue
    from soyops.evolution.records import Batch
    from soyops.registry.store import Registry
    from soyops.settings import Settings
    from soyops.workflows.fine_tune import conclude
    from soyops.workspace import find_store

    with step("conclude-evolution"):
        registry, summary = Registry.open(), json.loads(registered)
        conclude(
            registry,
            Queue.of(find_store(), name, field),
            registry.version(name, summary["version"]),
            Batch.model_validate_json(Path(batch.path).read_bytes()),
            Settings.model_validate_json(settings).evolution.auto_approve,
        )
        return json.dumps(summary | registry.version(name, summary["version"]).summary())
