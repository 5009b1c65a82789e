from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def gate_model(
    data: Input[Dataset],
    bundle: Input[Model],
    assessment: Input[Artifact],
    name: str,
    settings: str,
    roles: str,
    verdict: Output[Artifact],
) -> None:
    """Holds the scores against the floors and the present champion. A refusal is a result, not a failed task."""
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.core.roles import Roles
    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import Assessment
    from soyops.gate.verdict import GateSettings
    from soyops.inference.bundle import Bundle
    from soyops.workflows.gate import gate_base_model

    with step("gate-model"):
        opened = Bundle.open(Path(bundle.path))
        judgement = gate_base_model(
            task_context().registry,
            name,
            opened,
            Assessment.model_validate_json(Path(assessment.path).read_bytes()),
            load_dataset(Path(data.path)),
            opened.manifest.lineage.data_hash,
            GateSettings.model_validate_json(settings),
            Roles.model_validate_json(roles),
        )
        write_atomically(Path(verdict.path), judgement.model_dump_json())
