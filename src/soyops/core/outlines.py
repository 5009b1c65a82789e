"""Objects' outlines, and the way between them and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]  # a row of x and y for each
Rings = Sequence[Points]  # of one object
Mask = NDArray[np.bool_]
_COMPARED_CELLS, _MOST_DIFFERENT = 64, 0.002


class Outlines:
    """For each object, closed rings in the pixels of its box. An object with only a box has no ring.

    A place belongs to the object if it lies inside an odd number of its rings, so a ring inside another is a hole.
    All points lie in one array, so that moving every outline is one operation.
    """

    __slots__ = ("points", "ring_counts", "ring_sizes")

    def __init__(self, points: ArrayLike, ring_sizes: ArrayLike, ring_counts: ArrayLike) -> None:
        self.points: Points = np.asarray(points, np.float64).reshape(-1, 2)
        self.ring_sizes: NDArray[np.int64] = np.asarray(ring_sizes, np.int64)  # points in each ring
        self.ring_counts: NDArray[np.int64] = np.asarray(ring_counts, np.int64)  # rings of each object

    @classmethod
    def of(cls, objects: Sequence[Sequence[ArrayLike]]) -> "Outlines":
        rings = [np.asarray(ring, np.float64).reshape(-1, 2) for one in objects for ring in one]
        return cls(np.concatenate(rings) if rings else (), list(map(len, rings)), list(map(len, objects)))

    @classmethod
    def absent(cls, count: int) -> "Outlines":
        return cls((), (), np.zeros(count))

    @classmethod
    def join(cls, parts: Sequence["Outlines"]) -> "Outlines":
        return cls(**{field: np.concatenate([getattr(part, field) for part in parts]) for field in cls.__slots__})

    def __len__(self) -> int:
        return len(self.ring_counts)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Outlines":
        rings = _members(self.ring_counts, rows)
        return Outlines(self.points[_members(self.ring_sizes, rings)], self.ring_sizes[rings], self.ring_counts[rows])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outlines) and all(
            np.array_equal(getattr(self, field), getattr(other, field)) for field in self.__slots__
        )

    def __repr__(self) -> str:
        return f"Outlines.of({[[ring.tolist() for ring in rings] for rings in self.rings()]})"

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.ring_counts > 0

    @property
    def owners(self) -> NDArray[np.int64]:
        """The object of each point."""
        return np.repeat(np.repeat(np.arange(len(self)), self.ring_counts), self.ring_sizes)

    @property
    def following(self) -> NDArray[np.int64]:
        """For each point, the next one on its ring."""
        following, ends = np.arange(1, len(self.points) + 1), self.ring_sizes.cumsum()
        following[ends - 1] = ends - self.ring_sizes
        return following

    def rings(self) -> list[list[Points]]:
        rings = iter(np.split(self.points, self.ring_sizes.cumsum()))
        return [[next(rings) for _ in range(count)] for count in self.ring_counts.tolist()]

    def extents(self) -> NDArray[np.float64]:
        """The upright box around each. It is all 0 where there is no ring."""
        boxes, firsts = np.zeros((len(self), 4)), np.flatnonzero(np.diff(self.owners, prepend=-1))
        boxes[self.present] = np.hstack([end.reduceat(self.points, firsts) for end in (np.minimum, np.maximum)])
        return boxes

    def as_lists(self, decimals: int) -> list[list[list[list[float]]]]:
        """For JSON: each object's rings, each a list of `[x, y]`."""
        rounded = self.moved_to(self.points.round(decimals) + 0.0)  # adding zero turns -0.0 into 0.0
        return [[ring.tolist() for ring in rings] for rings in rounded.rings()]

    def moved_to(self, points: ArrayLike) -> "Outlines":
        return Outlines(points, self.ring_sizes, self.ring_counts)

    def masks(self, frames: ArrayLike, size_wh: tuple[int, int]) -> Mask:
        """Objects × height × width: which cells' centres are inside, on a grid over each object's frame (xyxy)."""
        width, height = size_wh
        owners = self.owners
        frame = np.broadcast_to(np.asarray(frames, np.float64), (len(self), 4))[owners]
        start = (self.points - frame[:, :2]) * (size_wh / (frame[:, 2:] - frame[:, :2])) - 0.5
        end = start[self.following]

        # Inside and outside swap wherever an edge crosses a row of centres.
        first, last = np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)).clip(0, height).astype(np.int64)
        edges, rows = np.repeat(np.arange(len(start)), last - first), ranges(first, last - first)
        (x, y), (run, rise) = start[edges].T, (end - start)[edges].T
        columns = np.ceil(x + (rows - y) * run / rise).clip(0, width).astype(np.int64)
        swaps = np.zeros((len(self), height, width + 1), bool)
        np.logical_xor.at(swaps, (owners[edges], rows, columns), True)
        return np.logical_xor.accumulate(swaps[..., :width], axis=2)


def trace(mask: Mask) -> list[Points]:
    """Rings along the edges of the mask's pixels, which give that mask back exactly."""
    import cv2  # not at the top, since every command reads boxes

    # OpenCV walks through pixels' centres. At twice the size, each centre rounds to its own corner.
    doubled = mask.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 for contour in contours]
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(np.float64) for ring in rings]


def extent(rings: Rings) -> NDArray[np.float64]:
    """The upright box around them."""
    points = np.concatenate(rings)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def same_outline(first: Rings, second: Rings) -> bool:
    """Whether they enclose the same places, within the rounding of a file format."""
    if not first or not second or Outlines.of([first]) == Outlines.of([second]):
        return bool(first) == bool(second)
    frame = extent([*first, *second]) + np.array([-0.31, -0.43, 0.37, 0.29])  # so that no cell's centre is on an edge
    ours, theirs = Outlines.of([first, second]).masks(frame, (_COMPARED_CELLS, _COMPARED_CELLS))
    return bool((ours != theirs).mean() <= _MOST_DIFFERENT)


def cut_to(rings: Rings, size_wh: tuple[int, int]) -> Rings:
    """What lies within the photo, by Sutherland and Hodgman's method."""
    kept = []
    for ring in rings:
        inside = ring
        if (ring < 0).any() or (ring > size_wh).any():
            for axis, side in enumerate(size_wh):
                inside = _cut(inside, inside[:, axis])
                inside = _cut(inside, side - inside[:, axis])
        if len(inside) > 2 and np.ptp(inside, axis=0).all():
            kept.append(inside.clip(0, size_wh))
    return kept


def _cut(ring: Points, depths: NDArray[np.float64]) -> Points:
    """Along a line. `depths` is how far each point lies on the side that stays."""
    following = np.roll(depths, -1)
    crosses = np.sign(depths) * np.sign(following) < 0
    shares = np.divide(depths, depths - following, where=crosses, out=np.zeros(len(ring)))
    crossings = ring + (np.roll(ring, -1, axis=0) - ring) * shares[:, None]
    return np.stack([ring, crossings], axis=1)[np.column_stack([depths >= 0, crosses])]


def _members(counts: NDArray[np.int64], rows: NDArray[Any] | slice) -> NDArray[np.int64]:
    """Of items that lie in runs of these lengths, the places of those in the chosen runs."""
    return ranges((counts.cumsum() - counts)[rows], counts[rows])


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """One after another, each of its length from its start."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
