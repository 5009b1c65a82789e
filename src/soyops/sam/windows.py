"""The part of a photo that SAM is shown. It sees 1024 pixels a side, which is too few for a whole large photo."""

from collections.abc import Sequence

import numpy as np

from soyops.core.boxes import Boxes

Window = tuple[int, int, int, int]  # left, top, right and bottom
SIDE = 1024
_LEAST_SIDE = 900  # a smaller window shows no more detail
_STEPS = 4  # windows start at quarters of their side, so that views that are near each other share one
_OBJECTS_ACROSS = 16  # an object is outlined well while it spans this share of the window


def whole(size_wh: tuple[int, int]) -> Window:
    return 0, 0, *size_wh


def window_around(size_wh: tuple[int, int], xyxy: Sequence[float]) -> Window:
    """The smallest of the photo, its halves, its quarters and so on that holds the region."""
    size = np.array(size_wh)
    low, high = np.reshape(xyxy, (2, 2)).clip(0, size)
    window, side = whole(size_wh), max(size_wh) / 2
    while side >= _LEAST_SIDE:
        extent, step = np.minimum(size, round(side)), side / _STEPS
        start = (((low + high - extent) / 2 / step).round() * step).round().clip(0, size - extent).astype(int)
        if (start > low).any() or (start + extent < high).any():
            break
        window, side = (*start.tolist(), *(start + extent).tolist()), side / 2
    return window


def windows_for(size_wh: tuple[int, int], boxes: Boxes) -> dict[Window, list[int]]:
    """Few windows, each with the rows of the boxes that it shows whole and large enough."""
    rows: dict[Window, list[int]] = {}
    inside, lengths = boxes.clipped(size_wh).xyxy, boxes.sizes_wh.max(axis=1)
    for row in np.argsort(lengths, kind="stable").tolist():
        middle, reach = inside[row].reshape(2, 2).mean(axis=0), lengths[row] * _OBJECTS_ACROSS / 4
        own = window_around(size_wh, [*(middle - reach), *(middle + reach)])
        suitable = (one for one in rows if long_side(one) <= long_side(own) and holds(one, inside[row].tolist()))
        rows.setdefault(next(suitable, own), []).append(row)
    return rows


def long_side(window: Window) -> int:
    return max(window[2] - window[0], window[3] - window[1])


def holds(window: Window, xyxy: Sequence[float]) -> bool:
    return window[0] <= xyxy[0] and window[1] <= xyxy[1] and xyxy[2] <= window[2] and xyxy[3] <= window[3]
