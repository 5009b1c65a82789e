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
    from soyops.components import task
    from soyops.core.events import step
    from soyops.evaluation.assessment import Assessment
    from soyops.workflows.gate import gate_field_model
    from soyops.workspace.settings import Settings

    with step("gate-field-model"):
        judgement = gate_field_model(
            task.context().registry,
            name,
            task.bundle(bundle),
            task.read(assessment, Assessment),
            task.dataset(data, "test", reviews=True),
            Settings.model_validate_json(settings),
        )
        task.write(verdict, judgement)
