from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def register_model(
    data: Input[Dataset],
    checkpoint: Input[Model],
    bundle: Input[Model],
    assessment: Input[Artifact],
    verdict: Input[Artifact],
    name: str,
    data_pin: str,
    report: Output[HTML],
) -> str:
    """Registers the bundle unless it is there already, and publishes its verdict. Returns a summary in JSON."""
    import json

    from soyops.components import task
    from soyops.core.events import step
    from soyops.evaluation.assessment import Assessment
    from soyops.gate.verdict import Verdict
    from soyops.workflows.register import Judged, publish_verdict, register
    from soyops.workflows.train import delete_checkpoints

    with step("register-model"):
        judged = Judged(
            task.bundle(bundle),
            task.dataset(data),
            task.read(assessment, Assessment),
            task.read(verdict, Verdict),
        )
        context = task.context()
        registry = context.registry
        version, new = register(registry, name, judged, task.path(checkpoint), data_pin)
        task.write(report, publish_verdict(registry, version, judged))
        delete_checkpoints(context, task.path(checkpoint))
        return json.dumps({**registry.summary(version), "new": new})
