"""A data set in memory."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
_STRETCH = re.compile(r", \w+ stretch \d+$")


@dataclass(frozen=True)
class Photo:
    sha256: str  # of the file's bytes: the photo's identity
    name: str  # what users know it by
    path: Path
    size_wh: tuple[int, int]  # as it is shown
    boxes: Boxes
    group: str
    split: Split | None = None  # None until it is split, and once it is retired
    retired: bool = False  # was held out until its group merged with one that is learned from
    group_by: str | None = None  # the pattern that it was added with
    past_labels: tuple[str, ...] = ()  # digests of the labels that corrections replaced
    field: str | None = None  # whose review it comes from, in the data of a field's model
    mm_per_pixel: float | None = None  # its ground resolution
    outlined_by: str | None = None  # the model that proposed any of its outlines. None where people drew them all


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]

    def subset(self, split: Split) -> "Dataset":
        return Dataset(self.classes, tuple(photo for photo in self.photos if photo.split == split))

    def unsplit(self) -> "Dataset":
        return Dataset(self.classes, tuple(replace(photo, split=None) for photo in self.photos))

    def field_part(self) -> "Dataset":
        return Dataset(self.classes, tuple(photo for photo in self.photos if photo.field))

    def base_part(self) -> "Dataset":
        return Dataset(self.classes, tuple(photo for photo in self.photos if not photo.field))

    def box_counts(self) -> NDArray[np.int64]:
        return Boxes.join([photo.boxes for photo in self.photos]).counts(len(self.classes))

    def outline_counts(self) -> NDArray[np.int64]:
        boxes = Boxes.join([photo.boxes for photo in self.photos])
        return boxes[boxes.all_outlines.present].counts(len(self.classes))

    def outlined_by(self) -> list[str]:
        """The models that proposed any of its outlines."""
        return sorted({photo.outlined_by for photo in self.photos if photo.outlined_by and photo.boxes.has_outlines})

    def used_classes(self) -> list[str]:
        """Names that any box or ignore region has."""
        class_ids = Boxes.join([photo.boxes for photo in self.photos]).class_ids
        return [self.classes[class_id] for class_id in np.unique(class_ids)]

    def with_classes(self, classes: Sequence[str], renamed: Mapping[str, str | None] | None = None) -> "Dataset":
        """The same photos under another class list, matched by name. Boxes of classes that it lacks are dropped."""
        places: dict[str | None, int] = {name: place for place, name in enumerate(classes)}
        new_ids = np.array([places.get((renamed or {}).get(name, name), -1) for name in self.classes], np.int64)
        if np.array_equal(new_ids, np.arange(len(new_ids))):
            return Dataset(tuple(classes), self.photos)
        photos = []
        for photo in self.photos:
            class_ids = new_ids[photo.boxes.class_ids]
            photos.append(replace(photo, boxes=photo.boxes.replace(class_ids=class_ids)[class_ids >= 0]))
        return Dataset(tuple(classes), tuple(photos))


def source_of(group: str) -> str:
    """The stretches of one video share its light, camera and plants, so together they are one piece of evidence."""
    return _STRETCH.sub("", group)


def spread_over[Item](items: Iterable[Item], group_of: Callable[[Item], Hashable]) -> list[Item]:
    """The first of each group, then the second of each, and so on."""
    turns: Counter[Hashable] = Counter()

    def turn(item: Item) -> int:
        turns[group := group_of(item)] += 1
        return turns[group]

    return sorted(items, key=turn)
