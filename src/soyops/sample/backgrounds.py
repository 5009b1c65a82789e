"""Empty trays of cloth, paper or plastic, with the debris that threshing leaves."""

import numpy as np

from soyops.sample.exact import Colour, Field, Sampler, coordinates, smoothstep, unit

_CLOTHS: tuple[Colour, ...] = ((34, 34, 37), (44, 46, 52), (30, 44, 40), (30, 33, 50))
_PAPERS: tuple[Colour, ...] = ((226, 225, 220), (222, 216, 200), (200, 203, 207))
_PLASTICS: tuple[Colour, ...] = ((38, 88, 168), (62, 124, 188), (34, 68, 130))
_CHAFF: tuple[Colour, ...] = ((186, 156, 102), (140, 104, 62), (92, 70, 48), (112, 112, 62))


def draw_background(rng: Sampler, size_wh: tuple[int, int]) -> Field:
    width, height = size_wh
    canvas = (_cloth, _paper, _plastic)[rng.weighted((38, 32, 30))](rng, height, width)
    for _ in range(15 + rng.below(70)):  # dust and soil
        _speck(rng, canvas, rng.between(0.6, 1.8), rng.between(0.5, 1.2), _chaff(rng), rng.between(0.4, 1))
    for _ in range(rng.below(12)):  # flakes of leaf and husk
        _speck(rng, canvas, rng.between(3, 7), rng.between(1.5, 3.5), _chaff(rng), 1, ragged=0.5)
    for _ in range(rng.below(7)):  # bits of stem
        _speck(rng, canvas, rng.between(7, 22), rng.between(0.8, 1.5), _chaff(rng), 1, ragged=0.1)
    return canvas


def _chaff(rng: Sampler) -> Field:
    return rng.tint(_CHAFF[rng.below(len(_CHAFF))], 0.15, 0.03)


def _folds(rng: Sampler, height: int, width: int, count: int, sharpness: float) -> Field:
    """Wandering ridges, lit on one side and shaded on the other."""
    x, y = coordinates(height, width)
    wander = rng.clouds(height, width, 190) * (5 / sharpness)
    shading = np.zeros((height, width), np.float32)
    for _ in range(count):
        cos, sin = rng.direction()
        distance = (x * cos + (y * sin + rng.around(0, 240)) + wander) * (sharpness * rng.between(0.2, 0.5))
        shading += distance / (1 + distance * distance)
    return shading


def _cloth(rng: Sampler, height: int, width: int) -> Field:
    weave = (rng.grain(height, 1) + rng.grain(1, width)) * 0.06 + rng.grain(height, width) * 0.16
    tone = 1 + weave + rng.clouds(height, width, 28) * 0.05 + _folds(rng, height, width, rng.below(4), 0.2) * 0.4
    canvas = rng.tint(_CLOTHS[rng.below(len(_CLOTHS))], 0.25, 0.04) * tone
    for _ in range(rng.below(16)):  # lint
        _speck(rng, canvas, rng.between(3, 10), 0.5, rng.tint((170, 170, 170), 0.2, 0.03), 0.3)
    return canvas


def _paper(rng: Sampler, height: int, width: int) -> Field:
    fibres = rng.clouds(height, width, 3) * 0.014
    smudges = smoothstep(rng.clouds(height, width, 46) * 1.6 - 0.7) * rng.between(0, 0.06)
    tone = 1 + fibres - smudges + _folds(rng, height, width, rng.below(3), 1.2) * 0.06
    if rng.chance(0.3):  # squared paper
        pitch = 22 + rng.below(14)
        tone[rng.below(pitch) :: pitch] *= 0.87
        tone[:, rng.below(pitch) :: pitch] *= 0.87
    return rng.tint(_PAPERS[rng.below(len(_PAPERS))], 0.05, 0.012) * tone


def _plastic(rng: Sampler, height: int, width: int) -> Field:
    x, y = coordinates(height, width)
    tone = 1 + rng.clouds(height, width, 2) * 0.025
    if rng.chance(0.5):  # moulded ribs
        phase = (x + y * rng.around(0, 0.06)) / rng.between(36, 70)
        phase = (phase - np.floor(phase) - 0.5) * 26
        tone += phase / (1 + np.square(phase * phase)) * 0.16
    glare = np.square((x - rng.around(0, 300)) / 210) + np.square((y - rng.around(0, 220)) / 130)
    canvas = rng.tint(_PLASTICS[rng.below(len(_PLASTICS))], 0.12, 0.05) * tone + rng.between(8, 48) / (1 + glare)
    for _ in range(6 + rng.below(20)):  # scratches
        _speck(rng, canvas, rng.between(8, 40), 0.5, rng.tint((190, 210, 235), 0.1, 0.01), rng.between(0.1, 0.28))
    return canvas


def _speck(
    rng: Sampler, canvas: Field, long: float, wide: float, colour: Field, opacity: float, ragged: float = 0
) -> None:
    """Paints a bent sliver, with the half-axes `long` and `wide`, at a random place and angle."""
    side = 2 * int(long + wide) + 5
    x, y = coordinates(side, side)
    cos, sin = rng.direction()
    along = (x * cos + y * sin) / long
    across = y * cos - x * sin + along * along * (long * rng.around(0, 0.16))
    half_width = wide * (1 - np.square(along * along))
    if ragged:
        roughness = rng.clouds(side, side, 3)
        half_width = half_width + roughness * (wide * ragged)
        colour = colour * (1 + roughness * 0.15 - unit(across / wide) * 0.3)
    alpha = unit(half_width - np.abs(across) + 0.5) * opacity
    top, left = rng.below(canvas.shape[1] - side), rng.below(canvas.shape[2] - side)
    patch = canvas[:, top : top + side, left : left + side]
    patch += (colour - patch) * alpha
