"""The detector that `sprout` starts from, and what it had seen."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from soyops.core.boxes import pairwise_iou
from soyops.core.errors import InputError
from soyops.core.images import decode_image
from soyops.data.dataset import Dataset
from soyops.inference.processing import detect
from soyops.inference.suppression import SuppressionSettings
from soyops.training.ancestry import starting_weights
from soyops.training.plan import plan_training
from soyops.training.pretrained import SPROUT_WEIGHTS, seen_in_pretraining
from soyops.training.settings import AugmentationSettings, Budget, TrainingSettings
from soyops.training.trainer import train
from soyops.training.validation import TorchRuntime
from soyops.training.weights import load_network

SEEN = seen_in_pretraining(SPROUT_WEIGHTS)


def untrained(dataset, folder, **settings):
    plan = plan_training(dataset, AugmentationSettings())
    return train(dataset, plan, TrainingSettings(budget=Budget(steps=0), **settings), SuppressionSettings(), folder)


def with_a_seen_photo(dataset, split):
    first = dataset.subset(split).photos[0]
    photos = (replace(photo, sha256=SEEN.photos[0]) if photo is first else photo for photo in dataset.photos)
    return Dataset(dataset.classes, tuple(photos))


def test_it_finds_objects_of_a_new_kind_before_any_training_or_download(tray_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("soyops.training.pretrained.hub_weights", None)
    record = untrained(tray_dataset, tmp_path)
    runtime = TorchRuntime(load_network(tmp_path, "sprout", None, len(record.classes)))
    photo = tray_dataset.subset("test").photos[0]
    best = detect(decode_image(photo.path), runtime, record.processing, 0.005)[: len(photo.boxes)]
    assert np.mean(pairwise_iou(photo.boxes, best).max(axis=1) >= 0.5) > 0.5
    assert record.notes == []


def test_a_model_records_what_was_seen_in_pretraining_and_says_when_that_is_its_own_data(tray_dataset, tmp_path):
    record = untrained(with_a_seen_photo(tray_dataset, "train"), tmp_path)
    assert set(SEEN.photos) < set(record.learned.train.photos)
    assert "has learned from some of these training photos" in record.notes[0]


@pytest.mark.parametrize("split", ["validation", "test"])
def test_it_is_passed_over_where_it_has_seen_a_held_out_group(tray_dataset, split):
    start = starting_weights(TrainingSettings(), with_a_seen_photo(tray_dataset, split))
    assert start.path != SPROUT_WEIGHTS
    assert start.seen is None
    assert "starts from ImageNet" in start.notes[0]


def test_it_has_seen_neither_potato_nor_a_scored_group(real_photos):
    def seen_among(pattern):
        files = list(real_photos.glob(pattern))
        assert files, pattern
        return sum(hashlib.sha256(file.read_bytes()).hexdigest() in SEEN.photos for file in files)

    scored = ["potato/**/*.jpg", "growingsoy/**/*GX010110*", "growingsoy/**/*GX010226*"]
    scored += ["pear/**/*DSC_140[89]*.jpg", "pear/**/*DSC_141[0-5]*.jpg"]
    assert [seen_among(pattern) for pattern in scored] == [0] * len(scored)
    assert seen_among("growingsoy/**/*.jpg") > 0


def test_another_network_refuses_it(tray_dataset, tmp_path):
    with pytest.raises(InputError, match="another architecture or backbone"):
        untrained(tray_dataset, tmp_path, backbone="resnet18.a1_in1k", backbone_weights=str(SPROUT_WEIGHTS))
