"""ESWIM's DataAug (section 2.1.2): one copy of a photo, shifted, rotated, sheared, flipped, dimmed and noisy."""

import functools
import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soyops.core.images import Pixels
from soyops.training.transforms import Matrix, View, rotation, scale, shear, shift, warp

SHIFT_STEP = 5  # pixels of the full-size photo
_DEGREES = (-5, -4, -3, -2, -1, 1, 2, 3, 4, 5)
_MAX_SHEAR_DEGREES = 5
_FLIPS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # none, horizontal, vertical, diagonal
_BRIGHTNESS_TENTHS = range(4, 10)
_LUX = range(1000, 20001, 1000)  # from a rainy day to a sunny one
_GAUSSIAN_FROM_LUX = 10000
_PHOTONS_AT_WHITE_PER_LUX = 0.2  # the paper gives no sensor; this one is visibly noisy in rain


def dataaug_copy(view: View, reduction: float, random: Generator) -> View:
    """`reduction` is the view's size over the full-size photo's."""
    moved = warp(view, dataaug_matrix(view, SHIFT_STEP * reduction, random), view.size_wh)
    dimmed = np.asarray(cv2.convertScaleAbs(moved.pixels, alpha=int(random.choice(_BRIGHTNESS_TENTHS)) / 10), np.uint8)
    return View(add_photon_noise(dimmed, int(random.choice(_LUX)), random), moved.boxes)


def dataaug_matrix(view: View, step: float, random: Generator) -> Matrix:
    size = np.array(view.size_wh)
    turn = rotation(int(random.choice(_DEGREES))) @ shear(random.uniform(-1, 1) * _MAX_SHEAR_DEGREES)
    matrix = shift(*size / 2) @ turn @ scale(*_FLIPS[random.choice(len(_FLIPS))]) @ shift(*-size / 2)
    if not len(view.boxes):
        return matrix
    xyxy = view.boxes.transformed(matrix).xyxy
    # Equations 1 to 4. Along an axis that the boxes fill, there is no room to shift.
    least, most = -xyxy[:, :2].min(axis=0), size - xyxy[:, 2:].max(axis=0)
    offsets = [
        low + step * random.integers(math.ceil((high - low) / step)) if high > low else 0.0
        for low, high in zip(least, most, strict=True)
    ]
    return shift(*offsets) @ matrix


def add_photon_noise(pixels: Pixels, lux: int, random: Generator) -> Pixels:
    draws = np.frombuffer(random.bytes(pixels.size), np.uint8).reshape(pixels.shape)
    return _noisy_levels(lux).take((pixels.astype(np.uint16) << 8) | draws)


@functools.cache
def _noisy_levels(lux: int) -> NDArray[np.uint8]:
    """256 equally likely outcomes for each grey level: looking one up is ten times as quick as drawing it."""
    gain = lux * _PHOTONS_AT_WHITE_PER_LUX / 255
    expected = np.arange(256)[:, None] * gain
    random, shape = np.random.default_rng(lux), (256, 256 * 5)
    gaussian = lux >= _GAUSSIAN_FROM_LUX
    photons = random.normal(expected, np.sqrt(expected), shape) if gaussian else random.poisson(expected, shape)
    return (np.sort(photons)[:, 2::5] / gain).round().clip(0, 255).astype(np.uint8).ravel()
