"""Detecting in overlapping tiles, so that an object on a seam is counted once."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels
from soyops.core.outlines import Outlines, Points, trace
from soyops.core.schema import Frozen

_SLACK = 8  # pixels by which two tiles may disagree about where a box lies
_MIN_AGREEMENT = 0.5
Rectangles = NDArray[np.float64]


class Tiling(Frozen):
    """In pixels of the scaled photo."""

    size: int
    overlap: int


class Tile(NamedTuple):
    """Rectangles as left, top, right and bottom. Every place is owned by the tile in which it is furthest inside."""

    frame: tuple[int, int, int, int]
    owned: tuple[float, float, float, float]


class _Span(NamedTuple):
    start: int
    end: int
    owned_from: float
    owned_to: float


class Seams:
    """Gathers the tiles' boxes, so that each object is left once. Suppression must then remove the rare tie."""

    def __init__(self, size_wh: tuple[int, int], across_classes: bool) -> None:
        self._size_wh, self._across_classes = size_wh, across_classes
        self._parts, self._frames = [Boxes()], [np.empty((0, 4))]

    def add(self, tile: Tile, found: Boxes) -> None:
        """`found` is in pixels of the whole picture. A box counts in the tile that owns its centre."""
        centres, owned = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2, np.array(tile.owned)
        self._parts.append(found[((centres >= owned[:2] - _SLACK) & (centres <= owned[2:] + _SLACK)).all(axis=1)])
        self._frames.append(np.tile(tile.frame, (len(self._parts[-1]), 1)))

    def take(self, above: float = math.inf) -> Boxes:
        """The objects that end above that line. The others wait for the tiles that begin there."""
        boxes, frames = _join_pieces(
            Boxes.join(self._parts), np.vstack(self._frames), self._size_wh, self._across_classes
        )
        ended = boxes.xyxy[:, 3] < above
        self._parts, self._frames = [boxes[~ended]], [frames[~ended]]
        return boxes[ended]

    @property
    def top(self) -> float:
        """Of the objects that have not been taken."""
        return min(part.xyxy[:, 1].min(initial=math.inf) for part in self._parts)


def detect_in_tiles(
    pixels: Pixels, tiling: Tiling, stride: int, across_classes: bool, find: Callable[[Pixels], Boxes]
) -> Boxes:
    height, width = pixels.shape[:2]
    seams = Seams((width, height), across_classes)
    for tile in itertools.chain.from_iterable(rows_of_tiles((width, height), tiling, stride)):
        left, top, right, bottom = tile.frame
        seams.add(tile, find(np.ascontiguousarray(pixels[top:bottom, left:right])).shifted(left, top))
    return seams.take()


def rows_of_tiles(size_wh: tuple[int, int], tiling: Tiling, stride: int) -> list[list[Tile]]:
    """Each side of the picture is a multiple of the stride."""
    columns, rows = (_spans(length, tiling, stride) for length in size_wh)
    return [
        [Tile((x.start, y.start, x.end, y.end), (x.owned_from, y.owned_from, x.owned_to, y.owned_to)) for x in columns]
        for y in rows
    ]


def _spans(length: int, tiling: Tiling, stride: int) -> list[_Span]:
    """Equal, evenly spread, and no larger than they need to be."""
    count = max(1, math.ceil((length - tiling.overlap) / (tiling.size - tiling.overlap)))
    size = stride * math.ceil((length + (count - 1) * tiling.overlap) / count / stride)
    starts = (np.linspace(0, length - size, count) / stride).round().astype(int) * stride
    seams = [0, *((starts[:-1] + size + starts[1:]) / 2).tolist(), length]
    return [_Span(start, start + size, *seams[place : place + 2]) for place, start in enumerate(starts.tolist())]


def _join_pieces(
    boxes: Boxes, frames: Rectangles, size_wh: tuple[int, int], across_classes: bool
) -> tuple[Boxes, Rectangles]:
    """An object wider than the overlap is cut by a tile's edge. Its pieces agree where their tiles overlap."""
    xyxy, kept = boxes.xyxy.copy(), np.ones(len(boxes), bool)
    pieces: dict[int, list[int]] = {}  # of each object that no tile shows whole

    def is_cut(rows: int | slice) -> NDArray[np.bool_]:
        inner_edges = frames[rows] != (0, 0, *size_wh)
        return (inner_edges & (np.abs(xyxy[rows] - frames[rows]) < _SLACK)).any(axis=-1)

    for piece in sorted(np.flatnonzero(is_cut(slice(None))).tolist(), key=lambda row: -boxes.scores[row]):
        while kept[piece] and is_cut(piece):
            rivals = kept & (frames != frames[piece]).any(axis=1)
            rivals &= across_classes | (boxes.class_ids == boxes.class_ids[piece])
            ours, theirs = _shared(xyxy[piece], frames), _shared(xyxy, frames[piece])
            common = _area(_shared(ours, theirs))
            agreement = rivals * common / np.maximum(_area(ours) + _area(theirs) - common, 1e-9)
            if agreement.max() < _MIN_AGREEMENT:
                break
            # A view of the whole object tells its class best.
            other, piece = sorted(
                (piece, int(agreement.argmax())), key=lambda row: boxes.scores[row] / (1 + is_cut(row))
            )
            kept[other] = False
            if is_cut(piece):
                xyxy[piece], frames[piece] = _around(xyxy[[piece, other]]), _around(frames[[piece, other]])
                pieces[piece] = pieces.get(piece, [piece]) + pieces.pop(other, [other])
    joined = boxes.moved_to(xyxy)
    if pieces and boxes.outlines is not None:
        rings = boxes.outlines.rings()
        for row, members in pieces.items():
            rings[row] = _united(boxes.outlines[np.array(members)], xyxy[row])
        joined = joined.replace(outlines=Outlines.of(rings))
    return joined[kept], frames[kept]


def _united(outlines: Outlines, box: Rectangles) -> list[Points]:
    """Through a mask, since rings that overlap would make a hole."""
    corner, far = np.floor(box[:2]), np.ceil(box[2:])
    width, height = (far - corner).astype(int).tolist()
    return [ring + corner for ring in trace(outlines.masks([*corner, *far], (width, height)).any(axis=0))]


def _shared(first: Rectangles, second: Rectangles) -> Rectangles:
    return np.hstack([np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])])


def _area(rectangles: Rectangles) -> NDArray[np.float64]:
    return (rectangles[:, 2:] - rectangles[:, :2]).clip(0).prod(axis=1)


def _around(rectangles: Rectangles) -> Rectangles:
    return np.hstack([rectangles[:, :2].min(axis=0), rectangles[:, 2:].max(axis=0)])
