from dataclasses import replace
from pathlib import Path

import pytest

from soyops.boxes import Boxes
from soyops.data.dataset import Dataset, Photo
from soyops.errors import InputError, SoyOpsError
from soyops.inference.suppression import SuppressionSettings
from soyops.training.plan import plan_training
from soyops.training.pretrained import find_backbone_weights
from soyops.training.settings import AugmentationSettings, Budget, TrainingSettings
from soyops.training.trainer import train

SMALL = AugmentationSettings(image_size=192, crop_size=64)


def run(dataset, folder, **settings):
    settings = TrainingSettings(**{"backbone_weights": "none", "batch_size": 2, **settings})
    record = train(dataset, plan_training(dataset, SMALL), settings, SuppressionSettings(), folder)
    return record, (folder / "weights.safetensors").read_bytes()


def test_a_run_in_minutes_is_rebuilt_exactly_from_its_record_without_the_test_split(tray_dataset, tmp_path):
    record, weights = run(tray_dataset, tmp_path, budget=Budget(minutes=0.05))
    assert record.steps > 0
    photos = tuple(replace(p, path=Path("unreadable")) if p.split == "test" else p for p in tray_dataset.photos)
    blind = Dataset(tray_dataset.classes, photos)
    assert run(blind, tmp_path, budget=record.settings.budget)[1] == weights
    assert run(blind, tmp_path, budget=record.settings.budget, seed=1)[1] != weights


def test_training_stops_early_when_validation_does_not_improve(tray_dataset, tmp_path):
    unfindable = Boxes([[0, 0, 0.5, 0.5]], [0])
    photos = tuple(replace(p, boxes=unfindable) if p.split == "validation" else p for p in tray_dataset.photos)
    record, _ = run(Dataset(tray_dataset.classes, photos), tmp_path, budget=Budget(steps=5000), patience=1)
    validated = [progress.step for progress in record.history if "validation/map50" in progress.figures]
    assert len(validated) == 2
    assert record.settings.budget == Budget(steps=5000, stop_after=validated[-1])


def test_a_loss_that_is_not_finite_stops_with_its_cause(tray_dataset, tmp_path):
    with pytest.raises(SoyOpsError, match="diverged"):
        run(tray_dataset, tmp_path, budget=Budget(steps=100), learning_rate=1e30)


def test_local_backbone_weights_give_the_pretrained_network(tray_dataset, tmp_path):
    local = tmp_path / "saved.safetensors"
    local.write_bytes(find_backbone_weights(TrainingSettings()).read_bytes())
    untrained = {"budget": Budget(steps=0)}
    expected = run(tray_dataset, tmp_path, backbone_weights="pretrained", **untrained)[1]
    assert run(tray_dataset, tmp_path, backbone_weights=str(local), **untrained)[1] == expected
    assert run(tray_dataset, tmp_path, **untrained)[1] != expected
    local.write_bytes(b"not weights")
    with pytest.raises(InputError, match=r"saved\.safetensors"):
        run(tray_dataset, tmp_path, backbone_weights=str(local), **untrained)


@pytest.mark.parametrize(
    ("photo_side", "box_side", "image_size", "crop_size"),
    [(640, 20, 640, 192), (4000, 2000, 320, 288), (4000, 160, 800, 192), (4000, 30, 1280, 192), (100, 50, 128, 128)],
)
def test_sizes_follow_from_the_training_boxes(photo_side, box_side, image_size, crop_size):
    photo = Photo("a", "a", Path("a"), (photo_side, photo_side), Boxes([[0, 0, box_side, box_side]], [0]), "a", "train")
    held_out = replace(photo, boxes=Boxes([[0, 0, 1, 1]] * 9, [0] * 9), split="test")
    plan = plan_training(Dataset(("a",), (photo, held_out)), AugmentationSettings())
    assert (plan.image_size, plan.crop_size) == (image_size, crop_size)
