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
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import Assessment
    from soyops.gate.verdict import Verdict
    from soyops.inference.bundle import Bundle
    from soyops.workflows.register import Judged, publish_verdict, register
    from soyops.workflows.train import delete_checkpoints

    with step("register-model"):
        judged = Judged(
            Bundle.open(Path(bundle.path)),
            load_dataset(Path(data.path)),
            Assessment.model_validate_json(Path(assessment.path).read_bytes()),
            Verdict.model_validate_json(Path(verdict.path).read_bytes()),
        )
        context = task_context()
        registry = context.registry
        version, new = register(registry, name, judged, Path(checkpoint.path), data_pin)
        write_atomically(Path(report.path), publish_verdict(registry, version, judged))
        delete_checkpoints(context, Path(checkpoint.path))
        return json.dumps({**registry.summary(version), "new": new})
