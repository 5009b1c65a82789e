"""The ways in which a network's outputs could be read, going by their shapes and values."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from soyops.inference.conventions import Fit, InputFormat, Layout, OutputFormat, Tensor, softmax
from soyops.inference.suppression import SuppressionSettings

# Each framework's default, in its latest release. The other layouts give one box for an object.
_SUPPRESSION_IOU: dict[Layout, float] = {"YOLOv5": 0.45, "YOLOv8": 0.5}
_MOST_SHARE = 4  # a box in shares of the photo may reach a little beyond it, and one in pixels reaches far beyond this


def output_formats(outputs: Sequence[Tensor], class_count: int) -> list[OutputFormat]:
    """Those that the shapes allow."""
    return [
        OutputFormat(**table, **scores, class_count=class_count, corners=corners, relative=relative)
        for table, columns in _tables([one.shape for one in outputs])
        for scores in _score_columns(columns - 4, class_count, table)
        for corners, relative in itertools.product((False, True), repeat=2)
    ]


def _tables(shapes: Sequence[tuple[int, ...]]) -> Iterator[tuple[dict[str, Any], int]]:
    """Each way to put a row together, and its number of columns."""
    for place, shape in enumerate(shapes):
        if len(shape) == 3 and shape[0] == 1:
            yield {"outputs": (place,), "transposed": True}, shape[1]
        if len(shape) not in (2, 3) or shape[:-2] not in ((), (1,)):
            continue
        yield {"outputs": (place,)}, shape[-1]
        if shape[-1] == 4:
            others = {other: its for other, its in enumerate(shapes) if other != place}
            for other in (other for other, its in others.items() if its[:-1] == shape[:-1]):
                yield {"outputs": (place, other)}, 4 + shapes[other][-1]
            single = [other for other, its in others.items() if its in (shape[:-1], (*shape[:-1], 1))]
            for pair in itertools.permutations(single, 2):
                yield {"outputs": (place, *pair)}, 6


def _score_columns(count: int, class_count: int, table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    parts, transposed = len(table["outputs"]), table.get("transposed")
    if count == 2 and parts != 2 and not transposed:
        yield from ({"scores": "best", "first_class": first} for first in (0, 1))
    if count == class_count and parts < 3:
        yield from ({"scores": kind} for kind in ("classes", "sigmoid"))
    if count == class_count + 1 and parts < 3 and not transposed:
        yield from [{"scores": "objectness"}] if parts == 1 else []
        yield {"scores": "softmax"}
        yield from ({"scores": "sigmoid", "first_class": first} for first in (0, 1))


def suits_values(output: OutputFormat, outputs_by_photo: Sequence[Sequence[Tensor]]) -> bool:
    """It tells apart what ranks the boxes alike, such as scores and logits, which accuracy could not."""
    rows = np.vstack([output.rows(outputs) for outputs in outputs_by_photo])
    if not len(rows := rows[np.isfinite(rows).all(axis=1)]):
        return False
    if output.relative != (np.abs(rows[:, :4]).max() <= _MOST_SHARE):
        return False
    columns = rows[:, 4:]
    if output.scores == "best":
        class_ids = columns[columns[:, 0] > 0, 1] - output.first_class
        return _are_scores(columns[columns[:, 0] > 0, 0]) and bool(np.isin(class_ids, range(output.class_count)).all())
    if output.scores == "classes" and output.class_count == 2 and np.isin(columns[columns[:, 0] > 0, 1], (0, 1)).all():
        return False  # a score and a class's number would pass for two scores
    if output.scores in ("classes", "objectness"):
        return _are_scores(columns)
    has_no_object = columns.shape[1] > output.class_count and np.mean(softmax(columns)[:, -1] > 0.9) > 0.1
    return not _are_scores(columns) and has_no_object == (output.scores == "softmax")


def _are_scores(values: Tensor) -> bool:
    return bool(values.size and values.min() > -0.01 and values.max() < 1.01)


def usual_fit(given: InputFormat, output: OutputFormat) -> Fit:
    """YOLOs are trained on letterboxes. DETRs are trained on stretched photos, unless they take a mask."""
    kinds = {one.kind for one in given.side_inputs.values()}
    is_detr = output.layout == "DETR" or (output.layout == "final boxes" and output.relative) or "size" in kinds
    return "stretch" if is_detr and not (given.stride and "mask" in kinds) else "letterbox"


def usual_suppression(output: OutputFormat) -> SuppressionSettings:
    return SuppressionSettings(iou=_SUPPRESSION_IOU.get(output.layout, 1), across_classes=False)
