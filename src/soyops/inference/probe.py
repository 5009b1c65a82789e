"""One input and the right answer to it, which show whether a machine runs a bundle rightly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from soyops.core.images import Pixels
from soyops.inference.bundle import Precision
from soyops.inference.processing import Runtime

# The most that a score may differ, and a corner as a share of its box's longer side.
TOLERANCES: dict[Precision, float] = {"fp32": 0.002, "bf16": 0.08, "int8": 0.08}
_BOXES_COMPARED = 50
_IMPORTED_TOLERANCE, _LEAST_SHARE_FOUND = 0.05, 0.8  # an imported file may compute in 16 bits


@dataclass(frozen=True)
class Probe:
    pixels: Pixels
    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]

    def save(self, path: Path) -> None:
        path.write_bytes(safetensors.numpy.save({key: np.ascontiguousarray(part) for key, part in vars(self).items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**safetensors.numpy.load_file(path))

    def agrees(self, runtime: Runtime, precision: Precision) -> bool:
        xyxy, scores = runtime(self.pixels)
        strongest = np.argsort(-self.scores.max(axis=1))[:_BOXES_COMPARED]
        expected = self.xyxy[strongest]
        sides = _longer_sides(expected)
        differences = np.abs(scores - self.scores).max(), (np.abs(xyxy[strongest] - expected) / sides).max()
        return all(difference <= TOLERANCES[precision] for difference in differences)

    def agrees_in_any_order(self, runtime: Runtime) -> bool:
        """For a network that may sort and drop its candidates, so that a near tie moves or replaces a few rows."""
        xyxy, scores = runtime(self.pixels)
        best, expected_best = scores.max(axis=1), self.scores.max(axis=1)
        strongest = np.argsort(-expected_best)[:_BOXES_COMPARED]
        found = [
            np.any(
                (np.abs(best - expected_best[row]) <= _IMPORTED_TOLERANCE)
                & (np.abs(xyxy - self.xyxy[row]).max(axis=1) <= _IMPORTED_TOLERANCE * _longer_sides(self.xyxy[row]))
            )
            for row in strongest[expected_best[strongest] >= expected_best.max(initial=0) / 4]
        ]
        return bool(found and sum(found) >= _LEAST_SHARE_FOUND * len(found))


def _longer_sides(xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    return (xyxy[..., 2:] - xyxy[..., :2]).max(axis=-1, keepdims=True).clip(8)
