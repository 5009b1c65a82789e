"""Empty trays of cloth, paper or plastic, with the debris that threshing leaves."""

import numpy as np

from soyops.sample.exact import Colour, Dice, Field, coordinates, smoothstep, unit

_CLOTHS: tuple[Colour, ...] = ((34, 34, 37), (44, 46, 52), (30, 44, 40), (30, 33, 50))
_PAPERS: tuple[Colour, ...] = ((226, 225, 220), (222, 216, 200), (200, 203, 207))
_PLASTICS: tuple[Colour, ...] = ((38, 88, 168), (62, 124, 188), (34, 68, 130))
_CHAFF: tuple[Colour, ...] = ((186, 156, 102), (140, 104, 62), (92, 70, 48), (112, 112, 62))


def draw_background(dice: Dice, size_wh: tuple[int, int]) -> Field:
    width, height = size_wh
    canvas = (_cloth, _paper, _plastic)[dice.weighted((38, 32, 30))](dice, height, width)
    for _ in range(15 + dice.below(70)):  # dust and soil
        _speck(dice, canvas, dice.between(0.6, 1.8), dice.between(0.5, 1.2), _chaff(dice), dice.between(0.4, 1))
    for _ in range(dice.below(12)):  # flakes of leaf and husk
        _speck(dice, canvas, dice.between(3, 7), dice.between(1.5, 3.5), _chaff(dice), 1, ragged=0.5)
    for _ in range(dice.below(7)):  # bits of stem
        _speck(dice, canvas, dice.between(7, 22), dice.between(0.8, 1.5), _chaff(dice), 1, ragged=0.1)
    return canvas


def _chaff(dice: Dice) -> Field:
    return dice.tint(_CHAFF[dice.below(len(_CHAFF))], 0.15, 0.03)


def _folds(dice: Dice, height: int, width: int, count: int, sharpness: float) -> Field:
    """Wandering ridges, lit on one side and shaded on the other."""
    x, y = coordinates(height, width)
    wander = dice.clouds(height, width, 190) * (5 / sharpness)
    shading = np.zeros((height, width), np.float32)
    for _ in range(count):
        cos, sin = dice.direction()
        distance = (x * cos + (y * sin + dice.around(0, 240)) + wander) * (sharpness * dice.between(0.2, 0.5))
        shading += distance / (1 + distance * distance)
    return shading


def _cloth(dice: Dice, height: int, width: int) -> Field:
    weave = (dice.grain(height, 1) + dice.grain(1, width)) * 0.06 + dice.grain(height, width) * 0.16
    tone = 1 + weave + dice.clouds(height, width, 28) * 0.05 + _folds(dice, height, width, dice.below(4), 0.2) * 0.4
    canvas = dice.tint(_CLOTHS[dice.below(len(_CLOTHS))], 0.25, 0.04) * tone
    for _ in range(dice.below(16)):  # lint
        _speck(dice, canvas, dice.between(3, 10), 0.5, dice.tint((170, 170, 170), 0.2, 0.03), 0.3)
    return canvas


def _paper(dice: Dice, height: int, width: int) -> Field:
    fibres = dice.clouds(height, width, 3) * 0.014
    smudges = smoothstep(dice.clouds(height, width, 46) * 1.6 - 0.7) * dice.between(0, 0.06)
    tone = 1 + fibres - smudges + _folds(dice, height, width, dice.below(3), 1.2) * 0.06
    if dice.chance(0.3):  # squared paper
        pitch = 22 + dice.below(14)
        tone[dice.below(pitch) :: pitch] *= 0.87
        tone[:, dice.below(pitch) :: pitch] *= 0.87
    return dice.tint(_PAPERS[dice.below(len(_PAPERS))], 0.05, 0.012) * tone


def _plastic(dice: Dice, height: int, width: int) -> Field:
    x, y = coordinates(height, width)
    tone = 1 + dice.clouds(height, width, 2) * 0.025
    if dice.chance(0.5):  # moulded ribs
        phase = (x + y * dice.around(0, 0.06)) / dice.between(36, 70)
        phase = (phase - np.floor(phase) - 0.5) * 26
        tone += phase / (1 + np.square(phase * phase)) * 0.16
    glare = np.square((x - dice.around(0, 300)) / 210) + np.square((y - dice.around(0, 220)) / 130)
    canvas = dice.tint(_PLASTICS[dice.below(len(_PLASTICS))], 0.12, 0.05) * tone + dice.between(8, 48) / (1 + glare)
    for _ in range(6 + dice.below(20)):  # scratches
        _speck(dice, canvas, dice.between(8, 40), 0.5, dice.tint((190, 210, 235), 0.1, 0.01), dice.between(0.1, 0.28))
    return canvas


def _speck(
    dice: Dice, canvas: Field, long: float, wide: float, colour: Field, opacity: float, ragged: float = 0
) -> None:
    """Paints a bent sliver, with the half-axes `long` and `wide`, at a random place and angle."""
    side = 2 * int(long + wide) + 5
    x, y = coordinates(side, side)
    cos, sin = dice.direction()
    along = (x * cos + y * sin) / long
    across = y * cos - x * sin + along * along * (long * dice.around(0, 0.16))
    half_width = wide * (1 - np.square(along * along))
    if ragged:
        roughness = dice.clouds(side, side, 3)
        half_width = half_width + roughness * (wide * ragged)
        colour = colour * (1 + roughness * 0.15 - unit(across / wide) * 0.3)
    alpha = unit(half_width - np.abs(across) + 0.5) * opacity
    top, left = dice.below(canvas.shape[1] - side), dice.below(canvas.shape[2] - side)
    patch = canvas[:, top : top + side, left : left + side]
    patch += (colour - patch) * alpha
