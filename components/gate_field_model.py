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

    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import Assessment
    from soyops.events import step
    from soyops.files import write_atomically
    from soyops.inference.bundle import Bundle
    from soyops.registry.store import Registry
    from soyops.settings import Settings
    from soyops.workflows.gate import gate_field_model

    with step("gate-field-model"):
        judgement = gate_field_model(
            Registry.open(),
            name,
            Bundle.open(Path(bundle.path)),
            Assessment.model_validate_json(Path(assessment.path).read_bytes()),
            load_dataset(Path(data.path)),
            Settings.model_validate_json(settings),
        )
        write_atomically(Path(verdict.path), judgement.model_dump_json())
