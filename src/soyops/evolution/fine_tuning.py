"""How a field's model is trained: as the base was, for fewer steps, and on today's hardware."""

import math

from soyops.data.dataset import Dataset
from soyops.inference.bundle import Lineage
from soyops.registry.version import Version
from soyops.settings import Settings
from soyops.training.plan import crop_for, plan_training, relative_boxes

_STEPS_AFRESH_A_STEP, _STEPS = 5, (200, 1000)
_MAX_CROP_GROWTH = 1.7


def fine_tuning_settings(parent: Version, base: Lineage, dataset: Dataset, settings: Settings) -> Settings:
    inherited, evolution = Settings.model_validate(base.settings), settings.evolution
    steps = min(max(base.steps // _STEPS_AFRESH_A_STEP, _STEPS[0]), _STEPS[1])
    crop_size, batch_size = _views_for_the_field(inherited, dataset, settings.training.processes)
    training = {
        "init_from": str(parent),
        "teacher": None,
        "backbone_weights": "none" if inherited.training.backbone_weights == "none" else "parent",
        "budget": {"steps": steps if evolution.steps is None else evolution.steps},
        "batch_size": batch_size,
        "schedule": "linear",
        "keep": "last",  # validation is the base's, and would choose the step that has learned the least
        "learning_rate": inherited.training.learning_rate * evolution.rate_share,
        **settings.training.model_dump(include={"seed", "processes", "checkpoint_seconds", "device"}),
    }
    views = {"field_share": evolution.field_share, "crop_size": crop_size}
    return inherited.changed({"training": training, "augmentation": views, "export": settings.export.model_dump()}, "")


def _views_for_the_field(inherited: Settings, dataset: Dataset, processes: int) -> tuple[int, int]:
    """Grown plants get larger crops, and a batch of as many pixels. Where crops set the tiles' overlap, they stay."""
    plan = plan_training(dataset, inherited.augmentation)
    wanted = crop_for(relative_boxes(dataset.field_part()), plan.image_size)
    largest = plan.crop_size if plan.tiling else 32 * math.floor(_MAX_CROP_GROWTH * plan.crop_size / 32)
    crop_size = max(plan.crop_size, min(wanted, largest))
    each = round(inherited.training.batch_size * (plan.crop_size / crop_size) ** 2 / processes)
    return crop_size, max(2, each) * processes
