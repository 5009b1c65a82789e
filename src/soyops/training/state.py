"""All that changes during training. Restored, it goes on to the same weights as a run that never stopped."""

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from soyops.training.averaging import WeightAverage
from soyops.training.checkpoint import copy_weights
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.record import Progress
from soyops.training.schedule import Schedule


class Tally(BaseModel):
    step: int = 0
    seconds: float = 0
    going_on: bool = True
    best_step: int = 0
    best_fitness: float = -1
    validations_since_best: int = 0
    history: list[Progress] = []


class _Numbers(BaseModel):
    tally: Tally
    total_steps: int | None
    scaler: dict[str, int | float]
    parts: int


class TrainingState:
    def __init__(self, objective: Objective, optimiser: Optimiser, schedule: Schedule) -> None:
        self.objective, self.optimiser, self.schedule = objective, optimiser, schedule
        self.average = WeightAverage(objective.network)
        self.best_weights = copy_weights(self.average.network)
        self.tally = Tally(going_on=schedule.goes_on(0, 0.0))

    def consider(self, fitness: float) -> None:
        """Keeps the averaged weights if they are the best on validation so far."""
        tally = self.tally
        tally.validations_since_best = 0 if fitness > tally.best_fitness else tally.validations_since_best + 1
        if fitness >= tally.best_fitness:
            self.best_weights = copy_weights(self.average.network)
            tally.best_step, tally.best_fitness = tally.step, fitness

    def to_bytes(self) -> bytes:
        moments, scaler = self.optimiser.state()
        numbers = _Numbers(
            tally=self.tally, total_steps=self.schedule.total_steps, scaler=scaler, parts=self.optimiser.parts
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
        self.best_weights, self.tally = parts["best"], numbers.tally
        self.schedule.total_steps, self.optimiser.parts = numbers.total_steps, numbers.parts
