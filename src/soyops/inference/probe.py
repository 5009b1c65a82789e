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
        sides = (expected[:, 2:] - expected[:, :2]).max(axis=1, keepdims=True).clip(8)
        differences = np.abs(scores - self.scores).max(), (np.abs(xyxy[strongest] - expected) / sides).max()
        return all(difference <= TOLERANCES[precision] for difference in differences)
