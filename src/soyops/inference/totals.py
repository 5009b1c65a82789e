"""What a breeder asks of one photo's detections. A figure that needs an unknown role is left out."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage
from soyops.core.measures import Floats, covered_share
from soyops.core.roles import Roles

_MAX_EXACT_BOXES = 1000


class Outside(NamedTuple):
    """The shares of a picture that are transparent or hold no data: in all, and under weed boxes."""

    share: float = 0
    under_weeds: float = 0

    @classmethod
    def of(cls, image: DecodedImage, boxes: Boxes, classes: tuple[str, ...], roles: Roles) -> "Outside":
        if (valid := image.valid) is None:
            return cls()
        covered, weeds, size_wh = np.zeros_like(valid), _weeds_among(boxes, classes, roles), image.size_wh
        corners = weeds.scaled(valid.shape[1] / size_wh[0], valid.shape[0] / size_wh[1]).xyxy.round().astype(int)
        for left, top, right, bottom in corners.tolist():
            covered[top:bottom, left:right] = True
        return cls(float(1 - valid.mean()), float((covered & ~valid).mean()))


def _weeds_among(boxes: Boxes, classes: tuple[str, ...], roles: Roles) -> Boxes:
    return boxes[np.isin(boxes.class_ids, [classes.index(name) for name in roles.weeds(classes) or ()])]


def photo_totals(
    boxes: Boxes,
    classes: tuple[str, ...],
    size_wh: tuple[int, int],
    roles: Roles,
    ground_width: float | None,
    outside: Outside = Outside(),  # noqa: B008  (immutable)
    outlined: Collection[str] | None = None,
    to_mm: Floats | None = None,
) -> dict[str, Any]:
    """A `ground_width` of NaN was asked for and is not known, so the figures that need it are None.

    Where only the `outlined` classes have outlines, a cover that would miss the others is left out. With the markers'
    homography `to_mm`, outline cover is of the ground, since a tilted camera sees its far side smaller.
    """
    counts = dict(zip(classes, boxes.counts(len(classes)).tolist(), strict=True))
    (width, height), inside = size_wh, 1 - outside.share
    shares, covering = {}, {"outline_cover": (boxes, list(classes))}
    if (weed_classes := roles.weeds(classes)) is not None:
        weeds = _weeds_among(boxes, classes, roles)
        covering["weed_outline_cover"] = weeds, weed_classes
        shares["weed_cover"] = _covered_area(weeds.xyxy) / (width * height) - outside.under_weeds
    shares |= {
        name: covered_share(some.outlines, size_wh, to_mm)
        for name, (some, names) in covering.items()
        if some.outlines is not None and (outlined is None or set(names) <= set(outlined))
    }
    covers = {name: round(min(1.0, max(0.0, share) / inside), 6) if inside else 0.0 for name, share in shares.items()}
    return count_totals(counts, roles, covers, ground_width**2 * height / width * inside if ground_width else None)


def count_totals(
    counts: Mapping[str, int], roles: Roles, covers: Mapping[str, float], square_metres: float | None
) -> dict[str, Any]:
    """For a photo or a plot, from its count of each class and the shares of it that are covered."""
    total = sum(counts.values())
    totals: dict[str, Any] = {}
    if not roles.without_seeds(counts):
        seeds = sum(roles.seeds[name] * count for name, count in counts.items())
        totals |= {"pods": total, "seeds": seeds, "seeds_per_pod": round(seeds / total, 4) if total else None}
    if (weed_classes := roles.weeds(counts)) is not None:
        weeds = sum(counts[name] for name in weed_classes)
        totals |= {"stand_count": total - weeds, "weeds": weeds}
    totals |= covers
    if (area := square_metres) is not None:
        totals["square_metres"] = significant(area)
        for name in ("outline", "weed_outline"):
            if f"{name}_cover" in covers:
                totals[f"{name}_square_metres"] = significant(covers[f"{name}_cover"] * area)

        def density(count: int) -> float | None:
            return significant(count / area) if area else 0.0

        for key in ("stand_count", "weeds"):
            if key in totals:
                totals[f"{key}_per_square_metre"] = density(totals[key])
        totals["per_square_metre"] = {name: density(count) for name, count in counts.items()}
    return totals


def totals_resting_on(waived: Collection[str], classes: tuple[str, ...], roles: Roles) -> set[str]:
    """The keys of the totals that count one of these classes."""
    weeds, keys = set(roles.weeds(classes) or ()), set()
    if waived:
        keys |= {"pods", "seeds", "seeds_per_pod", "cover", "outline_cover", "outline_square_metres", "measured"}
        keys |= {
            f"mean_{size}" for unit in ("mm", "px") for size in (f"length_{unit}", f"width_{unit}", f"area_{unit}2")
        }
    if weeds.intersection(waived):
        keys |= {"weeds", "weed_cover", "weeds_per_square_metre", "weed_outline_cover", "weed_outline_square_metres"}
    if set(waived) - weeds:
        keys |= {"stand_count", "stand_count_per_square_metre", "crop_cover"}
    return keys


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


def significant(value: float) -> float | None:
    """JSON has no NaN."""
    return float(f"{value:.6g}") if math.isfinite(value) else None
