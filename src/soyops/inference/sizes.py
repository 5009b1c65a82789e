"""The sizes of a photo's objects, and which of them can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.measures import Floats, Measures, borders, measure
from soyops.core.outlines import ranges
from soyops.core.runs import Runs
from soyops.inference.totals import significant

Flags = NDArray[np.bool_]
_EDGE_PIXELS, _EDGE_SHARE = 1.5, 0.03  # a box is cut if it is this near the edge, in pixels or as a share of its size
_PROBES = 32
_GAP = 0.08  # of an object's width: a model leaves about this much between outlines that touch
_MAX_CONTACT = 0.15  # of an object's border


@dataclass(frozen=True)
class Sizes:
    """One of each per object. A size is NaN where it is unknown."""

    unit: str  # mm or px
    length: Floats
    width: Floats
    area: Floats
    cut_by_edge: Flags
    hidden: Flags

    @classmethod
    def of(cls, boxes: Boxes, size_wh: tuple[int, int], to_mm: float | Floats | None) -> Self:
        """`to_mm` is a factor or a homography. Without it, sizes are in pixels."""
        in_pixels = measure(boxes)
        found, scale = (measure(boxes, to_mm), 1.0) if isinstance(to_mm, np.ndarray) else (in_pixels, to_mm or 1.0)
        margin = np.maximum(_EDGE_PIXELS, _EDGE_SHARE * boxes.sizes_wh)
        is_cut = ((boxes.xyxy[:, :2] < margin) | (boxes.xyxy[:, 2:] > size_wh - margin)).any(axis=1)
        sizes = found.length * scale, found.width * scale, found.area * scale**2
        return cls("px" if to_mm is None else "mm", *sizes, is_cut, _may_be_hidden(boxes, in_pixels))

    @classmethod
    def join(cls, parts: Sequence["Sizes"]) -> Self:
        """They have the same unit."""
        columns = zip(*(part.columns.values() for part in parts), strict=True)
        arrays: list[NDArray[Any]] = [np.concatenate(column) for column in columns]
        return cls(parts[0].unit, *arrays)

    def __getitem__(self, rows: NDArray[Any]) -> "Sizes":
        return Sizes(self.unit, *(column[rows] for column in self.columns.values()))

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The unit is in each name, so that no table mixes two."""
        return {**self._sizes, "cut_by_edge": self.cut_by_edge, "hidden": self.hidden}

    @property
    def is_measured(self) -> Flags:
        """Those that are seen whole. Only they count towards the means."""
        return ~(self.cut_by_edge | self.hidden | np.isnan(self.length))

    @property
    def means(self) -> dict[str, Any]:
        whole = self.is_measured
        means = {
            name: significant(values[whole].mean()) if whole.any() else None for name, values in self._sizes.items()
        }
        return {"measured": int(whole.sum())} | {f"mean_{name}": mean for name, mean in means.items()}

    def rows(self) -> list[dict[str, Any]]:
        columns = self.columns
        return [dict(zip(columns, row, strict=True)) for row in zip(*map(json_values, columns.values()), strict=True)]

    @property
    def _sizes(self) -> dict[str, Floats]:
        return {f"length_{self.unit}": self.length, f"width_{self.unit}": self.width, f"area_{self.unit}2": self.area}


def json_values(column: NDArray[Any]) -> list[Any]:
    return list(map(significant, column.tolist())) if column.dtype.kind == "f" else list(column.tolist())


def _may_be_hidden(boxes: Boxes, found: Measures) -> Flags:
    """Another outline lies across one of its ends, or along much of its border.

    Outlines do not say which of two objects is on top, so both may be flagged.
    """
    hidden, rows = np.zeros(len(boxes), bool), np.flatnonzero(boxes.all_outlines.present)
    outlines, width = boxes.all_outlines[rows], found.width[rows, None]
    gap = np.maximum(1, _GAP * width)
    border = borders(outlines, _PROBES)
    along = np.roll(border, -1, axis=1) - np.roll(border, 1, axis=1)
    turning = np.sign((border.conj() * along).imag.sum(axis=1, keepdims=True))
    around = border + gap * np.exp(1j * np.angle(along * turning * -1j))
    beyond_ends = found.ends[rows, :, None] + found.outward[rows, :, None] * (gap + width * (-0.25j, 0.25j))[:, None]
    places = np.hstack([beyond_ends.reshape(-1, 4), around])
    probes = np.stack([places.real, places.imag], axis=2)

    own, other = _neighbours(np.hstack([probes.min(axis=1), probes.max(axis=1)]))
    touched = np.zeros(places.shape, bool)
    np.logical_or.at(touched, own, Runs.of(outlines).holds(other[:, None], probes[own]))
    is_end_covered = touched[:, :4].reshape(-1, 2, 2).all(axis=2).any(axis=1)
    hidden[rows] = is_end_covered | (touched[:, 4:].mean(axis=1) > _MAX_CONTACT)
    return hidden


def _neighbours(xyxy: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The pairs of boxes that overlap, both ways round. A mosaic has too many boxes to try every pair."""
    order, places = np.argsort(xyxy[:, 0]), np.arange(len(xyxy))
    counts = (np.searchsorted(xyxy[order, 0], xyxy[order, 2]) - places - 1).clip(0)
    first, second = order[np.repeat(places, counts)], order[ranges(places + 1, counts)]
    overlap = (xyxy[first, 1] < xyxy[second, 3]) & (xyxy[second, 1] < xyxy[first, 3])
    return np.r_[first[overlap], second[overlap]], np.r_[second[overlap], first[overlap]]
