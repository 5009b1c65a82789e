"""95% intervals of one model's figures, by the jackknife: each part of the test groups is left out in turn.

Drawing 400 test sets, as a comparison of two models does, would take seconds for the ten curves of mAP50-95.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from soyops.core.schema import Frozen
from soyops.data.dataset import Dataset, source_of
from soyops.evaluation.matching import IGNORED, Matcher
from soyops.evaluation.precision import IOU_THRESHOLDS, interpolated_precision

Interval = tuple[float, float]
_MOST_PARTS = 20
_Z = 1.96


class LeftOut(Frozen):
    """One class's AP without each part. The lists are empty where one part holds all its boxes."""

    boxes: int
    parts_with_it: int
    ap50: list[float]
    ap50_95: list[float]


class Jackknife(Frozen):
    part_of_photo: list[int]
    classes: dict[str, LeftOut]

    @classmethod
    def of(cls, test: Dataset, matcher: Matcher) -> Self:
        parts = np.unique([source_of(photo.group) for photo in test.photos], return_inverse=True)[1] % _MOST_PARTS
        matches, truths = [matcher.match(min_iou) for min_iou in IOU_THRESHOLDS], matcher.truths

        def left_out(class_id: int) -> LeftOut:
            labels = parts[matcher.truth_photos[(truths.class_ids == class_id) & ~truths.ignore]]
            rows = np.flatnonzero(matcher.detections.class_ids == class_id)
            found_in, own = parts[matcher.detection_photos[rows]], [one[rows] for one in matches]
            aps = []
            for part in np.unique(parts) if len(set(labels)) > 1 else ():
                kept, count = found_in != part, int((labels != part).sum())
                aps.append([interpolated_precision(one >= 0, kept & (one != IGNORED), count).mean() for one in own])
            ap50, ap50_95 = [float(row[0]) for row in aps], [float(np.mean(row)) for row in aps]
            return LeftOut(boxes=len(labels), parts_with_it=len(set(labels)), ap50=ap50, ap50_95=ap50_95)

        return cls(
            part_of_photo=parts.tolist(), classes={name: left_out(place) for place, name in enumerate(test.classes)}
        )

    def around_ap(self, aps: Mapping[str, float], is_50_95: bool = False) -> Interval | None:
        """Of the mean of those classes' APs. A class that is in only one group could have any AP in the next."""
        known = {name: one for name in aps if (one := self.classes[name]).ap50}
        if not known:
            return None
        mean = sum(aps[name] for name in known) / len(known)
        means = np.mean([one.ap50_95 if is_50_95 else one.ap50 for one in known.values()], axis=0)
        reach = _reach(means, min(one.parts_with_it for one in known.values()))
        # Groups may agree by chance, so it is never narrower than if each box were a trial of its own.
        low, high = _wilson(mean, len(known) ** 2 / sum(1 / one.boxes for one in known.values()))
        low, high = max(0, min(low, mean - reach)), min(1, max(high, mean + reach))
        return round(low * len(known) / len(aps), 4), round(1 - (1 - high) * len(known) / len(aps), 4)

    def around_error(self, errors: ArrayLike, totals: ArrayLike) -> Interval | None:
        """Of the sum of the photos' errors, as a share of the sum of their totals."""
        error, total = (np.bincount(self.part_of_photo, np.asarray(one, float)) for one in (errors, totals))
        if (parts := np.count_nonzero(total)) < 2:
            return None
        value, reach = error.sum() / total.sum(), _reach((error.sum() - error) / (total.sum() - total), parts)
        low, high = _wilson(min(1, value), total.sum())
        return round(max(0, min(low, value - reach)), 4), round(max(high, value + reach), 4)


def _reach(left_out: Sequence[float] | np.ndarray, parts: int | np.integer) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(parts - 1, 0.975) * math.sqrt((len(left_out) - 1) * np.var(left_out)))


def _wilson(share: float, trials: float) -> Interval:
    centre = (share + _Z**2 / (2 * trials)) / (1 + _Z**2 / trials)
    reach = _Z * math.sqrt(share * (1 - share) / trials + (_Z / (2 * trials)) ** 2) / (1 + _Z**2 / trials)
    return centre - reach, centre + reach
