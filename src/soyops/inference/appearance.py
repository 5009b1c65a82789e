"""What a network's backbone features say of a photo: how large its objects are, and whether it is familiar.

Scores and boxes cannot tell either. A detector that is given a mosaic finds the largest plants, at its usual scores.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from soyops.core.images import PAD_VALUE, Pixels
from soyops.inference.processing import MaskedCandidates
from soyops.inference.runtimes import BundleRuntime

Floats = NDArray[np.float32]
_BACKGROUND_WEIGHT = 0.02


@dataclass(frozen=True)
class Appearance:
    """A linear model of the pooled features of training photos. It is fitted when a bundle is exported."""

    centre: Floats
    whitening: Floats  # it is scaled so that the limit of the familiar lies at 1
    slopes: Floats  # a row for scale and a row for softness
    intercepts: Floats
    scale_limit: float = 0  # the error of `scale` that ordinary photos stay within
    spoiled_score: float = 1  # few copies that were spoiled by blur or distance had a higher mean score
    black: float = 0  # the usual photo's darkest and lightest grey
    white: float = 255
    max_enlargement: float = 1  # beyond these two, photos lose too much detail for this model
    max_gain: float = 1

    def novelty(self, features: Floats) -> float:
        """The Mahalanobis distance from the training photos. Above 1 is unfamiliar."""
        return float(np.linalg.norm(self.whitening @ (features - self.centre)))

    def scale(self, features: Floats) -> float:
        """How large things are against the training photos, as a power of 2."""
        return float(self.slopes[0] @ features + self.intercepts[0])

    def softness(self, features: Floats) -> float:
        """How much wider the finest detail is than in the training photos, as a power of 2."""
        return float(self.slopes[1] @ features + self.intercepts[1])

    def save(self, path: Path) -> None:
        arrays = {field.name: np.array(getattr(self, field.name), np.float32, order="C") for field in fields(self)}
        path.write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = safetensors.numpy.load_file(path)
        return cls(**{name: array if array.ndim else float(array) for name, array in arrays.items()})  # type: ignore[arg-type]


class FeatureRecorder:
    """A runtime that also pools the features around the objects, over all the tiles that it is given."""

    def __init__(
        self, runtime: BundleRuntime, thresholds: NDArray[np.float64], any_shape: bool = False, outlines: bool = False
    ) -> None:
        self._runtime, self._thresholds, self._any_shape, self._outlines = runtime, thresholds, any_shape, outlines
        self._with_objects: list[tuple[Floats, float]] = []  # each tile's weighted sum, and its weight
        self._without_objects: list[tuple[Floats, float]] = []
        self.latest: tuple[Floats, Floats] | None = None  # a tile's features and weights, by row and column

    def __call__(self, pixels: Pixels) -> MaskedCandidates:
        xyxy, scores, features, mask_map = self._runtime.run(pixels, self._any_shape, self._outlines)
        if features is not None:
            cells, class_ids = np.divmod(np.flatnonzero(scores >= self._thresholds.min()), scores.shape[1])
            objects = xyxy[cells[scores[cells, class_ids] >= self._thresholds[class_ids]]]
            weights = _cell_weights(pixels, objects, len(pixels) // len(features))
            self.latest = features, weights
            tiles = self._with_objects if len(objects) else self._without_objects
            tiles.append((weights.ravel() @ features.reshape(weights.size, -1), float(weights.sum())))
        return xyxy, scores, mask_map

    @property
    def pooled(self) -> Floats | None:
        """None where the network gives no features, or saw only padding."""
        tiles = self._with_objects or self._without_objects
        weight = sum(weight for _, weight in tiles)
        return np.sum([total for total, _ in tiles], axis=0) / np.float32(weight) if weight else None


def _cell_weights(pixels: Pixels, xyxy: Floats, stride: int) -> Floats:
    """The table around a tray says little of the tray. Padding, which no-data is also painted as, says nothing."""
    middles = pixels[stride // 2 :: stride, stride // 2 :: stride]
    ys, xs = ((np.arange(side, dtype=np.float32)[:, None] + 0.5) * stride for side in middles.shape[:2])
    rows = ((ys > xyxy[:, 1] - stride) & (ys < xyxy[:, 3] + stride)).astype(np.float32)
    columns = ((xs > xyxy[:, 0] - stride) & (xs < xyxy[:, 2] + stride)).astype(np.float32)
    return (rows @ columns.T).clip(_BACKGROUND_WEIGHT, 1) * (middles != PAD_VALUE).any(axis=2)
