"""How long a detector takes from a file to its boxes, one photo at a time."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

_ROUNDS, _CALLS_A_ROUND = 4, 4


def latencies_ms(detectors: Sequence[Callable[[Path], object]], photo: Path) -> list[float]:
    """Medians. The detectors take turns, so that a slow moment of the machine falls on all alike."""
    seconds: list[list[float]] = [[] for _ in detectors]
    for _ in range(_ROUNDS):
        for detector, taken in zip(detectors, seconds, strict=True):
            for _ in range(_CALLS_A_ROUND):
                started = time.perf_counter()
                detector(photo)
                taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken) for taken in seconds]
