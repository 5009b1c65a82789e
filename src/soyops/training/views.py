"""What the network sees: augmented views of the training split, each a function of the seed and its number."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import fitted_size
from soyops.data.dataset import Dataset
from soyops.training.dataaug import dataaug_copy
from soyops.training.photo_cache import PhotoCache
from soyops.training.plan import Plan
from soyops.training.transforms import Matrix, View, mosaic, paste_object, rotation, scale, shift, shift_hsv, warp

_CACHE_BYTES = 10_000_000_000
_WIDE_EVERY = 3
_VIEW_STREAM, _COPY_STREAM, _ORDER_STREAM = range(3)


class TrainingViews:
    def __init__(self, dataset: Dataset, plan: Plan, seed: int, cache_bytes: int = _CACHE_BYTES) -> None:
        self._photos = dataset.subset("train").photos
        self._cache = PhotoCache(self._photos, plan.image_size, cache_bytes)
        self._boxes = [
            photo.boxes.replace(outlines=photo.boxes.outlines if plan.outlines else None).scaled(
                *np.divide(fitted_size(photo.size_wh, plan.image_size), photo.size_wh)
            )
            for photo in self._photos
        ]
        self._settings = plan.augmentation
        self._size = plan.crop_size
        self._wide_size = plan.wide_size
        self._seed = seed
        self._copies = 1 + plan.augmentation.dataaug
        self._order: tuple[int, NDArray[np.int64]] | None = None
        # For each class that occurs, the (photo, row) of each of its boxes.
        boxes = Boxes.join(self._boxes)
        places = np.array([(index, row) for index, photo in enumerate(self._photos) for row in range(len(photo.boxes))])
        self._objects = [
            places[(boxes.class_ids == class_id) & ~boxes.ignore]
            for class_id in np.unique(boxes.class_ids[~boxes.ignore])
        ]

    def __getitem__(self, number: int) -> View:
        return self._view(number, self._size)

    def batch(self, step: int, batch_size: int, rank: int = 0, processes: int = 1) -> list[View]:
        """Now and then it spends its pixels on fewer, wider views, in which the largest objects fit whole."""
        size = self._wide_size if self._wide_size and step % _WIDE_EVERY == _WIDE_EVERY - 1 else self._size
        count = max(2, round(batch_size * (self._size / size) ** 2 / processes))
        return [self._view(step * batch_size + rank * count + offset, size) for offset in range(count)]

    def _view(self, number: int, size: int) -> View:
        random, settings = np.random.default_rng([_VIEW_STREAM, self._seed, number]), self._settings
        view = self._crop(number, size, random) if settings.views == "crops" else self._whole(number, random)
        for _ in range(random.integers(round(settings.paste * (size / self._size) ** 2) + 1)):
            view = paste_object(
                view, *self._any_object(random), self._turn(random) @ scale(*self._zoom(random)), random
            )
        if not (settings.hue or settings.saturation or settings.brightness):
            return view
        hue, saturation, value = random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)
        return View(shift_hsv(view.pixels, hue, 1 + saturation, 1 + value), view.boxes)

    def photo(self, index: int, copy: int = 0) -> View:
        """At the training size. Copy 0 is the photo itself, and the others are its fixed DataAug copies."""
        view = View(self._cache[index], self._boxes[index])
        if not copy:
            return view
        reduction = view.size_wh[0] / self._photos[index].size_wh[0]
        return dataaug_copy(view, reduction, np.random.default_rng([_COPY_STREAM, self._seed, index, copy]))

    def _photo_in_turn(self, number: int) -> View:
        """Every photo and copy comes once before any comes again."""
        count = len(self._photos) * self._copies
        lap, place = divmod(number, count)
        if self._order is None or self._order[0] != lap:
            self._order = lap, np.random.default_rng([_ORDER_STREAM, self._seed, lap]).permutation(count)
        return self.photo(*divmod(int(self._order[1][place]), self._copies))

    def _any_object(self, random: Generator) -> tuple[View, int]:
        """Every class is as likely as any other, so that rare ones are seen often."""
        places = self._objects[random.integers(len(self._objects))]
        index, row = places[random.integers(len(places))]
        return self.photo(index), row

    def _crop(self, number: int, size: int, random: Generator) -> View:
        factors = self._zoom(random)
        reach = size / 2 / factors
        if random.random() < self._settings.balanced_share:
            source, row = self._any_object(random)
            box = source.boxes.xyxy[row]
            slack = (reach - (box[2:] - box[:2]) / 2).clip(0)
            centre = (box[:2] + box[2:]) / 2 + random.uniform(-1, 1, 2) * slack
        else:
            source = self._source(number, random)
            centre = random.uniform(0, 1, 2) * source.size_wh
        # The crop stays inside the photo or, where it is the larger of the two, around it.
        return self._frame(
            source, centre.clip(*np.sort([reach, source.size_wh - reach], axis=0)), factors, size, random
        )

    def _whole(self, number: int, random: Generator) -> View:
        source = self._source(number, random)
        # A mosaic is larger than the view, which wanders over it so that its seams fall anywhere.
        reach = (np.subtract(source.size_wh, self._size) / 2).clip(0) + self._settings.translate * self._size
        centre = np.divide(source.size_wh, 2) + random.uniform(-1, 1, 2) * reach
        return self._frame(source, centre, self._zoom(random), self._size, random)

    def _source(self, number: int, random: Generator) -> View:
        source = self._photo_in_turn(number)
        if random.random() >= self._settings.mosaic:
            return source
        others = random.integers((len(self._photos), self._copies), size=(3, 2)).tolist()
        return mosaic([source, *(self.photo(index, copy) for index, copy in others)])

    def _frame(
        self, source: View, centre: NDArray[np.float64], zoom: NDArray[np.float64], size: int, random: Generator
    ) -> View:
        matrix = shift(size / 2, size / 2) @ self._turn(random) @ scale(*zoom) @ shift(*-centre)
        return warp(source, matrix, (size, size))

    def _zoom(self, random: Generator) -> NDArray[np.float64]:
        stretch = self._settings.stretch ** random.uniform(-1, 1)
        return np.exp(random.uniform(*np.log(self._settings.zoom))) * np.array([stretch, 1 / stretch])

    def _turn(self, random: Generator) -> Matrix:
        settings = self._settings
        allowed = (settings.flip_left_right, settings.flip_up_down, settings.quarter_turns)
        flip_x, flip_y, turn = (random.random(3) < 0.5) & allowed
        return rotation(90 if turn else 0) @ scale(-1 if flip_x else 1, -1 if flip_y else 1)


class ReplayingViews(TrainingViews):
    """A field's few photos fill a set share of every batch, and the base data the rest."""

    def __init__(self, dataset: Dataset, plan: Plan, seed: int, cache_bytes: int) -> None:
        super().__init__(dataset.base_part(), plan, seed, cache_bytes)
        self._field = TrainingViews(dataset.field_part(), plan, seed, cache_bytes)

    def _view(self, number: int, size: int) -> View:
        before, after = (int(count * self._settings.field_share) for count in (number, number + 1))
        return self._field._view(before, size) if after > before else super()._view(number - before, size)


def open_views(dataset: Dataset, plan: Plan, seed: int, cache_bytes: int = _CACHE_BYTES) -> TrainingViews:
    replays = plan.augmentation.field_share and dataset.field_part().subset("train").box_counts().any()
    return (ReplayingViews if replays else TrainingViews)(dataset, plan, seed, cache_bytes)
