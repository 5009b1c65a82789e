"""How far recent photos and their detections lie from those that a model was made on.

Frames of one video are alike, so a test of equal distributions would fire on any new video. The question here is
whether the usual recent photo would have been an unusual one in training.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.images import Mask, Pixels, middle
from soyops.core.schema import Frozen

MIN_PHOTOS, WINDOW = 20, 100
_USUAL_SHARE = 0.95
# For each measure, the signal that it belongs to and a change too small to matter, however alike the photos were.
_MEASURES = {
    "brightness": ("brightness", 0.05),
    "sharpness": ("sharpness", 0.3),
    "green": ("colour", 0.015),
    "green_cover": ("colour", 0.03),
    "warmth": ("colour", 0.03),
    "box_size": ("box_size", 0.3),
    "score": ("score", 0.1),
}
_LEAST_CHANGE_OF_MIX = 0.15
_MEASURED_SIDE = 640


class Observation(NamedTuple):
    measures: dict[str, float]
    counts: list[int]


def measure_photo(pixels: Pixels, valid: Mask | None = None) -> dict[str, float]:
    """For a photo at the network's scale. What is not `valid` is left out, and so is the edge next to it."""
    mask = None if valid is None else cv2.erode(valid.view(np.uint8), np.ones((5, 5)))
    pixels = middle(pixels, _MEASURED_SIDE) if mask is None else pixels
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    mean, contrast = (float(value.item()) for value in cv2.meanStdDev(grey, mask=mask))
    detail = float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S), mask=mask)[1].item())
    red, green, blue = (channel + 1 for channel in cv2.mean(pixels, mask)[:3])
    sample = pixels[::6, ::6]
    is_green = sample[..., 1] > 1.05 * np.maximum(sample[..., 0], sample[..., 2]) + 2
    return {
        "brightness": mean / 255,
        "sharpness": math.log2((detail + 0.1) / (contrast + 1)),
        "green": green / (red + green + blue),
        "green_cover": math.sqrt(is_green.sum() / max(1, is_green.size if valid is None else valid[::6, ::6].sum())),
        "warmth": (red - blue) / (red + green + blue),
    }


def observe(measured: dict[str, float], boxes: Boxes, size_wh: tuple[int, int], class_count: int) -> Observation:
    """A photo without detections has a score of 0 and no box size."""
    measures = measured | {"score": float(boxes.scores.mean()) if boxes else 0.0}
    if boxes:
        measures["box_size"] = math.log2(math.sqrt(np.median(boxes.areas)) / max(size_wh))
    return Observation(measures, boxes.counts(class_count).tolist())


class Reference(Frozen):
    ranges: dict[str, tuple[float, float, float]]  # the low end, the median and the high end of the usual photos
    class_shares: list[float]
    mix_reach: float  # how far the class shares of single groups lay from those of all

    @classmethod
    def of(cls, observations: Sequence[Observation], groups: Sequence[str]) -> Self:
        levels = [(1 - _USUAL_SHARE) / 2, 0.5, (1 + _USUAL_SHARE) / 2]
        values = {name: _values(observations, name) for name in _MEASURES}
        counts = np.array([one.counts for one in observations])
        shares = counts.sum(axis=0) / max(1, counts.sum())
        members = [counts[np.equal(groups, group)] for group in sorted(set(groups))]
        distances = [_mix_distance(rows, shares) for rows in members if len(rows) >= MIN_PHOTOS / 2]
        return cls(
            ranges={
                name: tuple(np.quantile(found, levels).round(4).tolist()) for name, found in values.items() if found
            },
            class_shares=shares.round(4).tolist(),
            mix_reach=round(max(distances, default=0.0), 4),
        )

    def drift(self, recent: Sequence[Observation]) -> dict[str, float]:
        """By signal. Above 1 is drift. Too few photos give no figures."""
        if len(recent) < MIN_PHOTOS:
            return {}
        distance = _mix_distance(np.array([one.counts for one in recent]), np.array(self.class_shares))
        mix = distance / (self.mix_reach + _LEAST_CHANGE_OF_MIX)
        return self.signals(recent, least_photos=MIN_PHOTOS // 2) | {"class_mix": mix}

    def signals(self, photos: Sequence[Observation], least_photos: int = 1) -> dict[str, float]:
        """Those that one photo can show."""
        signals: dict[str, float] = {}
        for name, (low, median, high) in self.ranges.items():
            if len(found := _values(photos, name)) >= least_photos:
                (signal, least), change = _MEASURES[name], float(np.median(found)) - median
                reach = (high - median if change > 0 else median - low) + least
                signals[signal] = max(signals.get(signal, 0.0), abs(change) / reach)
        return signals


def _values(observations: Sequence[Observation], name: str) -> list[float]:
    return [one.measures[name] for one in observations if name in one.measures]


def _mix_distance(counts: np.ndarray, shares: np.ndarray) -> float:
    """The share of the objects that would have to change class."""
    return float(np.abs(counts.sum(axis=0) / counts.sum() - shares).sum() / 2) if counts.any() else 0.0
