"""Outlines as the pixels that COCO's tools fill them with, held as runs down the photo's columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from soyops.core.outlines import Outlines, Points, ranges

Integers = NDArray[np.int64]
_FINE = 5  # COCO walks along each edge on a grid that is this many times finer
_COLUMN, _OBJECT = 1 << 20, 1 << 40  # a pixel's place is its row, its column and its object in one number


@dataclass(frozen=True)
class Runs:
    starts: Integers  # in rising order
    ends: Integers
    count: int  # of objects

    @classmethod
    def of(cls, outlines: Outlines) -> Self:
        start = (outlines.points.clip(-_COLUMN, _COLUMN - 1) * _FINE + 0.5).astype(np.int64)
        end = start[outlines.following]
        # An edge crosses a column where it steps from the third fine column of it to the fourth.
        first, last = (np.sort([start[:, 0], end[:, 0]], axis=0) + 2).clip(0) // _FINE
        edges, columns = np.repeat(np.arange(len(start)), last - first), ranges(first, last - first)
        fine_rows = _fine_rows(start[edges], end[edges], _FINE * columns + 2)
        rows = ((fine_rows + 2) // _FINE).clip(0)
        places = np.sort(outlines.owners[edges] * _OBJECT + columns * _COLUMN + rows)
        return cls(places[0::2], places[1::2], len(outlines))

    @cached_property
    def areas(self) -> Integers:
        return np.diff(self._before(np.arange(self.count + 1) * _OBJECT))

    def encoded(self, size_wh: tuple[int, int]) -> list[dict[str, Any]]:
        """Each object as COCO's compressed run-length encoding."""
        width, height = size_wh
        places = np.column_stack([self.starts, self.ends])
        flat = (places % _OBJECT // _COLUMN * height + (places % _COLUMN).clip(0, height)).clip(0, width * height)
        masks = []
        for own in np.split(flat, np.searchsorted(self.starts, np.arange(1, self.count + 1) * _OBJECT))[:-1]:
            edges, repeats = np.unique(own, return_counts=True)
            edges = edges[(repeats % 2 == 1) & (edges < width * height)]
            masks.append({"size": [height, width], "counts": _letters(np.diff([0, *edges, width * height]).tolist())})
        return masks

    def shared(self, rows: Integers, other: "Runs", their_rows: Integers) -> Integers:
        """For each pair of objects, the pixels that both have."""
        first = np.searchsorted(self.starts, rows * _OBJECT)
        counts = np.searchsorted(self.starts, (rows + 1) * _OBJECT) - first
        runs, pairs = ranges(first, counts), np.repeat(np.arange(len(rows)), counts)
        shift = (their_rows - rows)[pairs] * _OBJECT
        inside = other._before(self.ends[runs] + shift) - other._before(self.starts[runs] + shift)
        return np.bincount(pairs, inside, len(rows)).astype(np.int64)

    def holds(self, rows: Integers, points: Points) -> NDArray[np.bool_]:
        """For each of these objects, whether it has the pixel of its point."""
        x, y = np.moveaxis(points.clip(0, _COLUMN - 2).astype(np.int64), -1, 0)
        places = rows * _OBJECT + x * _COLUMN + y
        return self._before(places + 1) > self._before(places)

    def covered(self, groups: Integers, group_count: int) -> Integers:
        """The pixels under each group of objects, where overlaps count once. An object of group -1 is in none."""
        owners = self.starts // _OBJECT
        kept, shift = groups[owners] >= 0, (groups[owners] - owners) * _OBJECT
        starts, ends = np.sort((self.starts + shift)[kept]), np.sort((self.ends + shift)[kept])
        new = ends - np.maximum(starts, np.append(0, ends)[:-1])
        return np.bincount(starts // _OBJECT, new, group_count).astype(np.int64)

    @cached_property
    def _totals(self) -> Integers:
        return np.append(0, (self.ends - self.starts).cumsum())

    def _before(self, places: Integers) -> Integers:
        """How many of its pixels come before each place."""
        begun = np.searchsorted(self.starts, places)
        return self._totals[begun] - (np.append(0, self.ends)[begun] - places).clip(0)


def _letters(runs: list[int]) -> str:
    """Each holds five bits of a signed number. From the fourth run on, that is a change from two runs before."""
    letters = []
    for place, run in enumerate(runs):
        value, goes_on = run - (runs[place - 2] if place > 2 else 0), True
        while goes_on:
            value, bits = divmod(value, 32)
            goes_on = value != -(bits >> 4)
            letters.append(chr(ord("0") + bits + 32 * goes_on))
    return "".join(letters)


def _fine_rows(start: Integers, end: Integers, fine_columns: Integers) -> Integers:
    """Where each edge steps from its fine column to the next: the upper of the two fine rows."""
    is_steep = np.abs(end - start)[:, 1] > np.abs(end - start)[:, 0]
    is_backward = np.where(is_steep, start[:, 1] > end[:, 1], start[:, 0] > end[:, 0])[:, None]
    (x, y), (run, rise) = np.where(is_backward, end, start).T, np.where(is_backward, start - end, end - start).T

    slope, step = rise / run, fine_columns - x
    shallow = np.minimum(y + slope * step + 0.5, y + slope * (step + 1) + 0.5).astype(np.int64)

    lean = run / np.where(is_steep, rise, 1)
    nearest = np.round((step + 0.5) / lean).astype(np.int64)
    is_across = ((x + lean * nearest + 0.5).astype(np.int64) > fine_columns) == (run > 0)
    return np.where(is_steep, y + nearest - is_across, shallow)
