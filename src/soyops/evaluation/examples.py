"""A few of each class's errors of each kind, for the report's galleries."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from soyops.core.schema import Frozen
from soyops.data.dataset import Dataset, source_of, spread_over
from soyops.evaluation.errors import ERROR_KINDS, ErrorKind, Errors

_SHOWN = 8


class Example(Frozen):
    sha256: str
    labelled: list[float] | None = None
    detected: list[float] | None = None
    detected_as: str | None = None
    score: float | None = None


class Examples(Frozen):
    label: str  # a detection on another class's label is listed under that label's class
    kind: ErrorKind
    count: int
    shown: list[Example]


def choose_examples(test: Dataset, errors: Errors) -> list[Examples]:
    """The most confident detections and the largest missed objects, from as many groups as there are."""
    return [one for class_id in range(len(test.classes)) for one in _of_class(test, errors, class_id) if one.count]


def _of_class(test: Dataset, errors: Errors, class_id: int) -> Iterator[Examples]:
    matcher, label = errors.matcher, test.classes[class_id]
    truths, detections = matcher.truths, matcher.detections

    def varied(rows: NDArray[np.int64], photos: NDArray[np.int64]) -> list[int]:
        by_photo = spread_over(rows.tolist(), photos.__getitem__)
        return spread_over(by_photo, lambda row: source_of(test.photos[photos[row]].group))[:_SHOWN]

    def missed(row: int) -> Example:
        return Example(sha256=test.photos[matcher.truth_photos[row]].sha256, labelled=truths.xyxy[row].tolist())

    def detected(row: int) -> Example:
        return Example(
            sha256=test.photos[matcher.detection_photos[row]].sha256,
            labelled=truths.xyxy[errors.targets[row]].tolist() if errors.targets[row] >= 0 else None,
            detected=detections.xyxy[row].tolist(),
            detected_as=test.classes[detections.class_ids[row]],
            score=detections.scores[row],
        )

    for kind in ERROR_KINDS:
        if kind == "missed":
            rows = np.flatnonzero(errors.is_missed & (truths.class_ids == class_id))
            shown = map(missed, varied(rows[np.argsort(-truths.areas[rows])], matcher.truth_photos))
        else:
            rows = np.flatnonzero(errors.has_kind(kind) & (errors.target_classes == class_id))
            shown = map(detected, varied(rows, matcher.detection_photos))
        yield Examples(label=label, kind=kind, count=len(rows), shown=list(shown))
