"""What SAM has read from a window of a photo."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soyops.core.images import Pixels
from soyops.core.outlines import Points
from soyops.sam.windows import SIDE, Window

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Embedding:
    window: Window
    pixels: Pixels  # the window, stretched to a square
    maps: list[Floats]  # channels × height × width, from the finest to the coarsest

    @property
    def pixel_size(self) -> Points:
        """The width and height of one of `pixels` in the photo."""
        return np.subtract(self.window[2:], self.window[:2]) / SIDE

    def from_photo(self, points: Points) -> Points:
        return (points - self.window[:2]) / self.pixel_size
