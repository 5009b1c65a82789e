from kfp.dsl import Artifact, Input

from soyops.components.definition import component


@component
def conclude_evolution(name: str, field: str, registered: str, batch: Input[Artifact], settings: str) -> str:
    """Records the version's reviews, and approves it if the settings allow. Returns its summary in JSON."""
    import json

    from soyops.components import task
    from soyops.core.events import step
    from soyops.reviews.queue import Queue
    from soyops.reviews.records import Batch
    from soyops.workflows.fine_tune import conclude
    from soyops.workspace.settings import Settings

    with step("conclude-evolution"):
        context, summary = task.context(), json.loads(registered)
        registry = context.registry
        conclude(
            registry,
            Queue.of(context.store, name, field),
            registry.version(name, summary["version"]),
            task.read(batch, Batch),
            Settings.model_validate_json(settings).evolution.auto_approve,
        )
        return json.dumps(summary | registry.model(name).summary(summary["version"]))
