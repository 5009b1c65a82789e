"""What happened in a training run."""

from pathlib import Path
from typing import Any, Self

from soyops.core.files import write_atomically
from soyops.core.schema import Frozen
from soyops.inference.learned import Learned
from soyops.inference.processing import Processing
from soyops.training.plan import Plan
from soyops.training.settings import TrainingSettings

TRAINING_FOLDER = "training"  # a checkpoint without its weights, beside the bundle that has them
_FILE = "training.json"


class Progress(Frozen):
    step: int
    seconds: float
    share_done: float
    figures: dict[str, float]


class TrainingRecord(Frozen):
    classes: tuple[str, ...]
    settings: TrainingSettings  # with the budget as a number of steps
    plan: Plan
    processing: Processing
    steps: int
    best_step: int
    seconds: float
    device: str
    parent: str | None  # this and the teacher are bundles' hashes
    teacher: str | None
    learned: Learned
    notes: list[str]
    history: list[Progress]

    def as_settings(self) -> dict[str, Any]:
        """The parts of soyops.yaml that repeat this run."""
        sizes = {"image_size": self.plan.image_size, "crop_size": self.plan.crop_size}
        return {
            "training": self.settings.model_dump(mode="json"),
            "augmentation": self.plan.augmentation.model_dump(mode="json") | sizes,
            "suppression": self.processing.suppression.model_dump(mode="json"),
        }

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())
