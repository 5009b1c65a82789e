"""Crops of each class's errors, with the rare classes first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from soyops.core.images import decode_image
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.examples import Example, Examples
from soyops.reports.mistakes import caption_of
from soyops.reports.page import photo_uri

_SIDE = 128
_MARGIN, _LEAST_WINDOW = 1.6, 48
_MOST_CLASSES = 10


@dataclass(frozen=True)
class Crop:
    example: Example
    photo: str
    uri: str
    window_xywh: list[int]


Gallery = tuple[Examples, list[Crop]]


def crop_galleries(examples: Sequence[Examples], dataset: Dataset) -> dict[str, list[Gallery]]:
    """By class. Each photo is decoded once."""
    counts = dict(zip(dataset.classes, dataset.box_counts().tolist(), strict=True))
    rarest = sorted(dict.fromkeys(one.label for one in examples), key=counts.__getitem__)[:_MOST_CLASSES]
    photos, wanted = {photo.sha256: photo for photo in dataset.photos}, defaultdict(list)
    for example in (example for one in examples if one.label in rarest for example in one.shown):
        wanted[example.sha256].append(example)
    cropped = map_in_threads(lambda sha256: _crops(photos[sha256], wanted[sha256]), wanted)
    crops = {id(crop.example): crop for of_photo in cropped for crop in of_photo}
    return {
        label: [(one, [crops[id(example)] for example in one.shown]) for one in examples if one.label == label]
        for label in rarest
    }


def _crops(photo: Photo, examples: Sequence[Example]) -> list[Crop]:
    windows = [_window(example, photo.size_wh) for example in examples]
    pixels = decode_image(photo.path, scale=min(1, _SIDE / min(max(window[2:]) for window in windows))).pixels
    scale, crops = pixels.shape[1] / photo.size_wh[0], []
    for example, window in zip(examples, windows, strict=True):
        left, top, width, height = (int(value * scale) for value in window)
        part = pixels[top : top + max(1, height), left : left + max(1, width)]
        small = cv2.resize(part, (min(_SIDE, part.shape[1]), min(_SIDE, part.shape[0])), interpolation=cv2.INTER_AREA)
        crops.append(Crop(example, caption_of(photo.name), photo_uri(np.asarray(small, np.uint8)), window))
    return crops


def _window(example: Example, size_wh: tuple[int, int]) -> list[int]:
    """A square around the boxes, moved and cut to lie within the photo."""
    corners = np.array([box for box in (example.labelled, example.detected) if box]).reshape(-1, 2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    sides = np.minimum(max(_LEAST_WINDOW, _MARGIN * (high - low).max()), size_wh)
    return [int(value) for value in (*((low + high - sides) / 2).clip(0, size_wh - sides), *sides)]
