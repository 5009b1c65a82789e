"""What a breeder asks of one photo's detections. A figure that needs an unknown role is left out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from soyops.boxes import Boxes
from soyops.evaluation.roles import Roles

_MAX_EXACT_BOXES = 1000


def photo_totals(
    boxes: Boxes, classes: tuple[str, ...], size_wh: tuple[int, int], roles: Roles, ground_width: float | None
) -> dict[str, Any]:
    counts = dict(zip(classes, boxes.counts(len(classes)).tolist(), strict=True))
    width, height = size_wh
    totals: dict[str, Any] = {}
    if not roles.without_seeds(classes):
        seeds = sum(roles.seeds[name] * count for name, count in counts.items())
        totals |= {"pods": len(boxes), "seeds": seeds, "seeds_per_pod": round(seeds / len(boxes), 4) if boxes else None}
    if (weed_names := roles.weeds(classes)) is not None:
        weeds = boxes[np.isin(boxes.class_ids, [classes.index(name) for name in weed_names])]
        cover = round(_covered_area(weeds.xyxy) / (width * height), 6)
        totals |= {"stand_count": len(boxes) - len(weeds), "weeds": len(weeds), "weed_cover": cover}
    if ground_width:
        area = ground_width**2 * height / width
        totals["square_metres"] = _significant(area)
        for key in ("stand_count", "weeds"):
            if key in totals:
                totals[f"{key}_per_square_metre"] = _significant(totals[key] / area)
        totals["per_square_metre"] = {name: _significant(count / area) for name, count in counts.items()}
    return totals


def _covered_area(xyxy: NDArray[np.float64]) -> float:
    """Overlaps count once. The boxes' edges cut the photo into cells, and each cell is covered or not."""
    if not len(xyxy):
        return 0.0
    edges = xyxy if len(xyxy) <= _MAX_EXACT_BOXES else xyxy.round()  # no more cells than pixels
    (xs, columns), (ys, rows) = (np.unique(edges[:, axis::2], return_inverse=True) for axis in (0, 1))
    covered = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for (left, right), (top, bottom) in zip(columns.tolist(), rows.tolist(), strict=True):
        covered[top:bottom, left:right] = True
    return float(np.einsum("y,yx,x", np.diff(ys), covered, np.diff(xs)))


def _significant(value: float) -> float:
    return float(f"{value:.6g}")
