"""Random draws and image arithmetic that give the same bits on every CPU.

`data.dvc` pins the rendered bytes. IEEE 754 fixes the result of + − × ÷ and the square root, and numpy rounds after
each, so the renderer uses nothing else. These vary with SIMD, FMA or the C library: exp, sin, fractional powers, matrix
products, `np.interp`, `Generator.uniform` and `.normal`, and OpenCV's float filters.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.floating]  # height × width, or RGB × height × width
Colour = tuple[float, float, float]


class Sampler:
    def __init__(self, *key: int) -> None:
        self._generator = np.random.Generator(np.random.PCG64(key))

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self._generator.random()

    def around(self, middle: float, reach: float) -> float:
        return self.between(middle - reach, middle + reach)

    def below(self, limit: int) -> int:
        return int(self.between(0, limit))

    def chance(self, probability: float) -> bool:
        return self.between(0, 1) < probability

    def weighted(self, weights: Sequence[int]) -> int:
        return int(np.cumsum(weights).searchsorted(self.below(sum(weights)), side="right"))

    def direction(self) -> tuple[float, float]:
        """The cosine and sine of a uniform angle."""
        while True:
            x, y = self.around(0, 1), self.around(0, 1)
            radius = math.sqrt(x * x + y * y)
            if 0.1 < radius <= 1:
                return x / radius, y / radius

    def tint(self, colour: Colour, brightness: float, hue: float) -> Field:
        """`colour` varied a little, shaped to multiply a field."""
        gain = self.around(1, brightness)
        return np.array([channel * gain * self.around(1, hue) for channel in colour], np.float32)[:, None, None]

    def grain(self, *shape: int) -> Field:
        """White noise from −1 to 1."""
        return self._generator.random(shape, np.float32) * 2 - 1

    def clouds(self, height: int, width: int, cell: int) -> Field:
        """Smooth noise from −1 to 1, with blobs about `cell` pixels across."""
        field = self.grain(width // cell + 2, height // cell + 2)
        share = smoothstep(np.arange(cell, dtype=np.float32) / cell)[:, None]
        across = _stretch_rows(field, share)[:width].T.copy()
        return _stretch_rows(across, share)[:height]


def _stretch_rows(field: Field, share: Field) -> Field:
    return (field[:-1, None] + (field[1:] - field[:-1])[:, None] * share).reshape(-1, field.shape[1])


def unit(values: Field) -> Field:
    return np.minimum(np.maximum(values, 0), 1)


def smoothstep(values: Field) -> Field:
    values = unit(values)
    return values * values * (3 - 2 * values)


def blur(field: Field, spread: float, step: int = 1) -> Field:
    """Each pixel takes the share `spread` from its neighbours `step` away, down and then across."""
    for lower, middle, upper in (
        (np.s_[..., : -2 * step, :], np.s_[..., step:-step, :], np.s_[..., 2 * step :, :]),
        (np.s_[..., : -2 * step], np.s_[..., step:-step], np.s_[..., 2 * step :]),
    ):
        taken = field[lower] + field[upper]
        taken *= spread
        field = field.copy()
        field[middle] *= 1 - 2 * spread
        field[middle] += taken
    return field


def coordinates(height: int, width: int) -> tuple[Field, Field]:
    """A row of x and a column of y, both zero at the centre."""
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    y = np.arange(height, dtype=np.float32) - (height - 1) / 2
    return x[None, :], y[:, None]
