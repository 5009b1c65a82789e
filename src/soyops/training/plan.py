"""The sizes that training uses, worked out from the training split alone."""

import math

import numpy as np

from soyops.boxes import Boxes
from soyops.config import Frozen
from soyops.data.dataset import Dataset
from soyops.training.settings import AugmentationSettings

_WANTED_SMALL_BOX = 32  # pixels a side, for the smallest tenth of the boxes
_IMAGE_SIZES = (320, 1280)
_MIN_CROP = 192


class Plan(Frozen):
    image_size: int  # the longer side of a photo, in training and in use
    crop_size: int  # the side of the square views that are cut from photos of that size
    views_an_epoch: int  # an epoch shows as many pixels as the training photos hold
    augmentation: AugmentationSettings


def plan_training(dataset: Dataset, settings: AugmentationSettings) -> Plan:
    photos = dataset.subset("train").photos
    relative = relative_boxes(dataset)

    native = np.median([max(photo.size_wh) for photo in photos])
    wanted = np.clip(_WANTED_SMALL_BOX / np.quantile(np.sqrt(relative.areas), 0.1), *_IMAGE_SIZES)
    image_size = settings.image_size or _whole_strides(min(wanted, native))
    large_box = np.quantile(relative.sizes_wh.max(axis=1), 0.9) * image_size
    whole = settings.views == "whole"
    crop_size = settings.crop_size or min(image_size, _whole_strides(max(_MIN_CROP, 1.75 * large_box)))
    crop_size = image_size if whole else crop_size

    pixels = sum(image_size**2 * min(photo.size_wh) / max(photo.size_wh) for photo in photos)
    views = max(len(photos), round(pixels / crop_size**2)) * (1 + settings.dataaug)
    return Plan(image_size=image_size, crop_size=crop_size, views_an_epoch=views, augmentation=settings)


def relative_boxes(dataset: Dataset) -> Boxes:
    """The training split's objects, as shares of their photo's longer side."""
    boxes = Boxes.join([photo.boxes.scaled(*(1 / max(photo.size_wh),) * 2) for photo in dataset.subset("train").photos])
    return boxes[~boxes.ignore]


def _whole_strides(size: float) -> int:
    return max(64, 32 * math.ceil(size / 32))
