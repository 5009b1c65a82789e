"""Copying an object from one photo into another view, so that rare classes meet many backgrounds."""

import cv2
import numpy as np
from numpy.random import Generator

from soyops.boxes import Boxes, pairwise_iou
from soyops.training.geometry import Matrix, View, move_boxes, shift, warp

_FEATHER = 6  # pixels around the box over which the patch fades out
_MAX_SHARE_OF_SIDE = 0.7
_MAX_SHARE_COVERED = 0.2
_PLACES_TRIED = 8


def paste_object(view: View, source: View, row: int, turn_and_zoom: Matrix, random: Generator) -> View:
    """Changes the view's pixels in place. It is left alone where the object would hide another, or is too large."""
    box = move_boxes(source.boxes[row : row + 1], turn_and_zoom)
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
    return View(view.pixels, Boxes.join([view.boxes, move_boxes(patch.boxes, shift(left, top))]))
