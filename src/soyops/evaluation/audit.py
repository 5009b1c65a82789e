"""Ranks likely label mistakes by where a trained model confidently disagrees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.errors import InputError
from soyops.core.text import some
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo

MIN_SCORE = 0.05
_SAME_PLACE = 0.5  # IoU
_WELL_PLACED = 0.7
_RELATED = 0.15

Kind = Literal["missed", "wrong class", "badly placed"]


@dataclass(frozen=True)
class Suspect:
    photo: str
    kind: Kind
    score: float  # from 0 to 1: higher is likelier a mistake
    label: str | None  # None for a missed object
    xyxy: list[float] | None
    suggested_label: str
    suggested_xyxy: list[float]
    sha256: str  # of the photo, since names may repeat


def audit_labels(dataset: Dataset, detector: Callable[..., Any]) -> list[Suspect]:
    """The likeliest mistakes first. Classes are matched by name."""
    suspects: list[Suspect] = []
    predictions = map_in_threads(lambda photo: detector(photo.path, min_score=MIN_SCORE), dataset.photos)
    for photo, prediction in zip(dataset.photos, predictions, strict=True):
        known = [name for name in dataset.classes if name in prediction.classes]
        if not known:
            raise InputError(
                f"The model knows {some(prediction.classes)}, and the data has {some(dataset.classes)}. "
                "Use a model that was trained on these classes."
            )
        classes = [*dataset.classes, *(name for name in prediction.classes if name not in known)]
        class_ids = np.array([classes.index(name) for name in prediction.classes])[prediction.boxes.class_ids]
        found = Boxes(prediction.boxes.xyxy, class_ids, prediction.boxes.scores)
        is_known = np.array([name in known for name in classes])
        suspects += _suspects_in(photo, found[is_known[class_ids]], classes, is_known[photo.boxes.class_ids])
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _suspects_in(photo: Photo, found: Boxes, classes: list[str], is_judged: Any) -> Iterator[Suspect]:
    labels = photo.boxes
    overlaps = pairwise_iou(found, labels)
    agrees = found.class_ids[:, None] == labels.class_ids
    # A detection that a label of its class already explains is no evidence against any other label.
    explained = ((agrees & (overlaps >= _WELL_PLACED)) | (labels.ignore & (overlaps >= _SAME_PLACE))).any(axis=1)
    nearest = overlaps.max(axis=1, initial=0)
    reported = np.zeros(len(found), bool)

    def suspect(kind: Kind, score: float, row: int, column: int | None) -> Suspect:
        label = None if column is None else classes[labels.class_ids[column]]
        xyxy = None if column is None else labels.xyxy[column].round(1).tolist()
        suggestion = classes[found.class_ids[row]], found.xyxy[row].round(1).tolist()
        return Suspect(photo.name, kind, round(float(score), 4), label, xyxy, *suggestion, photo.sha256)

    for column in np.flatnonzero(is_judged & ~labels.ignore) if len(found) else ():
        iou, same = overlaps[:, column], agrees[:, column]
        votes = found.scores * (~explained & (iou >= nearest))  # of the detections that are nearest to this label
        for_class, for_place = ((found.scores * (same & (iou >= least))).max() for least in (_SAME_PLACE, _WELL_PLACED))
        against_class = votes * (~same & (iou >= _SAME_PLACE)) - for_class
        against_place = (votes * (same & (iou >= _RELATED)) - for_place) * np.minimum(1, 2 * (1 - iou))
        kind: Kind = "wrong class" if against_class.max() >= against_place.max() else "badly placed"
        scores = against_class if kind == "wrong class" else against_place
        if scores.max() >= MIN_SCORE:
            reported[scores.argmax()] = True
            yield suspect(kind, scores.max(), int(scores.argmax()), int(column))

    # A detection of a part of a labelled object, such as one plant in a row's box, is not a missed object.
    as_regions = Boxes(labels.xyxy, labels.class_ids, ignore=np.ones(len(labels), bool))
    covered = (pairwise_iou(found, as_regions) * (agrees | labels.ignore)).max(axis=1, initial=0)
    scores = found.scores * (1 - covered) * (~reported & (nearest < _SAME_PLACE))
    for row in np.flatnonzero(scores >= MIN_SCORE):
        yield suspect("missed", scores[row], int(row), None)
