"""The training loop."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from soyops.core.errors import InputError, SoyOpsError
from soyops.core.signals import on_stop
from soyops.data.dataset import Dataset
from soyops.inference.processing import Processing
from soyops.inference.suppression import SuppressionSettings
from soyops.models.architectures import SPROUT_DESIGNS
from soyops.models.network import Targets
from soyops.training.ancestry import Ancestry, starting_weights, without_validation_groups
from soyops.training.batches import choose_batch_size, endless_batches
from soyops.training.checkpoints import CheckpointStore
from soyops.training.distributed import SINGLE_PROCESS, ProcessGroup
from soyops.training.hardware import choose_device, gpu_fault
from soyops.training.plan import Plan
from soyops.training.record import Progress, TrainingRecord
from soyops.training.settings import TrainingSettings
from soyops.training.state import TrainingState, starting_state
from soyops.training.validation import TorchRuntime, Validator
from soyops.training.views import open_views
from soyops.training.weights import save_checkpoint

_STEPS_PER_REPORT = 20
_MIN_STEPS_PER_VALIDATION = 200
_TRAINED_PIXELS_PER_VALIDATED_PIXEL = 10
_TRIAL_BATCHES = 3  # one of them has the wide views


def train(
    dataset: Dataset,
    plan: Plan,
    settings: TrainingSettings,
    suppression: SuppressionSettings,
    folder: Path,
    ancestry: Ancestry | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_notice: Callable[[str], None] = lambda notice: None,
    checkpoints: CheckpointStore | None = None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> TrainingRecord:
    """Writes a checkpoint of the averaged weights that were best on validation. The test split is never read.

    Of several processes, only the main one needs `checkpoints`, and only it reports and writes.
    """
    if fault := settings.batch_fault(process_group.size):
        raise InputError(f"{fault}.")
    ancestry, device = ancestry or Ancestry(), choose_device(settings)
    plan = plan.model_copy(update={"outlines": plan.outlines and settings.outlines and settings.arch in SPROUT_DESIGNS})
    start = starting_weights(settings, dataset)
    learned = ancestry.learned_after(dataset, start.seen)
    dataset = without_validation_groups(dataset, learned.train)
    batch_size = choose_batch_size(settings, device, process_group.size)
    state, notes = starting_state(dataset, plan, settings, start, ancestry, device, batch_size)
    if settings.device == "auto" and (fault := gpu_fault()):
        notes.append(f"Training runs on the CPU, which is far slower. {fault}")
    for note in notes:
        on_notice(note)
    if saved := process_group.broadcast_bytes(checkpoints.read() if checkpoints else b""):
        state.restore(saved)
        on_notice(f"Going on from the checkpoint of step {state.counters.step}.")
        batch_size = state.counters.batch_size

    processing = Processing(
        image_size=plan.image_size, suppression=suppression, tiling=plan.tiling, box_voting=True, outlines=plan.outlines
    )
    if state.counters.going_on:
        views = open_views(dataset, plan, settings.seed)
        if process_group.size > 1:
            trials = itertools.islice(endless_batches(views, batch_size, device, 0, process_group), _TRIAL_BATCHES)
            state.optimiser.join(process_group, trials)
        validator = Validator(dataset, processing) if process_group.is_main else None
        interval = _steps_per_validation(len(dataset.subset("validation").photos), plan, batch_size)
        loop = TrainingLoop(state, settings, process_group, checkpoints, validator, interval, on_progress, on_notice)
        loop.run(endless_batches(views, batch_size, device, state.counters.step, process_group))

    record = TrainingRecord(
        classes=dataset.classes,
        settings=settings.model_copy(
            update={"batch_size": batch_size, "budget": state.schedule.as_steps(state.counters.step)}
        ),
        plan=plan,
        processing=processing,
        steps=state.counters.step,
        best_step=state.counters.best_step,
        seconds=state.counters.seconds,
        device=f"{device.type}, {str(state.objective.dtype).removeprefix('torch.')}",
        parent=ancestry.parent.sha256 if ancestry.parent else None,
        teacher=ancestry.teacher.sha256 if ancestry.teacher else None,
        learned=learned,
        notes=notes,
        history=state.counters.history,
    )
    if process_group.is_main:
        save_checkpoint(folder, state.best_weights, record)
    return record


@dataclass
class TrainingLoop:
    state: TrainingState
    settings: TrainingSettings
    process_group: ProcessGroup
    checkpoints: CheckpointStore | None
    validator: Validator | None
    steps_per_validation: int
    on_progress: Callable[[Progress], None]
    on_notice: Callable[[str], None]

    def run(self, batches: Iterator[tuple[Tensor, Targets]]) -> None:
        state, counters, asked_to_stop = self.state, self.state.counters, threading.Event()
        started, saved_at, parts = time.monotonic() - counters.seconds, counters.seconds, 1
        losses: list[dict[str, Tensor]] = []
        stops = False
        with on_stop(asked_to_stop.set):
            while counters.going_on:
                rate = state.schedule.rate(counters.step)
                losses.append(state.optimiser.step(*next(batches), rate))
                counters.step += 1
                state.average.update(counters.step)
                if parts != (parts := state.optimiser.parts):
                    self.on_notice(f"The GPU's memory is short, so each batch is accumulated in {parts} parts.")
                # One clock for all, so that every process takes the same turns.
                counters.seconds, stops = self.process_group.broadcast(
                    (time.monotonic() - started, asked_to_stop.is_set())
                )
                counters.going_on = state.schedule.goes_on(counters.step, counters.seconds)
                ends = stops or not counters.going_on
                if ends or counters.step % _STEPS_PER_REPORT == 0:
                    self._record_progress(losses, rate)
                    losses.clear()
                    is_due = counters.seconds - saved_at >= self.settings.checkpoint_seconds
                    if self.checkpoints and (ends or is_due or not counters.going_on):
                        self.checkpoints.write(counters.step, state.to_bytes())
                        saved_at = counters.seconds
                    self.on_progress(counters.history[-1])
                if stops:
                    break
            if self.checkpoints:
                self.checkpoints.flush()
        if stops:
            then = " The same command goes on from there." if self.checkpoints else ""
            raise SoyOpsError(f"Training was stopped at step {counters.step}.{then}")

    def _record_progress(self, losses: list[dict[str, Tensor]], rate: float) -> None:
        counters, settings = self.state.counters, self.settings
        figures = {**self._mean_losses(losses), "learning_rate": rate * settings.learning_rate}
        if not counters.going_on or (settings.keep == "best" and counters.step % self.steps_per_validation == 0):
            map50, map50_95 = self.process_group.broadcast(self._validate())
            figures |= {"validation/map50": map50, "validation/map50_95": map50_95}
            self.state.consider(map50 + map50_95)
            counters.going_on = counters.going_on and counters.validations_since_best < settings.patience
        share_done = self.state.schedule.share_done(counters.step, counters.seconds) if counters.going_on else 1.0
        counters.history.append(
            Progress(step=counters.step, seconds=counters.seconds, share_done=share_done, figures=figures)
        )

    def _validate(self) -> tuple[float, float]:
        if not self.validator:
            return 0.0, 0.0
        metrics = self.validator.score(TorchRuntime(self.state.average.network, self.state.objective.dtype))
        return metrics.map50 or 0.0, metrics.map50_95 or 0.0

    def _mean_losses(self, losses: list[dict[str, Tensor]]) -> dict[str, float]:
        own = {f"loss/{name}": torch.stack([terms[name] for terms in losses]).mean().item() for name in losses[0]}
        gathered = self.process_group.all_gather(own)
        means = {name: sum(one[name] for one in gathered) / len(gathered) for name in own}
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise SoyOpsError(
                    f"Training diverged: {name} was {mean} by step {self.state.counters.step}. "
                    "Lower training.learning_rate, or set training.mixed_precision to false."
                )
        return means


def _steps_per_validation(photo_count: int, plan: Plan, batch_size: int) -> int:
    """Often enough for a curve, and seldom enough to cost a few percent. It never depends on the clock."""
    steps = _TRAINED_PIXELS_PER_VALIDATED_PIXEL * photo_count * plan.image_size**2 / (batch_size * plan.crop_size**2)
    return _STEPS_PER_REPORT * math.ceil(max(_MIN_STEPS_PER_VALIDATION, steps) / _STEPS_PER_REPORT)
