"""Boxes drawn on photos."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from soyops.boxes import Boxes
from soyops.images import Pixels

# Bright enough to stand out on soil and leaves, and to carry black text.
_PALETTE = ("#ffd400", "#00d5ff", "#ff5fd2", "#ff7a2f", "#7cff4f", "#b69cff", "#ff5a5a", "#2fffc6", "#ffffff")
_IGNORE_COLOUR = "#9a9a9a"
_WIDE_COVERAGE_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "msyh.ttc",
    "Arial Unicode.ttf",
    "Hiragino Sans GB.ttc",
)


def class_colour(class_id: int) -> str:
    return _PALETTE[class_id % len(_PALETTE)]


def draw_boxes(pixels: Pixels, boxes: Boxes, classes: Sequence[str], captions: bool = True) -> Pixels:
    """A copy, with no metadata. `boxes` are in its pixels. Without captions, colour alone tells the class."""
    image = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(image)
    line = max(2, round(max(image.size) / 600))
    for xyxy, class_id, ignore in zip(boxes.xyxy.tolist(), boxes.class_ids, boxes.ignore, strict=True):
        canvas.rectangle(xyxy, outline=_IGNORE_COLOUR if ignore else class_colour(class_id), width=line)
    if captions:
        size = max(10, round(max(image.size) / 75))
        named = boxes[~boxes.ignore][::-1]
        for (x, y, _, _), class_id, score in zip(named.xyxy.tolist(), named.class_ids, named.scores, strict=True):
            name = classes[class_id]
            font = _font(size, name.isascii())
            if font is None:  # better a number than a row of empty squares
                name, font = f"#{class_id + 1}", _font(size, True)
            caption = name if score == 1 else f"{name} {score:.2f}"
            width = canvas.textlength(caption, font) + 4
            left, top = max(0, min(x, image.width - width)), max(0, y - size - 2)
            canvas.rectangle((left, top, left + width, top + size + 2), fill=class_colour(class_id))
            canvas.text((left + 2, top + 1 + size / 2), caption, "black", font, anchor="lm")
    return np.asarray(image)


@functools.cache
def _font(size: int, ascii_only: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont | None:
    if ascii_only:
        return ImageFont.load_default(size)
    for name in _WIDE_COVERAGE_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return None
