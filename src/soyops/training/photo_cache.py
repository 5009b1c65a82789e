"""Photos decoded once at the training size: in memory up to a limit, and beyond it in a temporary file."""

import shutil
import tempfile
from collections.abc import Sequence

import numpy as np

from soyops.data.dataset import Photo
from soyops.images import Pixels, decode_image, fit_long_side, fitted_size
from soyops.inference.threads import map_in_threads

_DISK_BYTES_A_MEMORY_BYTE = 6
_MAX_SHARE_OF_FREE_DISK = 0.25


class PhotoCache:
    """A photo that fits in neither is decoded each time."""

    def __init__(self, photos: Sequence[Photo], image_size: int, max_bytes: int) -> None:
        self.photos = photos
        self._image_size = image_size
        shapes = [(*fitted_size(photo.size_wh, image_size)[::-1], 3) for photo in photos]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        free = shutil.disk_usage(tempfile.gettempdir()).free
        on_disk = min(_DISK_BYTES_A_MEMORY_BYTE * max_bytes, _MAX_SHARE_OF_FREE_DISK * free)
        in_memory, in_all = np.searchsorted(ends, [max_bytes, max_bytes + on_disk]).tolist()
        # Filled now, so that forked loader workers share it.
        self._held = list(map_in_threads(self._decode, range(in_memory)))
        if in_all > in_memory:
            with tempfile.TemporaryFile() as file:
                file.writelines(pixels.data for pixels in map_in_threads(self._decode, range(in_memory, in_all)))
                file.flush()
                mapped, start = np.asarray(np.memmap(file, mode="r")), 0
            for shape in shapes[in_memory:in_all]:
                self._held.append(mapped[start : (start := start + int(np.prod(shape)))].reshape(shape))

    def __getitem__(self, index: int) -> Pixels:
        return self._held[index] if index < len(self._held) else self._decode(index)

    def _decode(self, index: int) -> Pixels:
        return fit_long_side(decode_image(self.photos[index].path, self._image_size), self._image_size)
