"""What augmentation does to a view. Boxes and outlines move with their pixels, and coordinates count pixel edges."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.images import PAD_VALUE, Pixels

Matrix = NDArray[np.float64]  # 3 × 3

# A box with less than this share left in view may have lost what tells its class, such as a pod's last seed.
_MIN_VISIBLE_SHARE = 0.75
_FEATHER = 6  # pixels around the box over which the patch fades out
_MAX_SHARE_OF_SIDE = 0.7
_MAX_SHARE_COVERED = 0.2
_PLACES_TRIED = 8


class View(NamedTuple):
    pixels: Pixels
    boxes: Boxes

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def scale(x: float, y: float) -> Matrix:
    """A negative factor flips."""
    return np.diag(np.array([x, y, 1], np.float64))


def rotation(degrees: float) -> Matrix:
    cos, sin = np.cos(np.radians(degrees)).round(15), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def shear(degrees: float) -> Matrix:
    return np.array([[1, np.tan(np.radians(degrees)), 0], [0, 1, 0], [0, 0, 1]])


def warp(view: View, matrix: Matrix, size_wh: tuple[int, int]) -> View:
    between_centres = shift(-0.5, -0.5) @ matrix @ shift(0.5, 0.5)
    pixels = cv2.warpAffine(view.pixels, between_centres[:2], size_wh, borderValue=(PAD_VALUE,) * 3)
    return View(np.asarray(pixels, np.uint8), cut_to_frame(view.boxes.transformed(matrix), size_wh))


def mosaic(four: list[View]) -> View:
    """They meet at the middle of a canvas that holds them whole."""
    half_width, half_height = np.max([view.size_wh for view in four], axis=0)
    canvas = np.full((2 * half_height, 2 * half_width, 3), PAD_VALUE, np.uint8)
    boxes = []
    for (to_left, above), view in zip(((1, 1), (0, 1), (1, 0), (0, 0)), four, strict=True):
        width, height = view.size_wh
        left, top = half_width - to_left * width, half_height - above * height
        canvas[top : top + height, left : left + width] = view.pixels
        boxes.append(view.boxes.shifted(left, top))
    return View(canvas, Boxes.join(boxes))


def cut_to_frame(boxes: Boxes, size_wh: tuple[int, int]) -> Boxes:
    """Clips boxes. One that is mostly cut off becomes an ignore region, unless what is left spans half the frame."""
    cut = boxes.clipped(size_wh)
    large = ((cut.sizes_wh / size_wh).max(axis=1) >= 0.5) & (cut.areas >= 0.25 * boxes.areas)
    doubtful = (cut.areas < _MIN_VISIBLE_SHARE * boxes.areas) & ~large
    return cut.replace(ignore=cut.ignore | doubtful)[cut.sizes_wh.min(axis=1) >= 1]


def shift_hsv(pixels: Pixels, hue_turns: float, saturation_gain: float, value_gain: float) -> Pixels:
    levels = np.arange(256)
    table = np.stack([(levels + round(hue_turns * 180)) % 180, levels * saturation_gain, levels * value_gain], axis=-1)
    changed = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return np.asarray(cv2.cvtColor(changed, cv2.COLOR_HSV2RGB), np.uint8)


def paste_object(view: View, source: View, row: int, turn_and_zoom: Matrix, random: Generator) -> View:
    """Changes the view's pixels in place. It is left alone where the object would hide another, or is too large."""
    box = source.boxes[row : row + 1].transformed(turn_and_zoom)
    width, height = (np.ceil(box.sizes_wh[0]).astype(int) + 2 * _FEATHER).tolist()
    if max(width, height) > _MAX_SHARE_OF_SIDE * min(view.size_wh):
        return view
    places = random.integers(0, np.subtract(view.size_wh, (width, height)) + 1, (_PLACES_TRIED, 2))
    frames = np.hstack([places, np.add(places, (width, height))])
    # As ignore regions, the frames give the share of each box that they cover.
    covered = pairwise_iou(view.boxes, Boxes(frames, [0] * len(frames), ignore=[True] * len(frames))).max(0, initial=0)
    if covered.min() > _MAX_SHARE_COVERED:
        return view

    patch = warp(source, shift(*(_FEATHER - box.xyxy[0, :2])) @ turn_and_zoom, (width, height))
    left, top, right, bottom = frames[covered.argmin()]
    fade_y, fade_x = (np.minimum(np.arange(side), np.arange(side)[::-1]) / _FEATHER for side in (height, width))
    opacity = np.outer(fade_y.clip(max=1), fade_x.clip(max=1)).astype(np.float32)
    under = view.pixels[top:bottom, left:right]
    under[:] = cv2.blendLinear(patch.pixels, under, opacity, 1 - opacity)
    return View(view.pixels, Boxes.join([view.boxes, patch.boxes.shifted(left, top)]))
