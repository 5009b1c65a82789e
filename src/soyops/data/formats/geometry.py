"""The upright box and the outline of each shape that a labelling tool can draw."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from soyops.core.outlines import Points, Rings, extent
from soyops.data.formats.rings import unbridged
from soyops.data.problems import Unusable

Corners = tuple[float, float, float, float]
_ELLIPSE_POINTS = 48


class Figure(NamedTuple):
    corners: Corners
    rings: Rings = ()  # a plain box has none

    @classmethod
    def around(cls, rings: Rings) -> "Figure":
        return cls(tuple(extent(rings).tolist()) if rings else (0, 0, 0, 0), rings)

    def scaled(self, x: float, y: float) -> "Figure":
        left, top, right, bottom = self.corners
        return Figure((left * x, top * y, right * x, bottom * y), [ring * (x, y) for ring in self.rings])


def number(value: Any) -> float:
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        shown = "an empty value" if value in (None, "") else repr(value)
        raise Unusable("malformed label", f"{shown} stands where a number should. Fix it.")
    return result


def from_corner(x: Any, y: Any, width: Any, height: Any) -> Corners:
    left, top = number(x), number(y)
    return left, top, left + number(width), top + number(height)


def from_centre(x: Any, y: Any, width: Any, height: Any) -> Corners:
    x, y, half_width, half_height = number(x), number(y), number(width) / 2, number(height) / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def around(xs: Sequence[Any], ys: Sequence[Any]) -> Corners:
    xs, ys = [number(x) for x in xs], [number(y) for y in ys]
    return min(xs), min(ys), max(xs), max(ys)


def polygon(xs: Sequence[Any], ys: Sequence[Any]) -> Figure:
    points = np.array([(number(x), number(y)) for x, y in zip(xs, ys, strict=True)])
    return Figure.around([points])._replace(rings=unbridged(points)) if len(points) else Figure.around([])


def turned(corners: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Figure:
    """A rectangle turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return Figure(corners)
    left, top, right, bottom = corners
    centre = np.array(pivot or ((left + right) / 2, (top + bottom) / 2))
    offsets = np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) - centre
    return Figure.around([centre + offsets @ _turn(degrees)])


def ellipse(x: Any, y: Any, radius_x: Any, radius_y: Any, degrees: float = 0) -> Figure:
    axes = np.array([[number(radius_x)], [number(radius_y)]]) * _turn(degrees)
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes + (number(x), number(y))
    return Figure(from_centre(x, y, *2 * np.hypot(*axes)), [ring])


def _turn(degrees: float) -> Points:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])
