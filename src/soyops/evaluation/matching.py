"""COCO's greedy matching of detections to labels, for a whole data set at once."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.runs import Runs

MIN_IOU = 0.5
UNMATCHED = -1
IGNORED = -2


class Matcher:
    """Holds all photos' boxes joined, with the detections in order of falling score.

    `by_outline` takes the IoU of masks. A label that has only a box is then ignored, with whatever is detected on it.
    """

    def __init__(self, truths: Sequence[Boxes], detections: Sequence[Boxes], by_outline: bool = False) -> None:
        self.truths = Boxes.join(truths)
        if by_outline:
            self.truths = self.truths.replace(ignore=self.truths.ignore | ~self.truths.all_outlines.present)
        joined = Boxes.join(detections)
        order = np.argsort(-joined.scores, kind="stable")
        self.detections = joined[order]
        self.truth_photos = np.repeat(np.arange(len(truths)), [len(boxes) for boxes in truths])
        self.detection_photos = np.repeat(np.arange(len(detections)), [len(boxes) for boxes in detections])[order]

        found, labelled, overlaps = _overlapping_pairs(truths, detections, _outline_iou if by_outline else pairwise_iou)
        found = np.argsort(order)[found]
        # Each detection's pairs, best first. COCO gives a tie to the later label.
        preference = np.lexsort((-labelled, -overlaps, found))
        self._found, self._labelled, self._overlaps = found[preference], labelled[preference], overlaps[preference]
        self._same_class = self.detections.class_ids[self._found] == self.truths.class_ids[self._labelled]
        self._in_ignore_region = self.truths.ignore[self._labelled]

    def match(self, min_iou: float = MIN_IOU) -> NDArray[np.int64]:
        """For each detection: the index of its label, UNMATCHED or IGNORED."""
        matches = np.full(len(self.detections), UNMATCHED)
        usable = self._same_class & (self._overlaps >= min_iou)
        matches[self._found[usable & self._in_ignore_region]] = IGNORED
        self._claim(usable & ~self._in_ignore_region, matches)
        return matches

    def match_across_classes(self) -> NDArray[np.int64]:
        """As `match`, and what is left over on both sides is then paired whatever its class."""
        matches = self.match()
        left_over = (matches[self._found] == UNMATCHED) & ~np.isin(self._labelled, matches)
        self._claim(left_over & ~self._in_ignore_region, matches)
        return matches

    def _claim(self, usable: NDArray[np.bool_], matches: NDArray[np.int64]) -> None:
        """In each round a detection takes its best free label, unless a stronger detection may still want it."""
        found, labelled = self._found[usable], self._labelled[usable]
        taken = np.zeros(len(self.truths), bool)
        while len(found):
            strongest_suitor = np.full(len(self.truths), len(matches))
            np.minimum.at(strongest_suitor, labelled, found)
            first_choice = np.diff(found, prepend=-1) != 0
            settled = first_choice & (strongest_suitor[labelled] == found)
            matches[found[settled]] = labelled[settled]
            taken[labelled[settled]] = True
            remaining = (matches[found] < 0) & ~taken[labelled]
            found, labelled = found[remaining], labelled[remaining]


def _outline_iou(detected: Boxes, truth: Boxes) -> NDArray[np.float64]:
    """As `pairwise_iou`, by the masks where the label has one. It is 0 for pairs that cannot reach MIN_IOU."""
    iou, outlined = pairwise_iou(detected, truth), truth.all_outlines.present
    if not outlined.any() or not detected:
        return iou
    ours, theirs = Runs.of(detected.all_outlines), Runs.of(truth.all_outlines)
    first, second = detected.all_outlines.extents()[:, None], truth.all_outlines.extents()
    sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2]) + 2
    own = ours.areas[:, None]
    most_shared = np.minimum(sides.clip(0).prod(axis=2), np.minimum(own, theirs.areas))
    is_near = most_shared >= MIN_IOU * np.where(truth.ignore, own, np.maximum(own, theirs.areas))
    rows, columns = np.nonzero(is_near & outlined & (detected.class_ids[:, None] == truth.class_ids))
    shared = ours.shared(rows, theirs, columns)
    union = ours.areas[rows] + np.where(truth.ignore[columns], 0, theirs.areas[columns] - shared)
    iou[:, outlined] = 0
    iou[rows, columns] = shared / np.maximum(union, 1)
    return iou


def _overlapping_pairs(
    truths: Sequence[Boxes], detections: Sequence[Boxes], iou_of: Callable[[Boxes, Boxes], NDArray[np.float64]]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    found, labelled, overlaps = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0)]
    first_truth = first_detection = 0
    for truth, detected in zip(truths, detections, strict=True):
        iou = iou_of(detected, truth)
        rows, columns = np.nonzero(iou >= MIN_IOU)
        found.append(rows + first_detection)
        labelled.append(columns + first_truth)
        overlaps.append(iou[rows, columns])
        first_truth += len(truth)
        first_detection += len(detected)
    return np.concatenate(found), np.concatenate(labelled), np.concatenate(overlaps)
