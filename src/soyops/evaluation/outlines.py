"""How well detections' outlines agree with the labels': mask AP, cover and length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.measures import measure
from soyops.core.runs import Runs
from soyops.evaluation.matching import IGNORED, Matcher
from soyops.evaluation.precision import precision_curves


@dataclass(frozen=True)
class OutlineScores:
    outlines: NDArray[np.int64]  # labelled ones, in each class
    curves: NDArray[np.float64]  # as `precision_curves` gives them
    # In pixels, with a row for each photo and a column for each class. Both are 0 where the labels' cover is unknown.
    labelled_cover: NDArray[np.int64]
    detected_cover: NDArray[np.int64]
    # For each class, of the objects that were found, as shares of their lengths.
    length_errors: list[NDArray[np.float64]]


def score_outlines(
    truths: Sequence[Boxes], detections: Sequence[Boxes], counted: Matcher, class_count: int
) -> OutlineScores | None:
    """`counted` holds the detections that reach their thresholds. None unless both sides have outlines."""
    outlines = counted.truths[counted.truths.all_outlines.present].counts(class_count)
    if not outlines.any() or all(found.outlines is None for found in detections):
        return None
    # In a photo with only boxes, no detection could be a hit, so none may be a miss.
    photos = [photo for photo, truth in enumerate(truths) if truth.has_outlines or truth.ignore.all()]
    scored = [_of_outlined_classes(detections[photo], truths[photo]) for photo in photos]
    matcher = Matcher([truths[photo] for photo in photos], scored, by_outline=True)

    labels, shape = counted.truths, (len(truths), class_count)
    is_known = np.zeros(shape, bool)
    is_known[photos] = outlines > 0
    only_box = ~labels.all_outlines.present & ~labels.ignore
    is_known[counted.truth_photos[only_box], labels.class_ids[only_box]] = False

    def cover(boxes: Boxes, in_photo: NDArray[np.int64], rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        groups = np.where(rows, in_photo * class_count + boxes.class_ids, -1)
        return Runs.of(boxes.all_outlines).covered(groups, is_known.size).reshape(shape) * is_known

    matches = counted.match()
    return OutlineScores(
        outlines,
        precision_curves(matcher, class_count),
        cover(labels, counted.truth_photos, ~labels.ignore),
        cover(counted.detections, counted.detection_photos, matches != IGNORED),
        _length_errors(labels[matches[matches >= 0]], counted.detections[matches >= 0], class_count),
    )


def _of_outlined_classes(detected: Boxes, truth: Boxes) -> Boxes:
    """Without the classes of which the photo has only plain boxes."""
    objects = truth[~truth.ignore]
    only_boxes = np.setdiff1d(objects.class_ids, objects.class_ids[objects.all_outlines.present])
    return detected[~np.isin(detected.class_ids, only_boxes)]


def _length_errors(labels: Boxes, hits: Boxes, class_count: int) -> list[NDArray[np.float64]]:
    """A hit whose outline is empty has no length, which is wholly wrong."""
    true = measure(labels).length
    errors = np.abs(np.nan_to_num(measure(hits[true > 0]).length) / true[true > 0] - 1)
    return [errors[labels.class_ids[true > 0] == class_id] for class_id in range(class_count)]
