from kfp.dsl import Artifact, Dataset, Input, Output

from soyops.components.definition import component


@component
def plan_augmentation(data: Input[Dataset], settings: str, plan: Output[Artifact]) -> None:
    """Fixes how the training split is augmented. The views themselves are drawn afresh at each training step."""
    from soyops.components import task
    from soyops.core.events import notice, step
    from soyops.training.plan import plan_training
    from soyops.training.settings import AugmentationSettings

    with step("plan-augmentation"):
        planned = plan_training(task.dataset(data), AugmentationSettings.model_validate_json(settings))
        task.write(plan, planned)
        notice(f"Photos are seen at {planned.image_size} px, in views of {planned.crop_size} px.")
