"""Photos decoded once at the training size, for as many as fit in a fixed amount of memory."""

from collections.abc import Sequence

import numpy as np

from soyops.data.dataset import Photo
from soyops.images import Pixels, decode_image, fit_long_side
from soyops.inference.threads import map_in_threads


class PhotoCache:
    def __init__(self, photos: Sequence[Photo], image_size: int, max_bytes: int) -> None:
        self.photos = photos
        self._image_size = image_size
        sizes = np.cumsum([3 * image_size**2 * min(photo.size_wh) / max(photo.size_wh) for photo in photos])
        # Filled now, so that forked loader workers share it.
        self._held = list(map_in_threads(self._decode, range(np.searchsorted(sizes, max_bytes))))

    def __getitem__(self, index: int) -> Pixels:
        return self._held[index] if index < len(self._held) else self._decode(index)

    def _decode(self, index: int) -> Pixels:
        return fit_long_side(decode_image(self.photos[index].path, self._image_size), self._image_size)
