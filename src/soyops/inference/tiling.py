"""Detecting in overlapping tiles, so that an object on a seam is counted once."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels
from soyops.core.schema import Frozen

_SLACK = 8  # pixels by which two tiles may disagree about where a box lies
_MIN_AGREEMENT = 0.5
Rectangles = NDArray[np.float64]


class Tiling(Frozen):
    """In pixels of the scaled photo."""

    size: int
    overlap: int


class _Span(NamedTuple):
    start: int
    end: int
    owned_from: float
    owned_to: float


def detect_in_tiles(
    pixels: Pixels, tiling: Tiling, stride: int, across_classes: bool, find: Callable[[Pixels], Boxes]
) -> Boxes:
    """A box counts in the tile in which its centre is furthest from the edge. Suppression removes the rare tie."""
    height, width = pixels.shape[:2]
    parts, frames = [], []
    for down, across in itertools.product(_spans(height, tiling, stride), _spans(width, tiling, stride)):
        found = find(np.ascontiguousarray(pixels[down.start : down.end, across.start : across.end]))
        found = found.moved_to(found.xyxy + np.array([across.start, down.start] * 2))
        centres = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2
        owned = (centres >= (across.owned_from, down.owned_from)) & (centres <= (across.owned_to, down.owned_to))
        parts.append(found[owned[:, 0] & owned[:, 1]])
        frames += [[across.start, down.start, across.end, down.end]] * len(parts[-1])
    return _join_pieces(Boxes.join(parts), np.reshape(frames, (-1, 4)).astype(float), (width, height), across_classes)


def _spans(length: int, tiling: Tiling, stride: int) -> list[_Span]:
    """Equal, evenly spread, and no larger than they need to be. `length` is a multiple of the stride."""
    count = max(1, math.ceil((length - tiling.overlap) / (tiling.size - tiling.overlap)))
    size = stride * math.ceil((length + (count - 1) * tiling.overlap) / count / stride)
    starts = (np.linspace(0, length - size, count) / stride).round().astype(int) * stride
    seams = [-math.inf, *((starts[:-1] + size + starts[1:]) / 2), math.inf]
    return [
        _Span(start, start + size, seams[place] - _SLACK, seams[place + 1] + _SLACK)
        for place, start in enumerate(starts.tolist())
    ]


def _join_pieces(boxes: Boxes, frames: Rectangles, size_wh: tuple[int, int], across_classes: bool) -> Boxes:
    """An object wider than the overlap is cut by a tile's edge. Its pieces agree where their tiles overlap."""
    xyxy, kept = boxes.xyxy.copy(), np.ones(len(boxes), bool)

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
    return boxes.moved_to(xyxy)[kept]


def _shared(first: Rectangles, second: Rectangles) -> Rectangles:
    return np.hstack([np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])])


def _area(rectangles: Rectangles) -> NDArray[np.float64]:
    return (rectangles[:, 2:] - rectangles[:, :2]).clip(0).prod(axis=1)


def _around(rectangles: Rectangles) -> Rectangles:
    return np.hstack([rectangles[:, :2].min(axis=0), rectangles[:, 2:].max(axis=0)])
