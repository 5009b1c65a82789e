"""The upright box around each shape that a labelling tool can draw."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from soyops.core.outlines import Rings
from soyops.data.problems import Unusable

Corners = tuple[float, float, float, float]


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


def polygon(xs: Sequence[Any], ys: Sequence[Any]) -> Rings:
    points = np.array([(number(x), number(y)) for x, y in zip(xs, ys, strict=True)])
    return [points] if len(points) > 2 else []


def turned(corners: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The upright box around a rectangle turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    pivot_x, pivot_y = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (left, right) for y in (top, bottom)]
    return around([pivot_x + x * cos - y * sin for x, y in offsets], [pivot_y + x * sin + y * cos for x, y in offsets])


def around_ellipse(x: Any, y: Any, radius_x: Any, radius_y: Any, degrees: float = 0) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    first, second = number(radius_x), number(radius_y)
    return from_centre(x, y, 2 * math.hypot(first * cos, second * sin), 2 * math.hypot(first * sin, second * cos))
