"""Between our rings, where one inside another is a hole, and the polygons of other formats."""

from collections.abc import Sequence

import numpy as np

from soyops.core.outlines import Mask, Outlines, Points, Rings, extent, trace

_COARSE_CELLS, _FINE_CELLS = 256, 1024
_SLACK = 0.002  # of a rectangle's side


def united(parts: Sequence[Rings]) -> Rings:
    """One object's parts. Where they overlap, only their common edge is kept, since the overlap would be a hole."""
    rings = [ring for part in parts for ring in part]
    if not _overlap(parts := [part for part in parts if part]):
        return rings
    import cv2  # not at the top, since most commands load the readers of labels

    frame = extent(rings)
    union = np.zeros((_FINE_CELLS, _FINE_CELLS), bool)
    for part in parts:
        union |= _filled(part, frame, _FINE_CELLS)
    smooth = (cv2.approxPolyDP(ring.astype(np.int32), 1, closed=True)[:, 0] for ring in trace(union))
    return [frame[:2] + ring * (frame[2:] - frame[:2]) / _FINE_CELLS for ring in smooth if len(ring) > 2]


def as_polygons(rings: Rings) -> Rings:
    """For a format that fills each polygon of an object."""
    return [bridged(rings)] if _overlap([[ring] for ring in rings]) else rings


def bridged(rings: Rings) -> Points:
    """For a format with one polygon per object. It walks out to each further ring, and back along the same line."""
    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        here = int(np.square(joined - ring.mean(axis=0)).sum(axis=1).argmin())
        there = int(np.square(ring - joined[here]).sum(axis=1).argmin())
        joined = np.concatenate([joined[: here + 1], ring[there:], ring[: there + 1], joined[here:]])
    return joined


def unbridged(points: Points) -> Rings:
    """The rings of a polygon: it is cut wherever it comes back to a point."""
    listed = list(map(complex, *points.T.tolist(), strict=True))
    if len(set(listed)) == len(listed):
        return [points] if len(points) > 2 else []
    rings: list[list[int]] = []
    path: dict[complex, int] = {}
    for place, point in enumerate(listed):
        if point in path:
            ring = [path[point]]
            while next(reversed(path)) != point:
                ring.append(path.popitem()[1])
            rings.append(sorted(ring))
        else:
            path[point] = place
    return [points[ring] for ring in (list(path.values()), *rings) if len(ring) > 2]


def is_upright_rectangle(rings: Rings) -> bool:
    """Tools write a plain box that way, and it says nothing of the object's shape."""
    if len(rings) != 1 or len(ring := rings[0]) != 4:
        return False
    sides = np.abs(ring - np.roll(ring, 1, axis=0))
    return bool((sides <= _SLACK * sides.max(axis=0)).any(axis=1).all())


def _overlap(parts: Sequence[Rings]) -> bool:
    if len(parts) < 2:
        return False
    frame = extent([ring for part in parts for ring in part])
    taken = np.zeros((_COARSE_CELLS, _COARSE_CELLS), bool)
    for part in parts if (frame[2:] > frame[:2]).all() else ():
        if (taken & (mask := _filled(part, frame, _COARSE_CELLS))).any():
            return True
        taken |= mask
    return False


def _filled(rings: Rings, frame: Points, cells: int) -> Mask:
    mask: Mask = Outlines.of([rings]).masks(frame, (cells, cells))[0]
    return mask
