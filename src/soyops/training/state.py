"""All that changes during training. Restored, it goes on to the same weights as a run that never stopped."""

import copy

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from soyops.data.dataset import Dataset
from soyops.models.backbone import Backbone
from soyops.models.catalogue import build_network
from soyops.models.network import Network
from soyops.training.ancestry import Ancestry, StartingWeights
from soyops.training.hardware import choose_dtype, tune_for_training
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import Plan, relative_boxes
from soyops.training.record import Progress
from soyops.training.schedule import Schedule
from soyops.training.settings import TrainingSettings
from soyops.training.weights import bundled_network, copy_weights, load_matching_weights, load_pretrained_detector

_WINDOW_SHARE = 0.1
_MAX_WINDOW = 5000


class WeightAverage:
    """Its window is a tenth of the steps so far, so that it suits a short run and a long one alike."""

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._averaged, self._live = _float_tensors(self.network), _float_tensors(network)

    def update(self, steps_done: int) -> None:
        window = min(_MAX_WINDOW, 1 + _WINDOW_SHARE * (steps_done - 1))
        get_ema_multi_avg_fn(1 - 1 / window)(self._averaged, self._live, steps_done)


def _float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class Counters(BaseModel):
    batch_size: int  # kept, since a run may go on on another device
    step: int = 0
    seconds: float = 0
    going_on: bool = True
    best_step: int = 0
    best_fitness: float = -1
    validations_since_best: int = 0
    history: list[Progress] = []


class _Numbers(BaseModel):
    counters: Counters
    total_steps: int | None
    scaler: dict[str, int | float]
    parts: int


class TrainingState:
    def __init__(self, objective: Objective, optimiser: Optimiser, schedule: Schedule, batch_size: int) -> None:
        self.objective, self.optimiser, self.schedule = objective, optimiser, schedule
        self.average = WeightAverage(objective.network)
        self.best_weights = copy_weights(self.average.network)
        self.counters = Counters(batch_size=batch_size, going_on=schedule.goes_on(0, 0.0))

    def consider(self, fitness: float) -> None:
        """Keeps the averaged weights if they are the best on validation so far."""
        counters = self.counters
        counters.validations_since_best = 0 if fitness > counters.best_fitness else counters.validations_since_best + 1
        if fitness >= counters.best_fitness:
            self.best_weights = copy_weights(self.average.network)
            counters.best_step, counters.best_fitness = counters.step, fitness

    def to_bytes(self) -> bytes:
        moments, scaler = self.optimiser.state()
        numbers = _Numbers(
            counters=self.counters, total_steps=self.schedule.total_steps, scaler=scaler, parts=self.optimiser.parts
        )
        parts = {
            "live": self.objective.state_dict(),
            "average": self.average.network.state_dict(),
            "best": self.best_weights,
            "moments": moments,
            "other": {
                "numbers": torch.frombuffer(bytearray(numbers.model_dump_json().encode()), dtype=torch.uint8),
                "random": torch.get_rng_state(),
            },
        }
        return safetensors.torch.save(
            {f"{part}/{name}": one.cpu().contiguous() for part, named in parts.items() for name, one in named.items()}
        )

    def restore(self, content: bytes) -> None:
        parts: dict[str, dict[str, Tensor]] = {"moments": {}}
        for key, tensor in safetensors.torch.load(content).items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = tensor
        numbers = _Numbers.model_validate_json(parts["other"]["numbers"].numpy().tobytes())
        self.objective.load_state_dict(parts["live"])
        self.average.network.load_state_dict(parts["average"])
        self.optimiser.restore(parts["moments"], numbers.scaler)
        torch.set_rng_state(parts["other"]["random"])
        self.best_weights, self.counters = parts["best"], numbers.counters
        self.schedule.total_steps, self.optimiser.parts = numbers.total_steps, numbers.parts


def starting_state(
    dataset: Dataset,
    plan: Plan,
    settings: TrainingSettings,
    start: StartingWeights,
    ancestry: Ancestry,
    device: torch.device,
    batch_size: int,
) -> tuple[TrainingState, list[str]]:
    """With notes on what was loaded or adapted."""
    detector, backbone_weights = (start.path, None) if start.seen else (None, start.path)
    torch.manual_seed(settings.seed)
    network = build_network(
        settings.arch,
        len(dataset.classes),
        settings.backbone,
        backbone_weights,
        settings.inner_iou_ratio,
        plan.outlines,
    )
    notes = list(start.notes)
    if detector:
        load_pretrained_detector(network, len(dataset.classes), detector)
    if ancestry.parent:
        notes.append(load_matching_weights(network, dataset.classes, ancestry.parent))
    for module in network.modules():
        if isinstance(module, Backbone) and (detector or settings.backbone_weights == "parent"):
            module.freeze_stem()
    if adapted := network.head.adapt_to(relative_boxes(dataset).sizes_wh * plan.image_size, plan.image_size):
        notes.append(adapted)
    teacher = bundled_network(ancestry.teacher) if ancestry.teacher else None
    objective = Objective(network, teacher, settings.teacher_weight, choose_dtype(settings, device))
    tune_for_training(objective, device)
    optimiser = Optimiser(objective, settings, pretrained_backbone=bool(start.path or ancestry.parent))
    return TrainingState(objective, optimiser, Schedule(settings, plan.views_an_epoch / batch_size), batch_size), notes
