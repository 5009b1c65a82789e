"""Masks, as runs of pixels and as PNG."""

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from soyops.core.outlines import Mask, trace
from soyops.data.formats.geometry import Figure
from soyops.data.problems import Unusable

if TYPE_CHECKING:  # most labels have no masks, and need neither Pillow nor OpenCV
    from PIL import Image

_MAX_PIXELS = 150_000_000
_DAMAGED = "its mask does not have as many pixels as its size says. Export the labels again."


def from_mask(mask: Mask, left: float = 0, top: float = 0) -> Figure:
    import cv2

    x, y, width, height = cv2.boundingRect(mask.view(np.uint8)) if mask.any() else (0, 0, 0, 0)
    rings = trace(mask[y : y + height, x : x + width]) if width else []
    return Figure.around([np.add(ring, (left + x, top + y)) for ring in rings])


def from_coco_mask(mask: dict[str, Any]) -> Figure:
    (height, width), counts = map(int, mask["size"]), mask["counts"]
    columns, first = _painted(_uncompressed(counts) if isinstance(counts, str) else counts, width, height)
    return from_mask(np.ascontiguousarray(columns.T), left=first)


def from_cvat_mask(counts: str, left: float, top: float, width: int, height: int) -> Figure:
    rows, first = _painted([int(count) for count in counts.split(",")], height, width)
    return from_mask(rows, left, top + first)


def _painted(counts: list[int], line_count: int, line_length: int) -> tuple[Mask, int]:
    """The runs are outside and inside the mask in turn. Returns the lines that it is on, and the first's number."""
    runs = np.array(counts, np.int64)
    if not runs.sum() == line_count * line_length <= _MAX_PIXELS or (runs < 0).any():
        raise Unusable("malformed label", _DAMAGED)
    if not (lengths := runs[1::2]).any():
        return np.zeros((0, 0), bool), 0
    ends = runs.cumsum()
    first, last = (
        (ends[1::2] - lengths)[lengths > 0][0] // line_length,
        (ends[1::2][lengths > 0][-1] - 1) // line_length,
    )
    kept = np.diff(ends.clip(first * line_length, (last + 1) * line_length), prepend=first * line_length)
    return np.repeat(np.arange(len(runs)) % 2 == 1, kept).reshape(-1, line_length), int(first)


def open_png(content: bytes) -> "Image.Image":
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        if image.width * image.height <= _MAX_PIXELS:
            image.load()
            return image
    except (OSError, SyntaxError, Image.DecompressionBombError):
        pass
    raise Unusable("malformed label", f"its mask is no PNG of up to {_MAX_PIXELS:,} pixels. Export the labels again.")


def embedded_mask(text: str) -> Mask:
    """A PNG in base 64. The mask is where it is opaque or, if it has no opacity, where it is not black."""
    image = open_png(base64.b64decode(text))
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA").getchannel("A")) > 127
    return np.asarray(image.convert("L")) > 0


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


def brush_mask(packed: list[int], width: int, height: int) -> Mask:
    """Label Studio's brush."""
    if width * height > _MAX_PIXELS:
        raise Unusable("malformed label", _DAMAGED)
    painted = np.zeros(width * height, bool)
    for start, end, value in _brush_runs(packed, 4 * width * height):
        if value > 127:
            painted[start // 4 : end // 4] = True  # the pixels whose fourth channel, the opacity, is in the run
    return painted.reshape(height, width)


def from_one_patch(mask: Mask) -> Figure:
    """People also paint all the objects of a class as one region, which gives no box."""
    import cv2

    figure = from_mask(mask)
    left, top, right, bottom = map(int, figure.corners)
    if figure.rings and (patches := cv2.connectedComponents(mask[top:bottom, left:right].astype(np.uint8))[0] - 1) > 1:
        raise Unusable(
            "ambiguous mask",
            f"a brush region has {patches} separate patches, which may be one object or several. Paint each object "
            "as one connected region of its own, or draw a rectangle around it.",
        )
    return figure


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
