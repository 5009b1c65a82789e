"""The area, length and width of outlined objects.

Places are complex numbers here, and each step works on all objects at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines, Points
from soyops.core.runs import Runs

Floats = NDArray[np.float64]
Places = NDArray[np.complexfloating[Any, Any]]  # x + iy

_BORDER_POINTS = 128
_SECTIONS = 33  # across an object, from end to end
_CURVE_DEGREE = 4  # follows a hook or an S, but not an outline's wobble
_ELONGATED = 2  # an object that is not this many times longer than wide has no curve to follow
_SPECK = 0.1  # of the largest ring's area
_AREA_GRID = 256
_AT_ONCE = 256  # objects, which bounds the memory


class Measures(NamedTuple):
    """One of each per object, and NaN where it has no outline."""

    area: Floats
    length: Floats  # from end to end, along its middle
    width: Floats  # across that line, where it is widest
    ends: Places  # objects × 2, on the outline
    outward: Places  # the direction in which each end points


def measure(boxes: Boxes, to_plane: Floats | None = None) -> Measures:
    """In pixels, or in the unit of the plane to which a homography maps them."""
    outlines, corners = boxes.all_outlines, boxes.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    if to_plane is not None:
        outlines, corners = outlines.moved_to(projected(outlines.points, to_plane)), projected(corners, to_plane)
    count, rows = len(outlines), np.flatnonzero(outlines.present)
    (length, width), (ends, outward) = np.full((2, count), np.nan), np.full((2, count, 2), np.nan, complex)
    around = borders(outlines[rows], _BORDER_POINTS)
    for start in range(0, len(rows), _AT_ONCE):
        some, border = rows[start : start + _AT_ONCE], around[start : start + _AT_ONCE]
        length[some], width[some], ends[some], outward[some] = _along_curve(border)
        is_round = length[some] <= _ELONGATED * width[some]
        round_ones = some[is_round]
        length[round_ones], width[round_ones], ends[round_ones], outward[round_ones] = _straight(border[is_round])
        tips = _tips(border, ends[some], outward[some], corners[some] @ (1, 1j))
        length[some] += tips.clip(0, width[some, None]).sum(axis=1)
    return Measures(areas(outlines), length, width, ends, outward)


def projected(points: Points, homography: Floats) -> Points:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def areas(outlines: Outlines) -> Floats:
    """Without holes."""
    found = np.full(len(outlines), np.nan)
    found[np.repeat(np.arange(len(outlines)), outlines.ring_counts)] = _ring_areas(outlines)
    # Rings may lie in each other, so an object with several is filled in, on a grid of its own.
    several = outlines[outlines.ring_counts > 1]
    low, high = np.hsplit(several.extents(), 2)
    cells = np.maximum(high - low, 1e-9) / _AREA_GRID
    filled = Runs.of(several.moved_to((several.points - low[several.owners]) / cells[several.owners]))
    found[outlines.ring_counts > 1] = filled.areas * cells.prod(axis=1)
    return found


def photo_corners(size_wh: tuple[int, int]) -> Points:
    return np.multiply([(0.0, 0.0), (1, 0), (1, 1), (0, 1)], size_wh)


def covered_share(outlines: Outlines, size_wh: tuple[int, int], to_plane: Floats | None = None) -> float:
    """The share of a photo that lies inside any outline: of its pixels or, given a homography, of its ground."""
    points, corners = outlines.points.clip(0, size_wh), photo_corners(size_wh)
    if to_plane is not None:
        points, corners = projected(points, to_plane), projected(corners, to_plane)
        origin, cell = corners.min(axis=0), np.ptp(corners, axis=0) / (2 * max(size_wh))
        points, corners = (points - origin) / cell, (corners - origin) / cell
    inside = Runs.of(outlines.moved_to(points)).covered(np.zeros(len(outlines), np.int64), 1)
    return float(inside[0] / _ring_areas(Outlines.of([[corners]]))[0])


def borders(outlines: Outlines, count: int) -> Places:
    """Objects × `count` evenly spaced places around each. Every object must have an outline."""
    if not len(outlines):
        return np.zeros((0, count), complex)
    sizes = np.split(_ring_areas(outlines), outlines.ring_counts.cumsum()[:-1])
    rings = [_outer_ring(*one) for one in zip(outlines.rings(), sizes, strict=True)]
    places = np.concatenate([part for ring in rings for part in (ring, ring[:1])]) @ (1, 1j)
    travelled = np.abs(np.diff(places, prepend=places[0])).cumsum()
    steps = np.array([len(ring) for ring in rings])
    last = (steps + 1).cumsum() - 1
    wanted = np.linspace(travelled[last - steps], travelled[last], count, endpoint=False, axis=1)
    return np.asarray(np.interp(wanted, travelled, places))


def _ring_areas(outlines: Outlines) -> Floats:
    places, ends = outlines.points @ (1, 1j), outlines.ring_sizes.cumsum()
    crossed = (places.conj() * places[outlines.following]).imag
    return np.asarray(np.abs(np.add.reduceat(crossed, ends - outlines.ring_sizes)) / 2)


def _outer_ring(rings: list[Points], sizes: Floats) -> Points:
    """Holes and specks are passed over. An object in several pieces gets the convex hull around them."""
    if len(rings) == 1:
        return rings[0]
    import cv2

    largest = rings[sizes.argmax()]
    contour = largest.astype(np.float32)
    pieces = [
        ring
        for ring, size in zip(rings, sizes, strict=True)
        if size > _SPECK * sizes.max() and cv2.pointPolygonTest(contour, ring[0].astype(np.float32).tolist(), False) < 0
    ]
    if not pieces:
        return largest
    points = np.vstack([largest, *pieces])
    return points[np.asarray(cv2.convexHull(points.astype(np.float32), returnPoints=False), np.intp).ravel()]


def _along_curve(border: Places) -> tuple[Floats, Floats, Places, Places]:
    """Pairs the places on an object's two sides, and fits a curve through the middles of the pairs."""
    origin = border[:, :1]
    one_side, other_side = _sides(border - origin)
    middles = (one_side + other_side) / 2
    travelled = np.abs(np.diff(middles, prepend=middles[:, :1])).cumsum(axis=1)
    progress = 2 * travelled / np.maximum(travelled[:, -1:], 1e-9) - 1
    powers = np.vander(progress.ravel(), _CURVE_DEGREE + 1, increasing=True).reshape(*progress.shape, -1)
    # Where the sides part round a blunt end, their middle hardly moves and says nothing of the curve.
    pace = np.abs(np.gradient(middles, axis=1))
    weighted = powers.mT * ((pace / np.maximum(pace.max(axis=1, keepdims=True), 1e-9)) ** 8 + 0.005)[:, None]
    terms = np.linalg.solve(weighted @ powers + 1e-9 * np.eye(_CURVE_DEGREE + 1), weighted @ middles[..., None])
    curve = (powers @ terms)[..., 0]

    headings = np.exp(1j * np.angle(np.gradient(curve, axis=1)))
    width = np.abs(_offsets(one_side, curve, headings) - _offsets(other_side, curve, headings)).max(axis=1)

    # The curve stops near each end. It goes on straight, as far as the border reaches there.
    outward = np.exp(1j * np.angle(curve[:, [0, -1]] - curve[:, [4, -5]]))
    caps = np.stack([np.hstack([one_side[:, cap], other_side[:, cap]]) for cap in (np.s_[:4], np.s_[-4:])], axis=1)
    reach = ((caps - curve[:, [0, -1], None]) / outward[..., None]).real.max(axis=2)
    length = np.abs(np.diff(curve)).sum(axis=1) + reach.sum(axis=1)
    return length, width, origin + curve[:, [0, -1]] + reach * outward, outward


def _offsets(side: Places, curve: Places, headings: Places) -> Floats:
    """How far the side lies to the left or right of each place on the curve, at right angles to it."""
    near = (np.arange(_SECTIONS)[:, None] + np.arange(-3, 4)).clip(0, _SECTIONS - 1)
    seen = (side[:, near] - curve[..., None]) * headings[..., None].conj()
    return np.asarray(np.take_along_axis(seen.imag, np.abs(seen.real).argmin(axis=2, keepdims=True), axis=2)[..., 0])


def _sides(border: Places) -> tuple[Places, Places]:
    """Objects × sections, twice. The ends are the two places from which the sides run closest together."""
    count = border.shape[1]
    # The inner side of a bend is the shorter one.
    starts, spans = (grid.reshape(-1, 1) for grid in np.mgrid[:count:2, count // 2 : count * 3 // 8 - 1 : -2])

    def walks(start: NDArray[Any], span: NDArray[Any], shares: Floats) -> list[NDArray[Any]]:
        return [(start + way * shares) % count for way in (span, span - count)]

    centred = (border - border.mean(axis=1, keepdims=True)).astype(np.complex64).T.copy()
    first, second = (walk.round().astype(int) % count for walk in walks(starts, spans, np.linspace(0.25, 0.75, 6)))
    gaps = (centred[first] - centred[second]).view(np.float32)
    best = np.square(gaps).sum(axis=1).reshape(len(starts), -1, 2).sum(axis=2).argmin(axis=0)

    closed = np.hstack([border, border[:, :1]]).ravel()
    offsets = np.arange(len(border))[:, None] * (count + 1)
    one, other = (
        np.asarray(np.interp(walk + offsets, np.arange(len(closed)), closed))
        for walk in walks(starts[best], spans[best], np.linspace(0, 1, _SECTIONS))
    )
    return one, other


def _straight(border: Places) -> tuple[Floats, Floats, Places, Places]:
    """As callipers would: the least width in any direction, and the length at right angles to it."""
    directions, rows = np.exp(1j * np.radians(np.arange(0, 180, 2))), np.arange(len(border))
    across = np.stack([border.imag, -border.real], axis=2) @ np.stack([directions.real, directions.imag])
    widths = np.ptp(across, axis=1)
    heading: Places = directions[widths.argmin(axis=1), None]
    along = (border / heading).real
    ends = np.stack([border[rows, along.argmin(axis=1)], border[rows, along.argmax(axis=1)]], axis=1)
    return np.ptp(along, axis=1), widths.min(axis=1), ends, np.hstack([-heading, heading])


def _tips(border: Places, ends: Places, outward: Places, corners: Places) -> Floats:
    """Objects × 2: how far each end falls short of the box.

    A model's outline rounds off a thin stalk or beak, but its box still reaches the tip.
    """
    normals = np.exp(1j * np.angle((np.roll(corners, -1, axis=1) - corners) * -1j))[:, None]  # out of each side

    def short_of_sides(places: Places) -> Floats:
        return np.asarray(((corners[:, None] - places[..., None]) * normals.conj()).real)

    facing = np.maximum((outward[..., None] * normals.conj()).real, 1e-6)
    gaps = short_of_sides(border).min(axis=1, keepdims=True) / facing
    ahead = np.take_along_axis(gaps, facing.argmax(axis=2, keepdims=True), axis=2)[..., 0]
    return np.asarray(np.minimum(ahead, (short_of_sides(ends) / facing).min(axis=2)))
