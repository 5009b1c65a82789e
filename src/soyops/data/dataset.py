"""A data set in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from soyops.boxes import Boxes

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Photo:
    sha256: str  # of the file's bytes: the photo's identity
    name: str  # what users know it by
    path: Path
    size_wh: tuple[int, int]  # as it is shown
    boxes: Boxes
    group: str
    split: Split | None = None  # None until it is split, and once it is retired


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]

    def subset(self, split: Split) -> "Dataset":
        return Dataset(self.classes, tuple(photo for photo in self.photos if photo.split == split))

    def box_counts(self) -> NDArray[np.int64]:
        return Boxes.join([photo.boxes for photo in self.photos]).counts(len(self.classes))
