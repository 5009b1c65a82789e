"""Boxes and outlines drawn on photos."""

import colorsys
import contextlib
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels

# Bright enough to stand out on soil and leaves, and to carry black text. After the first nine, each is the colour that
# differs most, in CIELAB, from those before it.
_PALETTE = (
    *("#ffd400", "#00d5ff", "#ff5fd2", "#ff7a2f", "#7cff4f", "#b69cff", "#ff5a5a", "#2fffc6", "#ffffff", "#78962d"),
    *("#e100ff", "#ffd287", "#0f9678", "#ff96b4", "#e1ff78", "#b4e1a5", "#00b44b", "#c3785a", "#00a5ff", "#b48700"),
)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
IGNORE_COLOUR = "#9a9a9a"
_WIDE_COVERAGE_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "msyh.ttc",
    "Arial Unicode.ttf",
    "Hiragino Sans GB.ttc",
)


def class_colour(class_id: int) -> str:
    if class_id < len(_PALETTE):
        return _PALETTE[class_id]
    shares = colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.35 + 0.6 * (class_id * 2**0.5 % 1), 1)
    return "#" + bytes(round(255 * share) for share in shares).hex()


def draw_boxes(pixels: Pixels, boxes: Boxes, classes: Sequence[str], captions: bool = True) -> Pixels:
    """A copy, with no metadata. `boxes` are in its pixels. Without captions, colour alone tells the class."""
    image = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(image)
    # In a mosaic the objects are tiny, and lines and text that suit the picture's size would bury them.
    unit = min(max(image.size), 25 * np.sqrt(np.median(boxes.areas))) if boxes else 0
    width = max(2, round(unit / 600))
    rows = zip(boxes.xyxy.tolist(), boxes.class_ids, boxes.ignore, boxes.all_outlines.rings(), strict=True)
    for xyxy, class_id, ignore, rings in rows:
        colour = IGNORE_COLOUR if ignore else class_colour(class_id)
        canvas.rectangle(xyxy, outline=colour, width=width // 2 if rings else width)
        for ring in rings:
            canvas.line([*ring.ravel().tolist(), *ring[0].tolist()], colour, width)
    if captions:
        _caption(canvas, image.width, boxes[~boxes.ignore], classes, size=max(10, round(unit / 75)))
    return np.asarray(image)


def _caption(canvas: ImageDraw.ImageDraw, right: int, boxes: Boxes, classes: Sequence[str], size: int) -> None:
    """Above its box or else below it, and left out where both would cover an earlier caption."""
    taken, count = np.empty((len(boxes), 4)), 0
    endings = ["" if score == 1 else f" {score:.2f}" for score in boxes.scores]
    if boxes.tracks is not None:
        endings = [f" {track}" for track in boxes.tracks]
    for (x, y, _, below), class_id, ending in zip(boxes.xyxy.tolist(), boxes.class_ids, endings, strict=True):
        name = classes[class_id]
        font = _font(size, name.isascii())
        if font is None:  # better a number than a row of empty squares
            name, font = f"#{class_id + 1}", _font(size, True)
        caption = name + ending
        width = canvas.textlength(caption, font) + 4
        left = max(0, min(x, right - width))
        for top in (max(0, y - size - 2), below):
            place = left, top, left + width, top + size + 2
            if not ((taken[:count, :2] < place[2:]) & (taken[:count, 2:] > place[:2])).all(axis=1).any():
                taken[count], count = place, count + 1
                canvas.rectangle(place, fill=class_colour(class_id))
                canvas.text((left + 2, top + 1 + size / 2), caption, "black", font, anchor="lm")
                break


@functools.cache
def _font(size: int, ascii_only: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont | None:
    if ascii_only:
        return ImageFont.load_default(size)
    for name in _WIDE_COVERAGE_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return None
