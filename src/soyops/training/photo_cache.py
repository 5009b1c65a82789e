"""Photos decoded once at the training size, into a temporary file that the system keeps in memory while it has room."""

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from soyops.core.images import Pixels, decode_image, fit_long_side, fitted_size
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Photo

_MAX_SHARE_OF_FREE_DISK = 0.25


class PhotoCache:
    """Loader workers map the same file, so none gets a copy. A photo that does not fit is decoded each time."""

    def __init__(self, photos: Sequence[Photo], image_size: int, max_bytes: int) -> None:
        self.photos = photos
        self._image_size = image_size
        self._shapes = [(*fitted_size(photo.size_wh, image_size)[::-1], 3) for photo in photos]
        self._starts = np.cumsum([0, *map(np.prod, self._shapes)])
        room = min(max_bytes, _MAX_SHARE_OF_FREE_DISK * shutil.disk_usage(tempfile.gettempdir()).free)
        self._cached_count = int((self._starts[1:] <= room).sum())
        with tempfile.TemporaryFile() as file:  # it has no name, so a killed training leaves nothing behind
            file.writelines(pixels.data for pixels in map_in_threads(self._decode, range(self._cached_count)))
            file.flush()
            self._map(os.dup(file.fileno()))

    def __getitem__(self, index: int) -> Pixels:
        if index >= self._cached_count:
            return self._decode(index)
        return np.ndarray(self._shapes[index], np.uint8, self._mapped, self._starts[index])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": DupFd(self._descriptor), "_mapped": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map(state["_descriptor"].detach())

    def _map(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if self._cached_count else None
        weakref.finalize(self, os.close, descriptor)

    def _decode(self, index: int) -> Pixels:
        return fit_long_side(decode_image(self.photos[index].path, self._image_size), self._image_size)
