from typing import NamedTuple

from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def conclude_study(
    data: Input[Dataset],
    trials: list[str],
    name: str,
    study: str,
    study_run: str,
    roles: str,
    tables: Output[Artifact],
    checkpoint: Output[Model],
    bundle: Output[Model],
) -> NamedTuple("Outputs", [("summary", str), ("has_winner", bool)]):  # type: ignore[valid-type]
    """Writes the table, and hands on the variant that was best on validation."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.core.roles import Roles
    from soyops.registry.studies import StudyRecords
    from soyops.workflows.ablate import conclude, copy_winner
    from soyops.workspace.studies import Trial

    with step("conclude-study"):
        records, dataset = StudyRecords(task.context().registry.connection, name), task.dataset(data)
        parsed = [Trial.model_validate_json(bytes.fromhex(trial)) for trial in trials]
        summary = conclude(
            records, study, study_run, parsed, dataset, Roles.model_validate_json(roles), task.path(tables)
        )
        if summary.winner:
            copy_winner(records, summary.winner, task.path(checkpoint), task.path(bundle))
        return summary.model_dump_json(), summary.winner is not None
