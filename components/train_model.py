from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def train_model(
    data: Input[Dataset], plan: Input[Artifact], name: str, settings: str, suppression: str, checkpoint: Output[Model]
) -> None:
    """Trains, with its curves in MLflow as it goes."""
    from pathlib import Path

    from soyops.data.store import load_dataset
    from soyops.events import step
    from soyops.inference.suppression import SuppressionSettings
    from soyops.training.plan import Plan
    from soyops.training.settings import TrainingSettings

    with step("train-model"):
        from soyops.registry.tracked_training import train_tracked

        train_tracked(
            name,
            load_dataset(Path(data.path)),
            Plan.model_validate_json(Path(plan.path).read_bytes()),
            TrainingSettings.model_validate_json(settings),
            SuppressionSettings.model_validate_json(suppression),
            Path(checkpoint.path),
        )
