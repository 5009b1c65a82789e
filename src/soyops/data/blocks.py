"""The names of photos that were cut from a mosaic. Each says which block of ground the photo lies in."""

import re
from collections.abc import Iterable

from soyops.data.dataset import Photo

BLOCK_PATTERN = r"_(block_[\d.]+m_\d+_-?\d+_-?\d+)_\d+x\d+\.jpg$"


def block_name(metres: float, system: int, east: int, north: int) -> str:
    return f"block_{metres:g}m_{system}_{east}_{north}"


def block_metres_of(photos: Iterable[Photo]) -> float | None:
    """Another flight over the same field must be cut into the same blocks, or its plants would be in two splits."""
    for photo in photos:
        if match := re.search(BLOCK_PATTERN, photo.name):
            return float(match[1].split("_")[1].removesuffix("m"))
    return None
