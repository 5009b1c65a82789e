"""What the network sees: augmented views of the training split, each a function of the seed and its number."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soyops.boxes import Boxes
from soyops.data.dataset import Dataset
from soyops.training.colour import shift_hsv
from soyops.training.geometry import Matrix, View, scale, shift, swap_axes, warp
from soyops.training.pasting import paste_object
from soyops.training.photo_cache import PhotoCache
from soyops.training.plan import Plan

_CACHE_BYTES = 1_500_000_000


class TrainingViews:
    def __init__(self, dataset: Dataset, plan: Plan, seed: int, cache_bytes: int = _CACHE_BYTES) -> None:
        self._photos = dataset.subset("train").photos
        self._cache = PhotoCache(self._photos, plan.image_size, cache_bytes)
        self._settings = plan.augmentation
        self._size = plan.crop_size
        self._seed = seed
        # For each class that occurs, the (photo, row) of each of its boxes.
        boxes = Boxes.join([photo.boxes for photo in self._photos])
        places = np.array([(index, row) for index, photo in enumerate(self._photos) for row in range(len(photo.boxes))])
        self._objects = [
            places[(boxes.class_ids == class_id) & ~boxes.ignore]
            for class_id in np.unique(boxes.class_ids[~boxes.ignore])
        ]

    def __getitem__(self, number: int) -> View:
        random, settings = np.random.default_rng([self._seed, number]), self._settings
        view = self._crop(random)
        for _ in range(random.integers(settings.paste + 1)):
            view = paste_object(
                view, *self._any_object(random), self._turn(random) @ scale(*self._zoom(random)), random
            )
        hue, saturation, value = random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)
        return View(shift_hsv(view.pixels, hue, 1 + saturation, 1 + value), view.boxes)

    def _whole(self, index: int) -> View:
        pixels, photo = self._cache[index], self._photos[index]
        width, height = photo.size_wh
        return View(pixels, photo.boxes.scaled(pixels.shape[1] / width, pixels.shape[0] / height))

    def _any_object(self, random: Generator) -> tuple[View, int]:
        """Every class is as likely as any other, so that rare ones are seen often."""
        places = self._objects[random.integers(len(self._objects))]
        index, row = places[random.integers(len(places))]
        return self._whole(index), row

    def _crop(self, random: Generator) -> View:
        factors = self._zoom(random)
        reach = self._size / 2 / factors
        if random.random() < self._settings.balanced_share:
            whole, row = self._any_object(random)
            box = whole.boxes.xyxy[row]
            slack = (reach - (box[2:] - box[:2]) / 2).clip(0)
            centre = (box[:2] + box[2:]) / 2 + random.uniform(-1, 1, 2) * slack
        else:
            whole = self._whole(int(random.integers(len(self._photos))))
            centre = random.uniform(0, 1, 2) * whole.size_wh
        # The crop stays inside the photo or, where it is the larger of the two, around it.
        centre = centre.clip(*np.sort([reach, whole.size_wh - reach], axis=0))
        matrix = shift(self._size / 2, self._size / 2) @ self._turn(random) @ scale(*factors) @ shift(*-centre)
        return warp(whole, matrix, (self._size, self._size))

    def _zoom(self, random: Generator) -> NDArray[np.float64]:
        stretch = self._settings.stretch ** random.uniform(-1, 1)
        return np.exp(random.uniform(*np.log(self._settings.zoom))) * np.array([stretch, 1 / stretch])

    def _turn(self, random: Generator) -> Matrix:
        settings = self._settings
        allowed = (settings.flip_left_right, settings.flip_up_down, settings.quarter_turns)
        flip_x, flip_y, turn = (random.random(3) < 0.5) & allowed
        flips = scale(-1 if flip_x else 1, -1 if flip_y else 1)
        return swap_axes() @ scale(1, -1) @ flips if turn else flips
