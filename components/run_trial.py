from kfp.dsl import Dataset, Input

from soyops.components.definition import component


@component
def run_trial(data: Input[Dataset], trial: str, name: str, study_run: str, data_pin: str) -> None:
    """Trains and measures one variant with one seed, unless MLflow already has it. Its failure fails no task."""
    from functools import partial

    from soyops.components import task
    from soyops.core.events import step
    from soyops.data.dataset import SPLITS
    from soyops.versioning.versions import pin_hash
    from soyops.workflows.trial import run_trial_once
    from soyops.workspace.studies import Trial

    parsed = Trial.model_validate_json(bytes.fromhex(trial))
    with step(parsed.title):
        folder = partial(task.data_folder, data, *SPLITS)
        run_trial_once(task.context(), parsed, folder, pin_hash(data_pin), name, study_run)
