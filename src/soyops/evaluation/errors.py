"""The kinds of error of TIDE (Bolya et al., ECCV 2020), and how much AP50 each one costs."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.evaluation.matching import IGNORED, MIN_IOU, UNMATCHED, Matcher
from soyops.evaluation.precision import interpolated_precision

ErrorKind = Literal["missed", "false", "wrong class", "badly placed", "duplicate"]
ERROR_KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)
_BACKGROUND_IOU = 0.1


class _Ranked(NamedTuple):
    """All that bears on one class's AP, with the detections in order of falling score."""

    is_own: NDArray[np.bool_]
    is_hit: NDArray[np.bool_]
    kinds: NDArray[np.int64]
    would_hit: NDArray[np.bool_]
    labels: int
    missed: int

    def ap50(self, fixed: Sequence[ErrorKind]) -> float:
        """A fixed detection becomes a hit if its label is free, and is dropped otherwise. A missed label is dropped."""
        labels, is_fixed = self.labels - self.missed * ("missed" in fixed), np.isin(self.kinds, _codes(fixed))
        hit = self.is_hit | (is_fixed & self.would_hit)
        return float(interpolated_precision(hit, hit | (self.is_own & ~is_fixed), labels).mean()) if labels else 1.0


class Errors:
    """What is wrong with each detection and label. The arrays follow those of `Matcher`."""

    def __init__(self, truths: Sequence[Boxes], detections: Sequence[Boxes]) -> None:
        self.matcher = matcher = Matcher(truths, detections)
        self.matches = matcher.match()
        self._kinds = np.full(len(self.matches), -1)
        self.targets = np.full(len(self.matches), UNMATCHED)  # the label that a wrong detection was meant for
        wrong = np.flatnonzero(self.matches == UNMATCHED)
        wrong = wrong[np.argsort(matcher.detection_photos[wrong], kind="stable")]
        ends = np.searchsorted(matcher.detection_photos[wrong], np.arange(1, len(truths)))
        first_label = 0
        for truth, rows in zip(truths, np.split(wrong, ends), strict=False):
            self._kinds[rows], targets = _classify(matcher.detections[rows], truth)
            self.targets[rows] = np.where(targets >= 0, targets + first_label, UNMATCHED)
            first_label += len(truth)
        self.is_found = np.isin(np.arange(len(matcher.truths)), self.matches)
        # Of the detections that were meant for a free label, the strongest would take it.
        claims = np.flatnonzero(self.targets >= 0)
        claims = claims[~self.is_found[self.targets[claims]]]
        claimed, strongest = np.unique(self.targets[claims], return_index=True)
        self._would_hit = np.isin(np.arange(len(self.matches)), claims[strongest])
        self.is_missed = ~(self.is_found | matcher.truths.ignore | np.isin(np.arange(len(matcher.truths)), claimed))

    def has_kind(self, *kinds: ErrorKind) -> NDArray[np.bool_]:
        return np.isin(self._kinds, _codes(kinds))

    @property
    def target_classes(self) -> NDArray[np.int64]:
        """For each detection: the class of the label that it was meant for or, without one, its own."""
        classes, aimed = self.matcher.detections.class_ids.copy(), self.targets >= 0
        classes[aimed] = self.matcher.truths.class_ids[self.targets[aimed]]
        return classes

    def ap50(self, class_id: int) -> float:
        return self._ranked(class_id).ap50(())

    def lost_ap50(self, class_id: int) -> dict[ErrorKind, float]:
        """The gain of fixing each kind, as a mean over all orders of fixing. So the parts add up to 1 − AP50."""
        ranked, count = self._ranked(class_id), len(ERROR_KINDS)
        lost = dict.fromkeys(ERROR_KINDS, 0.0)
        for size in range(count + 1):
            for fixed in itertools.combinations(ERROR_KINDS, size):
                ap50 = ranked.ap50(fixed) / count
                for kind in ERROR_KINDS:
                    lost[kind] += ap50 / (
                        math.comb(count - 1, size - 1) if kind in fixed else -math.comb(count - 1, size)
                    )
        return {kind: max(0.0, round(value, 4)) for kind, value in lost.items()}

    def _ranked(self, class_id: int) -> _Ranked:
        truths = self.matcher.truths
        is_own = (self.matcher.detections.class_ids == class_id) & (self.matches != IGNORED)
        would_hit = self._would_hit & (self.target_classes == class_id)
        rows, labels = is_own | would_hit, (truths.class_ids == class_id) & ~truths.ignore
        counts = int(labels.sum()), int((labels & self.is_missed).sum())
        return _Ranked(is_own[rows], self.matches[rows] >= 0, self._kinds[rows], would_hit[rows], *counts)


def _codes(kinds: Sequence[ErrorKind]) -> list[int]:
    return [ERROR_KINDS.index(kind) for kind in kinds]


def _classify(wrong: Boxes, truth: Boxes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """One photo's unmatched detections: the kind of each, and the label that it was meant for.

    One that lies on another class's label has the wrong class, even if it also touches a label of its own.
    """
    if not truth:
        return np.full(len(wrong), ERROR_KINDS.index("false")), np.full(len(wrong), UNMATCHED)
    iou, agrees = pairwise_iou(wrong, truth) * ~truth.ignore, wrong.class_ids[:, None] == truth.class_ids
    own, other = iou * agrees, iou * ~agrees
    cases = [own.max(axis=1) >= MIN_IOU, other.max(axis=1) >= MIN_IOU, own.max(axis=1) >= _BACKGROUND_IOU]
    kinds = np.select(cases, _codes(["duplicate", "wrong class", "badly placed"]), ERROR_KINDS.index("false"))
    return kinds, np.select(cases, [own.argmax(axis=1), other.argmax(axis=1), own.argmax(axis=1)], UNMATCHED)
