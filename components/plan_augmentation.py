from kfp.dsl import Artifact, Dataset, Input, Output

from soyops.components.definition import component


@component
def plan_augmentation(data: Input[Dataset], settings: str, plan: Output[Artifact]) -> None:
    """Fixes how the training split is augmented. The views themselves are drawn afresh at each training step."""
    from pathlib import Path

    from soyops.core.events import notice, step
    from soyops.core.files import write_atomically
    from soyops.data.store import load_dataset
    from soyops.training.plan import plan_training
    from soyops.training.settings import AugmentationSettings

    with step("plan-augmentation"):
        planned = plan_training(load_dataset(Path(data.path)), AugmentationSettings.model_validate_json(settings))
        write_atomically(Path(plan.path), planned.model_dump_json())
        notice(f"Photos are seen at {planned.image_size} px, in views of {planned.crop_size} px.")
