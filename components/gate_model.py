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
    from soyops.components import task
    from soyops.core.events import step
    from soyops.core.roles import Roles
    from soyops.evaluation.assessment import Assessment
    from soyops.gate.verdict import GateSettings
    from soyops.workflows.gate import gate_base_model

    with step("gate-model"):
        opened = task.bundle(bundle)
        judgement = gate_base_model(
            task.context().registry,
            name,
            opened,
            task.read(assessment, Assessment),
            task.dataset(data, "test"),
            opened.manifest.lineage.data_hash,
            GateSettings.model_validate_json(settings),
            Roles.model_validate_json(roles),
        )
        task.write(verdict, judgement)
