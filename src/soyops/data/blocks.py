"""The names of photos that were cut from a mosaic. Each says which block of ground the photo lies in."""

import re
from collections.abc import Iterable

from soyops.data.dataset import Photo

_NAME = re.compile(r"_(block_(\d+(?:\.\d+)?)m_\d+_-?\d+_-?\d+)_\d+x\d+\.jpg$")


def block_name(metres: float, system: int, east: int, north: int) -> str:
    return f"block_{metres:g}m_{system}_{east}_{north}"


def block_of(name: str) -> str | None:
    return match[1] if (match := _NAME.search(name)) else None


def block_metres_of(photos: Iterable[Photo]) -> float | None:
    """Another flight over the same field must be cut into the same blocks, or its plants would be in two splits."""
    return next((float(match[2]) for photo in photos if (match := _NAME.search(photo.name))), None)
