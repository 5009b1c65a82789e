"""The box around a run-length encoded mask."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from soyops.data.formats.geometry import Corners, from_corner
from soyops.data.problems import Unusable

_MAX_PIXELS = 150_000_000
_DAMAGED = "its mask does not have as many pixels as its size says. Export the labels again."


def around_coco_mask(mask: dict[str, Any]) -> Corners:
    """The runs go down the columns, and are outside and inside the mask in turn."""
    (height, width), counts = map(int, mask["size"]), mask["counts"]
    runs = np.array(_uncompressed(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.sum() != height * width or (runs < 0).any():
        raise Unusable("malformed label", _DAMAGED)
    lengths, ends = runs[1::2], runs.cumsum()[1::2]
    if not lengths.any():
        return 0, 0, 0, 0
    first_x, first_y = np.divmod((ends - lengths)[lengths > 0], height)
    last_x, last_y = np.divmod(ends[lengths > 0] - 1, height)
    # A run that goes on in the next column touches both the bottom and the top.
    top, bottom = (0, height) if (first_x < last_x).any() else (first_y.min(), last_y.max() + 1)
    return float(first_x[0]), float(top), float(last_x[-1] + 1), float(bottom)


def _uncompressed(text: str) -> list[int]:
    """Each letter holds five bits of a signed number. From the fourth run on, that is a change from two runs before."""
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        bits = ord(letter) - ord("0")
        if not 0 <= bits < 64 or shift > 40:
            raise Unusable("malformed label", _DAMAGED)
        value, shift = value | (bits & 31) << shift, shift + 5
        if bits < 32:  # the number's last letter
            runs.append(value - (bits >> 4 << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def around_brush(packed: list[int], width: int, height: int) -> Corners:
    """Label Studio's brush. People also paint all the objects of a class as one region, which gives no box."""
    if width * height > _MAX_PIXELS:
        raise Unusable("malformed label", _DAMAGED)
    painted = np.zeros(width * height, np.uint8)
    for start, end, value in _brush_runs(packed, 4 * width * height):
        if value > 127:
            painted[start // 4 : end // 4] = 1  # the pixels whose fourth channel, the opacity, is in the run
    left, top, across, down = cv2.boundingRect(mask := painted.reshape(height, width))
    if across and (patches := cv2.connectedComponents(mask[top : top + down, left : left + across])[0] - 1) > 1:
        raise Unusable(
            "ambiguous mask",
            f"a brush region has {patches} separate patches, which may be one object or several. Paint each object "
            "as one connected region of its own, or draw a rectangle around it.",
        )
    return from_corner(left, top, across, down)


def _brush_runs(packed: list[int], total: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and value of each run. The stream has a header, then blocks of equal or of listed values."""
    content, position = bytes(packed), 0

    def take(count: int) -> int:
        nonlocal position
        first, position = position // 8, position + count
        if position > 8 * len(content):
            raise Unusable("malformed label", _DAMAGED)
        return int.from_bytes(content[first : (position + 7) // 8]) >> (-position % 8) & ((1 << count) - 1)

    if take(32) != total:
        raise Unusable("malformed label", _DAMAGED)
    value_bits, length_bits, start = take(5) + 1, [take(4) + 1 for _ in range(4)], 0
    while start < total:
        is_repeated = take(1)
        end = start + 1 + take(length_bits[take(2)])
        if is_repeated:
            yield start, end, take(value_bits)
        else:
            yield from ((place, place + 1, take(value_bits)) for place in range(start, end))
        start = end
