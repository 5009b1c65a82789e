"""The training loop."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from soyops.data.dataset import Dataset
from soyops.errors import SoyOpsError
from soyops.inference.processing import Processing
from soyops.inference.suppression import SuppressionSettings
from soyops.models.catalogue import build_network
from soyops.models.network import Network
from soyops.training.ancestry import Ancestry, without_validation_groups
from soyops.training.averaging import WeightAverage
from soyops.training.batches import endless_batches
from soyops.training.checkpoint import bundled_network, copy_weights, save_checkpoint
from soyops.training.hardware import choose_device, choose_dtype, tune_for_training
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import Plan, relative_boxes
from soyops.training.pretrained import find_backbone_weights
from soyops.training.record import Progress, TrainingRecord
from soyops.training.schedule import Schedule
from soyops.training.settings import TrainingSettings
from soyops.training.transfer import load_matching_weights
from soyops.training.validation import TorchRuntime, Validator
from soyops.training.views import TrainingViews

_STEPS_A_REPORT = 20
_MIN_STEPS_A_VALIDATION = 200
_TRAINED_PIXELS_A_VALIDATED_ONE = 10


class _Best:
    """The weights that scored best on validation so far."""

    def __init__(self, network: Network) -> None:
        self.weights = copy_weights(network)
        self.step = self.validations_since = 0
        self._fitness = -math.inf

    def consider(self, network: Network, step: int, fitness: float) -> None:
        self.validations_since = 0 if fitness > self._fitness else self.validations_since + 1
        if fitness >= self._fitness:
            self.weights, self.step, self._fitness = copy_weights(network), step, fitness


def train(
    dataset: Dataset,
    plan: Plan,
    settings: TrainingSettings,
    suppression: SuppressionSettings,
    folder: Path,
    ancestry: Ancestry | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_notice: Callable[[str], None] = lambda notice: None,
) -> TrainingRecord:
    """Writes a checkpoint of the averaged weights that were best on validation. The test split is never read."""
    ancestry = ancestry or Ancestry()
    learned = ancestry.learned_after(dataset)
    dataset = without_validation_groups(dataset, learned.train)
    backbone_weights = find_backbone_weights(settings)
    device = choose_device(settings)
    dtype = choose_dtype(settings, device)
    torch.manual_seed(settings.seed)
    network = build_network(
        settings.arch, len(dataset.classes), settings.backbone, backbone_weights, settings.inner_iou_ratio
    )
    notes = [load_matching_weights(network, dataset.classes, ancestry.parent)] if ancestry.parent else []
    if adapted := network.head.adapt_to(relative_boxes(dataset).sizes_wh * plan.image_size, plan.image_size):
        notes.append(adapted)
    for note in notes:
        on_notice(note)
    teacher = bundled_network(ancestry.teacher) if ancestry.teacher else None
    objective = Objective(network, teacher, settings.teacher_weight, dtype)
    tune_for_training(objective, device)
    average = WeightAverage(network)
    optimiser = Optimiser(objective, settings, pretrained_backbone=bool(backbone_weights or ancestry.parent))
    batches = endless_batches(TrainingViews(dataset, plan, settings.seed), settings.batch_size, device)
    processing = Processing(image_size=plan.image_size, suppression=suppression, tiling=plan.tiling)
    validator = Validator(dataset, processing)
    schedule = Schedule(settings, plan.views_an_epoch / settings.batch_size)
    steps_a_validation = _steps_a_validation(len(validator.photos), plan, settings.batch_size)

    best = _Best(average.network)
    history: list[Progress] = []
    losses: list[dict[str, Tensor]] = []
    step, started = 0, time.monotonic()
    going_on = schedule.goes_on(step, 0.0)
    while going_on:
        rate = schedule.rate(step)
        losses.append(optimiser.step(*next(batches), rate))
        step += 1
        average.update(step)
        going_on = schedule.goes_on(step, time.monotonic() - started)
        if going_on and step % _STEPS_A_REPORT:
            continue
        figures = {**_mean_losses(losses, step), "learning_rate": rate * settings.learning_rate}
        losses.clear()
        if not going_on or step % steps_a_validation == 0:
            metrics = validator.score(TorchRuntime(average.network, dtype))
            map50, map50_95 = metrics.map50 or 0.0, metrics.map50_95 or 0.0
            figures |= {"validation/map50": map50, "validation/map50_95": map50_95}
            best.consider(average.network, step, map50 + map50_95)
            going_on = going_on and best.validations_since < settings.patience
        seconds = time.monotonic() - started
        share_done = schedule.share_done(step, seconds) if going_on else 1.0
        history.append(Progress(step=step, seconds=seconds, share_done=share_done, figures=figures))
        on_progress(history[-1])

    record = TrainingRecord(
        classes=dataset.classes,
        settings=settings.model_copy(update={"budget": schedule.as_steps(step)}),
        plan=plan,
        processing=processing,
        steps=step,
        best_step=best.step,
        seconds=time.monotonic() - started,
        device=f"{device.type}, {str(dtype).removeprefix('torch.')}",
        parent=ancestry.parent.sha256 if ancestry.parent else None,
        teacher=ancestry.teacher.sha256 if ancestry.teacher else None,
        learned=learned,
        notes=notes,
        history=history,
    )
    save_checkpoint(folder, best.weights, record)
    return record


def _steps_a_validation(photo_count: int, plan: Plan, batch_size: int) -> int:
    """Often enough for a curve, and seldom enough to cost a few percent. It never depends on the clock."""
    steps = _TRAINED_PIXELS_A_VALIDATED_ONE * photo_count * plan.image_size**2 / (batch_size * plan.crop_size**2)
    return _STEPS_A_REPORT * math.ceil(max(_MIN_STEPS_A_VALIDATION, steps) / _STEPS_A_REPORT)


def _mean_losses(losses: list[dict[str, Tensor]], step: int) -> dict[str, float]:
    means = {f"loss/{name}": torch.stack([terms[name] for terms in losses]).mean().item() for name in losses[0]}
    for name, mean in means.items():
        if not math.isfinite(mean):
            raise SoyOpsError(
                f"Training diverged: {name} was {mean} by step {step}. "
                "Lower training.learning_rate, or set training.mixed_precision to false."
            )
    return means
