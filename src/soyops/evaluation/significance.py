"""Whether two detectors' mAP50 differ by more than the luck of the seed and of the test set."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from soyops.core.boxes import Boxes
from soyops.core.schema import Frozen
from soyops.evaluation.matching import IGNORED, Matcher
from soyops.evaluation.precision import interpolated_precision

_RESAMPLES = 400
_CONFIDENCE = 0.95


class Difference(Frozen):
    mean: float
    interval: tuple[float, float] | None  # None with one test group, or with one seed of a trained variant

    @property
    def reading(self) -> str:
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "no difference shown"
        return "better" if self.mean > 0 else "worse"


class GroupResampler:
    """Draws test sets by group, since the frames of one video are not independent. Every run gets the same draws."""

    def __init__(self, truths: Sequence[Boxes], groups: Sequence[str], class_count: int) -> None:
        self._truths = truths
        names, self._group_of_photo = np.unique(groups, return_inverse=True)
        self.group_count = len(names)
        draws = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), _RESAMPLES)
        self._weights = np.vstack([np.ones(len(names), np.int64), draws])
        by_group = np.zeros((len(names), class_count), np.int64)
        np.add.at(by_group, self._group_of_photo, [boxes.counts(class_count) for boxes in truths])
        self._label_counts = self._weights @ by_group

    def map50(self, detections: Sequence[Boxes]) -> NDArray[np.float64]:
        """On the test set itself, and then on each draw that has labels."""
        matcher = Matcher(self._truths, detections)
        matches = matcher.match()
        total = np.zeros(len(self._weights))
        for class_id, label_counts in enumerate(self._label_counts.T):
            rows = (matcher.detections.class_ids == class_id) & (matches != IGNORED)
            groups, hit = self._group_of_photo[matcher.detection_photos[rows]], matches[rows] >= 0
            for draw in np.flatnonzero(label_counts):
                total[draw] += interpolated_precision(hit, self._weights[draw, groups], label_counts[draw]).mean()
        classes_shown = (self._label_counts > 0).sum(axis=1)
        return total[classes_shown > 0] / classes_shown[classes_shown > 0]


def compare(
    variant: NDArray[np.float64], baseline: NDArray[np.float64], group_count: int, variant_is_fixed: bool = False
) -> Difference:
    """Each has a row of `GroupResampler.map50` for each seed.

    The variance of the paired difference over groups and those of the two means over seeds are added, and the
    interval is Welch's. Percentiles of the draws would be far too narrow with two groups or three seeds.
    """
    paired = variant.mean(axis=0) - baseline.mean(axis=0)
    mean = float(paired[0])
    seeded = [baseline] if variant_is_fixed else [baseline, variant]
    if group_count < 2 or any(len(runs) < 2 for runs in seeded):
        return Difference(mean=mean, interval=None)
    parts = [_variance_over_groups(paired, group_count)]
    parts += [(runs[:, 0].var(ddof=1) / len(runs), len(runs) - 1) for runs in seeded]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts) if variance > 1e-24 else 1
    reach = float(stats.t.ppf((1 + _CONFIDENCE) / 2, freedom) * np.sqrt(variance))
    return Difference(mean=mean, interval=(mean - reach, mean + reach))


def compare_files(ours: NDArray[np.float64], theirs: NDArray[np.float64], group_count: int) -> Difference:
    """Two given models, where only the test set is luck. Each end of the interval is a one-sided bound."""
    paired = ours - theirs
    if group_count < 2:
        return Difference(mean=paired[0], interval=None)
    variance, freedom = _variance_over_groups(paired, group_count)
    reach = stats.t.ppf(_CONFIDENCE, freedom) * np.sqrt(variance)
    return Difference(mean=paired[0], interval=(paired[0] - reach, paired[0] + reach))


def _variance_over_groups(paired: NDArray[np.float64], group_count: int) -> tuple[float, int]:
    """With its degrees of freedom."""
    return paired[1:].var() * group_count / (group_count - 1), group_count - 1
