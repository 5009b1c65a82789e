"""Searching for settings with Optuna. It sees only validation scores."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from soyops.core.errors import InputError
from soyops.core.schema import flattened
from soyops.data.dataset import Dataset
from soyops.training.plan import plan_training
from soyops.training.settings import MAX_IMAGE_SIZE
from soyops.workspace.settings import Settings

_RANDOM_TRIALS = 4  # Optuna's own ten would be the whole of a short search
_STRIDE = 32


@dataclass(frozen=True)
class Attempt:
    number: int
    settings: dict[str, Any]  # the searched ones, by their dotted keys
    validation_map50: float | None
    error: str | None


@dataclass(frozen=True)
class SearchSpace:
    ranges: dict[str, BaseDistribution]
    start: dict[str, Any]  # the values without tuning


def search_space(settings: Settings, dataset: Dataset, fixed: Collection[str]) -> SearchSpace:
    """Around the present settings, and without those that the user has fixed."""
    size, rate = plan_training(dataset, settings.augmentation).image_size, settings.training.learning_rate
    smallest = max(64, settings.augmentation.crop_size or 0, _STRIDE * round(0.75 * size / _STRIDE))
    largest = min(MAX_IMAGE_SIZE, _STRIDE * round(1.5 * size / _STRIDE))
    present = dict(flattened(settings.model_dump())) | {"augmentation.image_size": size}
    ranges = {
        "augmentation.image_size": IntDistribution(min(smallest, size), largest, step=_STRIDE),
        "training.learning_rate": FloatDistribution(rate / 4, rate * 3, log=True),
        "training.weight_decay": FloatDistribution(0, 4 * settings.training.weight_decay),
        "augmentation.balanced_share": FloatDistribution(0, 1),
        "augmentation.brightness": FloatDistribution(0, 1),
        "augmentation.paste": IntDistribution(0, max(8, settings.augmentation.paste)),
    }
    if not (free := {key: values for key, values in ranges.items() if key not in fixed}):
        raise InputError("--set fixes every setting that would be searched. Leave one free, or use `soyops run`.")
    return SearchSpace(free, {key: present[key] for key in free})


def search(
    space: SearchSpace,
    score: Callable[[int, dict[str, Any]], float | str],
    trials: int,
    seconds: float,
    seed: int,
    clock: Callable[[], float] = time.monotonic,
) -> list[Attempt]:
    """The first attempt changes nothing. None starts unless the slowest so far would still fit into `seconds`.

    `score` gives the validation mAP50 or the cause of a failure. The same scores always lead to the same attempts.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(space.start)
    attempts: list[Attempt] = []
    deadline, slowest = clock() + seconds, 0.0
    while len(attempts) < trials and (not attempts or clock() + slowest <= deadline):
        started, trial, number = clock(), study.ask(space.ranges), len(attempts) + 1
        values = {key: _rounded(value) for key, value in trial.params.items()} if attempts else space.start
        outcome = score(number, values if attempts else {})
        slowest = max(slowest, clock() - started)
        if isinstance(outcome, str):
            study.tell(trial, 0)  # Optuna would ignore a failure, and come back to settings that diverge
            attempts.append(Attempt(number, values, None, outcome))
        else:
            study.tell(trial, outcome)
            attempts.append(Attempt(number, values, outcome, None))
    return attempts


def _rounded(value: float) -> float:
    """Short enough to copy into soyops.yaml."""
    return value if isinstance(value, int) else float(f"{value:.2g}")
