"""Average precision by the COCO method, with no cap on detections, and the score thresholds that follow from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.evaluation.matching import IGNORED, Matcher

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)
_MIN_BOXES_FOR_OWN_THRESHOLD = 20
_LEAST_SHARE_OF_BEST_F1, _LEAST_SHARE_OF_MIDDLE_SCORE = 0.95, 0.8
_CANDIDATE_THRESHOLDS = np.arange(5, 96) / 100


def precision_curves(matcher: Matcher, class_count: int) -> NDArray[np.float64]:
    """Classes × IoU thresholds × recall points. A class with no labels is NaN."""
    label_counts = matcher.truths.counts(class_count)
    curves = np.full((class_count, len(IOU_THRESHOLDS), len(RECALL_POINTS)), np.nan)
    rows_of = {
        class_id: np.flatnonzero(matcher.detections.class_ids == class_id) for class_id in np.flatnonzero(label_counts)
    }
    for column, min_iou in enumerate(IOU_THRESHOLDS):
        matches = matcher.match(min_iou)
        for class_id, rows in rows_of.items():
            own = matches[rows]
            curves[class_id, column] = interpolated_precision(own >= 0, own != IGNORED, label_counts[class_id])
    return curves


def interpolated_precision(hit: NDArray[np.bool_], weights: NDArray[Any], label_count: int) -> NDArray[np.float64]:
    """At each recall point, for detections in order of falling score, each counted `weights` times."""
    hits, seen = np.cumsum(weights[hit]), np.cumsum(weights)[hit]
    envelope = np.maximum.accumulate(np.append(hits / np.maximum(seen, 1), 0)[::-1])[::-1]
    return envelope[np.searchsorted(hits / label_count, RECALL_POINTS)]


def choose_thresholds(truths: Sequence[Boxes], detections: Sequence[Boxes], class_count: int) -> list[float]:
    """For each class, the score whose total count is nearest to the labels', of those with nearly the best F1.

    A class with few labels gets the score that is chosen for all classes together.
    """
    matcher = Matcher(truths, detections)
    matches = matcher.match()
    counted, hit = matcher.detections[matches != IGNORED], matches[matches != IGNORED] >= 0

    def best(rows: NDArray[np.bool_], label_count: int) -> float:
        kept = np.searchsorted(-counted.scores[rows], -_CANDIDATE_THRESHOLDS, side="right")
        f1 = 2 * np.append(0, np.cumsum(hit[rows]))[kept] / np.maximum(kept + label_count, 1)
        allowed = f1 >= _LEAST_SHARE_OF_BEST_F1 * f1.max()
        bias = np.where(allowed, np.abs(kept - label_count), np.inf)
        # At the lowest of those scores, a model finds things in any photo that is a little unlike these.
        return max(_middle_of(bias == bias.min()), round(_LEAST_SHARE_OF_MIDDLE_SCORE * _middle_of(allowed), 2))

    label_counts = matcher.truths.counts(class_count)
    shared = best(np.ones(len(counted), bool), int(label_counts.sum()))
    return [
        best(counted.class_ids == class_id, count) if count >= _MIN_BOXES_FOR_OWN_THRESHOLD else shared
        for class_id, count in enumerate(label_counts)
    ]


def _middle_of(tied: NDArray[np.bool_]) -> float:
    return float(_CANDIDATE_THRESHOLDS[tied][tied.sum() // 2])
