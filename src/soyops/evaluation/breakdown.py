"""A test set's figures taken apart: by kind of error, by group and by object size."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.schema import Frozen
from soyops.data.dataset import Dataset, Photo, source_of
from soyops.evaluation.errors import ErrorKind, Errors
from soyops.evaluation.metrics import Evaluation, share

SMALL_SIDE = 12  # in pixels, as the network sees the photo
_SIZE_LIMITS = (SMALL_SIDE, 24, 48, 96)
SIZE_RANGES = ("under 12", "12 to 24", "24 to 48", "48 to 96", "over 96")
# A verdict is stored in a tag of limited length.
_MOST_GROUPS, _MOST_CLASSES = 20, 40


class Found(Frozen):
    boxes: int
    recall: float


class GroupFigures(Frozen):
    group: str
    photos: int
    boxes: int
    precision: float | None
    recall: float | None
    count_error: float | None


class ClassBreakdown(Frozen):
    lost_ap50: dict[ErrorKind, float]
    by_size: dict[str, Found]  # by the names in SIZE_RANGES
    by_group: dict[str, Found]  # the three that hold most of its boxes

    @property
    def main_error(self) -> ErrorKind:
        return max(self.lost_ap50, key=self.lost_ap50.__getitem__)


class Breakdown(Frozen):
    group_count: int
    groups: list[GroupFigures]  # those with the most mistakes, worst first
    classes: dict[str, ClassBreakdown]  # weakest first


def break_down(
    test: Dataset, evaluation: Evaluation, at_any_score: Errors, at_thresholds: Errors, image_size: int
) -> Breakdown:
    truths, figures = at_thresholds.matcher.truths, evaluation.metrics.classes
    sources = np.array([source_of(photo.group) for photo in test.photos], str)
    sizes = np.array(SIZE_RANGES)[np.digitize(seen_sides(test.photos, image_size), _SIZE_LIMITS)]
    label_sources = sources[at_thresholds.matcher.truth_photos]

    def of_class(class_id: int) -> ClassBreakdown:
        rows = (truths.class_ids == class_id) & ~truths.ignore
        by_size, by_group = (_found_by(keys[rows], at_thresholds.is_found[rows]) for keys in (sizes, label_sources))
        return ClassBreakdown(
            lost_ap50=at_any_score.lost_ap50(class_id),
            by_size={name: by_size[name] for name in SIZE_RANGES if name in by_size},
            by_group=dict(sorted(by_group.items(), key=lambda item: -item[1].boxes)[:3]),
        )

    weakest = sorted((name for name in figures if figures[name].boxes), key=lambda name: figures[name].ap50 or 0)
    return Breakdown(
        group_count=len(set(sources)),
        groups=_worst_groups(sources.tolist(), evaluation),
        classes={name: of_class(test.classes.index(name)) for name in weakest[:_MOST_CLASSES]},
    )


def seen_sides(photos: Sequence[Photo], image_size: int) -> NDArray[np.float64]:
    """The square root of each label's area, once its photo is scaled for the network."""
    return np.sqrt(Boxes.join([one.boxes.scaled(*(image_size / max(one.size_wh),) * 2) for one in photos]).areas)


def _found_by(keys: NDArray[np.str_], is_found: NDArray[np.bool_]) -> dict[str, Found]:
    names, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows = zip(names.tolist(), counts.tolist(), np.bincount(places, is_found).tolist(), strict=True)
    return {name: Found(boxes=boxes, recall=round(found / boxes, 4)) for name, boxes, found in rows}


def _worst_groups(sources: Sequence[str], evaluation: Evaluation) -> list[GroupFigures]:
    members = defaultdict(list)
    for place, source in enumerate(sources):
        members[source].append(place)
    mistakes = np.array(evaluation.mistakes_by_photo)
    labelled, detected, hits = map(np.array, (evaluation.labelled, evaluation.detected, evaluation.hits))
    return [
        GroupFigures(
            group=source,
            photos=len(rows),
            boxes=labelled[rows].sum(),
            precision=share(hits[rows].sum(), detected[rows].sum()),
            recall=share(hits[rows].sum(), labelled[rows].sum()),
            count_error=share(np.abs(detected[rows] - labelled[rows]).sum(), labelled[rows].sum()),
        )
        for source, rows in sorted(members.items(), key=lambda item: -mistakes[item[1]].sum())[:_MOST_GROUPS]
    ]
