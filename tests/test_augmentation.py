import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.data.dataset import Dataset, Photo
from soyops.training import batches
from soyops.training.dataaug import add_photon_noise, dataaug_copy, dataaug_matrix
from soyops.training.photo_cache import PhotoCache
from soyops.training.plan import plan_training
from soyops.training.settings import AugmentationSettings
from soyops.training.transforms import View, cut_to_frame, rotation, scale, shear, shift, warp
from soyops.training.views import TrainingViews
from soyops.workspace.presets import RECIPES

seeds = st.integers(0, 10**6)


def painted(seed):
    """On black: a red box of class 0 and a blue one of class 1, far enough apart never to be confused."""
    random, pixels, xyxy = np.random.default_rng(seed), np.zeros((192, 256, 3), np.uint8), []
    for class_id in (0, 1):
        left, top = random.integers((30, 30), (50, 100)) + np.array([130 * class_id, 0])
        width, height = random.integers(24, 50, 2)
        pixels[top : top + height, left : left + width, 2 * class_id] = 255
        xyxy.append([left, top, left + width, top + height])
    return View(pixels, Boxes(xyxy, [0, 1]))


def mask(pixels, class_id):
    contrast = pixels[..., 2 * class_id].astype(int) - pixels[..., 2 - 2 * class_id]
    return contrast > max(30, contrast.max() / 2)


def extent(pixels, class_id):
    rows, columns = np.nonzero(mask(pixels, class_id))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(seeds, st.floats(-180, 180), st.floats(-10, 10), st.floats(0.6, 1.5), st.sampled_from([1, -1]))
def test_boxes_follow_their_pixels_through_any_map(seed, degrees, slant, zoom, flip):
    matrix = shift(256, 256) @ rotation(degrees) @ shear(slant) @ scale(zoom * flip, zoom) @ shift(-128, -96)
    pixels, boxes = warp(painted(seed), matrix, (512, 512))
    assert boxes.xyxy == pytest.approx(np.array([extent(pixels, 0), extent(pixels, 1)]), abs=1.6)


@pytest.mark.parametrize("matrix", [shift(256, 0) @ scale(-1, 1), shift(192, 0) @ rotation(90), shift(7, 3)])
def test_flips_turns_and_shifts_are_exact(matrix):
    pixels, boxes = warp(painted(0), matrix, (256, 256))
    assert boxes.xyxy.tolist() == [extent(pixels, 0), extent(pixels, 1)]


@given(seeds)
def test_dataaug_keeps_every_box_inside_and_on_its_pixels(seed):
    view = painted(seed)
    moved = view.boxes.transformed(dataaug_matrix(view, 5, np.random.default_rng(seed)))
    assert moved.xyxy == pytest.approx(moved.clipped(view.size_wh).xyxy, abs=1e-6)
    steps = moved.xyxy[:, :2].min(axis=0) / 5
    assert steps == pytest.approx(steps.round(), abs=1e-6)
    pixels, boxes = dataaug_copy(view, 1, np.random.default_rng(seed))
    assert boxes.xyxy == pytest.approx(np.array([extent(pixels, 0), extent(pixels, 1)]), abs=2)
    assert 0.39 < np.median(pixels[..., 0][mask(pixels, 0)]) / 255 < 0.91


@pytest.mark.parametrize(("lux", "level"), [(1000, 40), (1000, 160), (20000, 160)])
def test_noise_has_the_mean_and_variance_of_photon_counts(lux, level):
    noisy = add_photon_noise(np.full((200, 200, 3), level, np.uint8), lux, np.random.default_rng(0))
    assert noisy.mean() == pytest.approx(level, rel=0.015)
    assert noisy.var() == pytest.approx(level * 255 / (0.2 * lux), rel=0.15)


def test_a_box_that_is_mostly_cut_off_is_ignored_unless_it_is_huge():
    boxes = Boxes([[-2, 0, 18, 20], [-12, 30, 8, 50], [-100, 60, 100, 90], [-30, 0, -10, 9]], [0] * 4)
    assert cut_to_frame(boxes, (100, 100)).ignore.tolist() == [False, True, False]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, photos = tmp_path_factory.mktemp("painted"), []
    for number in range(4):
        pixels, boxes = painted(number)
        Image.fromarray(pixels).resize((512, 384), Image.Resampling.NEAREST).save(folder / f"{number}.png")
        photos.append(Photo(str(number), "", folder / f"{number}.png", (512, 384), boxes.scaled(2, 2), "", "train"))
    unreadable = [replace(photos[0], path=folder / "absent", split=split) for split in ("validation", "test", None)]
    return Dataset(("red", "blue"), (*unreadable, *photos))


@pytest.mark.parametrize("recipe", [None, "fei-yolo", "swim"])
@given(number=seeds)
def test_views_are_repeatable_and_their_boxes_cover_their_objects(dataset, recipe, number):
    settings = AugmentationSettings(**{**(RECIPES[recipe]["augmentation"] if recipe else {}), "image_size": 256})
    plan = plan_training(dataset, settings)
    pixels, boxes = TrainingViews(dataset, plan, 3, cache_bytes=0)[number]
    again = TrainingViews(dataset, plan, 3)[number]
    assert np.array_equal(pixels, again.pixels)
    assert boxes == again.boxes
    for class_id in (0, 1):
        objects, own = mask(pixels, class_id), boxes[boxes.class_ids == class_id]
        covered = np.zeros_like(objects)
        for left, top, right, bottom in (own.xyxy + np.array([-2, -2, 2, 2])).clip(0).astype(int):
            covered[top:bottom, left:right] = True
        assert (objects & ~covered).sum() <= 2 * plan.crop_size * (objects[[0, -1]].any() or objects[:, [0, -1]].any())
        for left, top, right, bottom in own.xyxy[~own.ignore].round().astype(int):
            assert objects[top:bottom, left:right].mean() > 0.5


def test_the_multiplier_gives_each_photo_that_many_fixed_copies(dataset):
    settings = AugmentationSettings(**RECIPES["swim"]["augmentation"] | {"dataaug": 2, "image_size": 256})
    plan = plan_training(dataset, settings)
    views = TrainingViews(dataset, plan, 0)
    epochs = [{views[number].pixels.tobytes() for number in range(start, start + 12)} for start in (0, 12)]
    assert plan.views_an_epoch == len(epochs[0]) == 12
    assert epochs[0] == epochs[1]
    assert pairwise_iou(views.photo(0).boxes, painted(0).boxes).diagonal().tolist() == [1, 1]


def test_cached_photos_are_read_once(dataset, tmp_path):
    photos = [replace(photo, path=Path(shutil.copy(photo.path, tmp_path))) for photo in dataset.subset("train").photos]
    uncached, cache = PhotoCache(photos, 160, max_bytes=0), PhotoCache(photos, 160, max_bytes=4 * 160 * 120 * 3)
    expected = [uncached[index] for index in range(4)]
    shutil.rmtree(tmp_path)
    assert all(np.array_equal(cache[index], expected[index]) for index in range(4))


def test_loader_workers_share_the_cache_and_give_the_same_batches(dataset, tmp_path, monkeypatch):
    photos = tuple(replace(one, path=Path(shutil.copy(one.path, tmp_path))) for one in dataset.subset("train").photos)
    plan = plan_training(dataset, AugmentationSettings(image_size=1024, crop_size=64))
    views = TrainingViews(replace(dataset, photos=photos), plan, 0)
    shutil.rmtree(tmp_path)
    assert len(pickle.dumps(views)) < views.photo(0).pixels.nbytes / 100
    expected = next(batches.endless_batches(views, 2, torch.device("cpu"), first_step=5))
    monkeypatch.setattr(batches, "loader_workers", lambda device: 1)
    pixels, targets = next(batches.endless_batches(views, 2, torch.device("cpu"), first_step=5))
    assert (torch.equal(pixels, expected[0]), torch.equal(targets.xyxy, expected[1].xyxy)) == (True, True)
