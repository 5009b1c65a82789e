from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def train_model(
    data: Input[Dataset], plan: Input[Artifact], name: str, settings: str, suppression: str, checkpoint: Output[Model]
) -> None:
    """Trains, with its curves in MLflow as it goes. Started again, it goes on from its last checkpoint."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.inference.suppression import SuppressionSettings
    from soyops.training.plan import Plan
    from soyops.training.settings import TrainingSettings
    from soyops.workflows.train import TrainingJob, run_job

    with step("train-model"):
        job = TrainingJob(
            name=name,
            data=task.data_folder(data, "train", "validation"),
            plan=task.read(plan, Plan),
            settings=TrainingSettings.model_validate_json(settings),
            suppression=SuppressionSettings.model_validate_json(suppression),
            folder=task.path(checkpoint),
        )
        run_job(task.context(), job)
