"""The sizes that training uses, worked out from the training split alone."""

import math
import statistics
from dataclasses import replace

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.schema import Frozen
from soyops.data.dataset import Dataset
from soyops.inference.tiling import Tiling
from soyops.training.settings import MAX_IMAGE_SIZE, AugmentationSettings

# In pixels a side. Photos are seen larger than the range only where their boxes would otherwise be too small.
_WANTED_MEAN_BOX, _IMAGE_SIZES = 38, (320, 1280)
_LEAST_BOX_AT_QUANTILE = {0.1: 12, 0.5: 20}
_TILE_SIZE = 1280
_MIN_CROP = 192
_MIN_OUTLINES = 50  # or half of the objects


class Plan(Frozen):
    image_size: int  # the longer side of a photo, in training and in use
    crop_size: int  # the side of the square views that are cut from photos of that size
    wide_size: int | None = None  # of the views of every third step, where the largest objects overflow a crop
    views_an_epoch: int  # an epoch shows as many pixels as the training photos hold
    augmentation: AugmentationSettings
    outlines: bool = False  # whether there are enough to learn from

    @property
    def tiling(self) -> Tiling | None:
        """Large photos that were learned in crops are run in tiles, which overlap by a crop."""
        size = max(_TILE_SIZE, 3 * self.crop_size)
        return Tiling(size=size, overlap=self.crop_size) if self.image_size > size else None


def plan_training(dataset: Dataset, settings: AugmentationSettings) -> Plan:
    photos = dataset.subset("train").photos
    relative = relative_boxes(dataset)

    sides = np.sqrt(relative.areas)
    least = max(size / np.quantile(sides, share) for share, size in _LEAST_BOX_AT_QUANTILE.items())
    wanted = max(np.clip(_WANTED_MEAN_BOX / sides.mean(), *_IMAGE_SIZES), min(least, MAX_IMAGE_SIZE))
    image_size = settings.image_size or _whole_strides(min(wanted, usual_photo_size(dataset)))
    huge_box = np.quantile(relative.sizes_wh.max(axis=1), 0.99) * image_size
    whole = settings.views == "whole"
    crop_size = settings.crop_size or crop_for(relative, image_size)
    crop_size = image_size if whole else crop_size
    needs_wide = settings.wide_views and huge_box > crop_size and image_size > crop_size
    wide_size = min(2 * crop_size, image_size) if needs_wide else None

    pixels = sum(image_size**2 * min(photo.size_wh) / max(photo.size_wh) for photo in photos)
    views = max(len(photos), round(pixels / crop_size**2)) * (1 + settings.dataaug)
    return Plan(
        image_size=image_size,
        crop_size=crop_size,
        wide_size=wide_size,
        views_an_epoch=views,
        augmentation=settings,
        outlines=bool(relative.all_outlines.present.sum() >= min(_MIN_OUTLINES, len(relative) / 2)),
    )


def crop_for(relative: Boxes, image_size: int) -> int:
    large_box = np.quantile(relative.sizes_wh.max(axis=1), 0.9) * image_size
    return min(image_size, _whole_strides(max(_MIN_CROP, 1.75 * large_box)))


def usual_photo_size(dataset: Dataset) -> int:
    """The longer side, in the training split."""
    return statistics.median_high(max(photo.size_wh) for photo in dataset.subset("train").photos)


def usual_mm_per_pixel(dataset: Dataset) -> float | None:
    """Of a training photo that is scaled to the usual size. None unless most of them record theirs."""
    photos = dataset.subset("train").photos
    spans = [photo.mm_per_pixel * max(photo.size_wh) for photo in photos if photo.mm_per_pixel]
    return round(statistics.median(spans) / usual_photo_size(dataset), 6) if 2 * len(spans) >= len(photos) else None


def relative_boxes(dataset: Dataset) -> Boxes:
    """The training split's objects, as shares of their photo's longer side."""
    boxes = Boxes.join([photo.boxes.scaled(*(1 / max(photo.size_wh),) * 2) for photo in dataset.subset("train").photos])
    return boxes[~boxes.ignore]


def _whole_strides(size: float) -> int:
    return max(64, 32 * math.ceil(size / 32))


def estimate_image_size(dataset: Dataset, augmentation: AugmentationSettings) -> int:
    """The size that training would choose, from a sample of photos that are not split yet."""
    labelled = [photo for photo in dataset.photos if not photo.boxes.ignore.all()]
    sample = tuple(replace(photo, split="train") for photo in labelled[:: len(labelled) // 5000 + 1])
    return (
        plan_training(replace(dataset, photos=sample), augmentation).image_size
        if sample
        else augmentation.image_size or 0
    )
