from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def gate_field_model(
    data: Input[Dataset],
    bundle: Input[Model],
    assessment: Input[Artifact],
    name: str,
    settings: str,
    verdict: Output[Artifact],
) -> None:
    """Holds it against the field's model on the field's test set, and against the base champion on the base's."""
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import Assessment
    from soyops.inference.bundle import Bundle
    from soyops.workflows.gate import gate_field_model
    from soyops.workspace.settings import Settings

    with step("gate-field-model"):
        judgement = gate_field_model(
            task_context().registry,
            name,
            Bundle.open(Path(bundle.path)),
            Assessment.model_validate_json(Path(assessment.path).read_bytes()),
            load_dataset(Path(data.path)),
            Settings.model_validate_json(settings),
        )
        write_atomically(Path(verdict.path), judgement.model_dump_json())
