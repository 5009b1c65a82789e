"""ESWIM's table 5 splits after augmenting, to show what that does. Nothing else in SoyOps may."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from soyops.data.dataset import Dataset, Photo
from soyops.inference.threads import map_in_threads
from soyops.training.plan import Plan
from soyops.training.views import TrainingViews


def augment_then_split(dataset: Dataset, plan: Plan, seed: int, folder: Path) -> tuple[Dataset, Plan]:
    """Deals the training and validation photos and their DataAug copies out at random. The test split stays clean."""
    pool = tuple(replace(photo, split="train") for photo in dataset.photos if photo.split in ("train", "validation"))
    views = TrainingViews(Dataset(dataset.classes, pool), plan, seed)
    count = len(pool) * (1 + plan.augmentation.dataaug)
    places = np.random.default_rng(seed).permutation(count)
    validation_count = count * len(dataset.subset("validation").photos) // len(pool)

    def write(number: int) -> Photo:
        copy, index = divmod(number, len(pool))
        view, path = views.photo(index, copy), folder / f"{number}.jpg"
        Image.fromarray(view.pixels).save(path, quality=95)
        name = f"{pool[index].sha256} copy {copy}"
        split = "validation" if places[number] < validation_count else "train"
        return Photo(name, name, path, view.size_wh, view.boxes, name, split)  # type: ignore[arg-type]

    photos = (*map_in_threads(write, range(count)), *dataset.subset("test").photos)
    already_augmented = plan.augmentation.model_copy(update={"dataaug": 0})
    return Dataset(dataset.classes, photos), plan.model_copy(update={"augmentation": already_augmented})
