"""Counts, cover and the ground that was seen, for polygons on a mosaic: its plots, a grid's cells, or all of it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.geo.ground import Shapes
from soyops.inference.checks import WarningKind
from soyops.inference.windows import Patch

Rows = NDArray[np.int64]
_SLIP = 0.1  # plots that share less than this of the smaller one were meant to be neighbours


class Tally:
    """Areas are in the mosaic's pixels."""

    def __init__(self, regions: Shapes, class_count: int) -> None:
        self.regions, self._tree = regions, shapely.STRtree(regions)
        self.counts = np.zeros((len(regions), class_count), np.int64)
        self.seen = np.zeros(len(regions))
        self.doubted: dict[WarningKind, NDArray[np.float64]] = defaultdict(self._zeros)  # by the kind of warning
        self.covered: dict[str, NDArray[np.float64]] = defaultdict(self._zeros)  # by the name of the cover

    def _zeros(self) -> NDArray[np.float64]:
        return np.zeros(len(self.regions))

    def add_ground(self, patch: Patch) -> None:
        rows = self._tree.query(patch.shape)
        areas = _shared_areas(np.full(len(rows), patch.shape), self.regions[rows])
        for total in (self.seen, *(self.doubted[kind] for kind in patch.warnings)):
            total[rows] += areas

    def add_objects(self, boxes: Boxes, covers: Mapping[str, Shapes]) -> None:
        """`covers` are shapes that overlap neither each other nor earlier ones."""
        objects, rows = self.homes(boxes)
        np.add.at(self.counts, (rows, boxes.class_ids[objects]), 1)
        for name, shapes in covers.items():
            parts, rows = self._tree.query(shapes)
            np.add.at(self.covered[name], rows, _shared_areas(self.regions[rows], shapes[parts]))

    def homes(self, boxes: Boxes) -> tuple[Rows, Rows]:
        """Pairs of an object and the region that holds its centre. Where neighbours both do, the first has it."""
        objects, rows = self._tree.query(shapely.points((boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2), "intersects")
        order = np.lexsort((rows, objects))
        objects, rows, kept = objects[order], rows[order], np.ones(len(order), bool)
        for pair in np.flatnonzero(objects[1:] == objects[:-1]) + 1:
            earlier = rows[np.searchsorted(objects, objects[pair]) : pair]
            kept[pair] = _overlap(self.regions[earlier], self.regions[rows[pair]]).all()
        return objects[kept], rows[kept]

    @cached_property
    def overlapping(self) -> NDArray[np.bool_]:
        """Which regions share much ground with another, such as a quadrat in a plot. Each counts what is in it."""
        first, second = self._tree.query(self.regions, "intersects")
        is_much = (first != second) & _overlap(self.regions[first], self.regions[second])
        return np.bincount(first[is_much], minlength=len(self.regions)) > 0


def _overlap(first: Shapes, second: Shapes) -> NDArray[np.bool_]:
    shared = shapely.area(shapely.intersection(first, second))
    return shared > _SLIP * np.minimum(shapely.area(first), shapely.area(second))


def _shared_areas(large: Shapes, small: Shapes) -> NDArray[np.float64]:
    """Of each pair. Most small ones lie wholly inside, which is quick to tell."""
    shapely.prepare(large)
    areas, is_cut = shapely.area(small), ~shapely.contains(large, small)
    areas[is_cut] = shapely.area(shapely.intersection(large[is_cut], small[is_cut]))
    shapely.destroy_prepared(large)
    return areas


class Cover:
    """The ground under the objects of some classes, where overlaps count once."""

    def __init__(self, class_ids: Sequence[int]) -> None:
        self._class_ids, self._earlier = class_ids, np.empty(0, object)

    def added_by(self, boxes: Boxes, shapes: Shapes) -> Shapes:
        """What these objects cover and earlier ones did not. They come from the top of the mosaic down."""
        shapes = shapes[np.isin(boxes.class_ids, self._class_ids)]
        if not len(shapes):
            return shapes
        earlier = self._earlier[shapely.bounds(self._earlier)[:, 3] > shapely.bounds(shapes)[:, 1].min()]
        self._earlier = np.concatenate([earlier, shapes])
        added = shapes.copy()
        for row, others in _predecessors(self._earlier, len(earlier)):
            added[row] = shapely.difference(shapes[row], shapely.union_all(self._earlier[others]))
        return added


def _predecessors(shapes: Shapes, first: int) -> Iterator[tuple[int, Rows]]:
    """For each shape from `first` on that meets some before it: its place among those from `first` on, and theirs."""
    rows, others = shapely.STRtree(shapes).query(shapes[first:], "intersects")
    rows, others = rows[others < rows + first], others[others < rows + first]
    places, starts = np.unique(rows, return_index=True)
    return zip(places.tolist(), np.split(others, starts[1:]), strict=False)
