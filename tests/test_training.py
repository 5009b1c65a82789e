import copy
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.outlines import Outlines
from soyops.data.dataset import Dataset, Photo
from soyops.inference.suppression import SuppressionSettings
from soyops.inference.tiling import Tiling
from soyops.models.catalogue import build_network
from soyops.storage.base import FolderStore
from soyops.training.ancestry import Ancestry
from soyops.training.batches import choose_batch_size, stack_views
from soyops.training.checkpoints import CheckpointStore
from soyops.training.cpu_layers import speed_up_layers
from soyops.training.hardware import gpu_fault
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import plan_training
from soyops.training.pretrained import find_backbone_weights
from soyops.training.settings import AugmentationSettings, Budget, TrainingSettings
from soyops.training.trainer import train
from soyops.training.views import TrainingViews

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


def test_the_papers_optimiser_and_a_teacher_also_go_on_to_the_same_weights(tray_dataset, bundle, tmp_path):
    settings = TrainingSettings(arch="swim", optimiser="sgd", batch_size=2, budget=Budget(steps=24))
    parts = tray_dataset, plan_training(tray_dataset, SMALL), settings, SuppressionSettings()
    ancestry, checkpoints = Ancestry(teacher=bundle), CheckpointStore("key", FolderStore(tmp_path), None, print)
    train(*parts, tmp_path / "unbroken", ancestry)
    with pytest.raises(SoyOpsError, match="stopped at step 21"):
        train(
            *parts,
            tmp_path / "broken",
            ancestry,
            lambda _: signal.raise_signal(signal.SIGTERM),
            checkpoints=checkpoints,
        )
    assert [one.step for one in train(*parts, tmp_path / "broken", ancestry, checkpoints=checkpoints).history] == [
        20,
        21,
        24,
    ]
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("unbroken", "broken")}) == 1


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


@pytest.mark.parametrize("source", ["pretrained", "imagenet"])
def test_local_backbone_weights_give_the_pretrained_network(tray_dataset, tmp_path, source):
    local = tmp_path / "saved.safetensors"
    local.write_bytes(find_backbone_weights(TrainingSettings(backbone_weights=source)).read_bytes())
    untrained = {"budget": Budget(steps=0)}
    expected = run(tray_dataset, tmp_path, backbone_weights=source, **untrained)[1]
    assert run(tray_dataset, tmp_path, backbone_weights=str(local), **untrained)[1] == expected
    assert run(tray_dataset, tmp_path, **untrained)[1] != expected
    local.write_bytes(b"not weights")
    with pytest.raises(InputError, match=r"saved\.safetensors"):
        run(tray_dataset, tmp_path, backbone_weights=str(local), **untrained)


@pytest.mark.parametrize(
    ("photo_side", "box_side", "image_size", "crop_size"),
    [
        (640, 20, 640, 192),
        (4000, 2000, 320, 288),
        (4000, 160, 960, 192),
        (4000, 80, 1280, 192),
        (4000, 30, 2688, 192),
        (100, 50, 128, 128),
    ],
)
def test_sizes_follow_from_the_training_boxes(photo_side, box_side, image_size, crop_size):
    photo = Photo("a", "a", Path("a"), (photo_side, photo_side), Boxes([[0, 0, box_side, box_side]], [0]), "a", "train")
    held_out = replace(photo, boxes=Boxes([[0, 0, 1, 1]] * 9, [0] * 9), split="test")
    plan = plan_training(Dataset(("a",), (photo, held_out)), AugmentationSettings())
    assert (plan.image_size, plan.crop_size) == (image_size, crop_size)
    assert (plan.wide_size, plan.tiling) == (None, Tiling(size=1280, overlap=192) if image_size > 1280 else None)


def test_a_few_huge_objects_get_wide_views_of_as_many_pixels(photo):
    boxes = Boxes([[0, 0, 40, 40]] * 30 + [[0, 0, 500, 500]], [0] * 31)
    dataset = Dataset(("a",), (Photo("a", "a", photo, (768, 576), boxes, "a", "train"),))
    views = TrainingViews(dataset, plan_training(dataset, AugmentationSettings()), 0)
    assert [[view.size_wh for view in views.batch(step, 8)] for step in (1, 2)] == [[(192, 192)] * 8, [(384, 384)] * 2]
    assert plan_training(dataset, AugmentationSettings(wide_views=False)).wide_size is None


@pytest.mark.parametrize("arch", ["sprout", "swim"])
def test_the_quicker_cpu_layers_give_pytorchs_own_outputs_and_gradients(arch):
    torch.manual_seed(0)
    weights = find_backbone_weights(TrainingSettings(arch=arch, backbone_weights="imagenet"))
    plain = build_network(arch, 2, backbone_weights=weights).double().train()  # in fp32, rounding tips ReLUs
    quick, pixels = copy.deepcopy(plain), torch.rand(3, 3, 96, 160, dtype=torch.float64)
    speed_up_layers(quick)
    assert {type(layer) for layer in quick.modules()} > {type(layer) for layer in plain.modules()}
    outputs = [network.head(network.body.neck(network.body.backbone_maps(pixels)[1:])) for network in (plain, quick)]
    losses = [sum(level.square().mean() for level in levels) for levels in outputs]
    torch.autograd.backward(losses)
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-4)
    for (name, theirs), ours in zip(plain.named_parameters(), quick.parameters(), strict=True):
        if theirs.ndim == 4 and theirs.requires_grad:
            assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm(), name


def test_sgd_outlives_an_fp16_overflow_in_its_first_step(tray_dataset):
    torch.manual_seed(0)
    network, settings = build_network("swim", 4), TrainingSettings(arch="swim", optimiser="sgd", batch_size=2)
    optimiser = Optimiser(Objective(network, None, 1, torch.float16), settings, pretrained_backbone=False)
    optimiser.restore({}, torch.amp.GradScaler("cpu", init_scale=2.0**100).state_dict())
    batch = stack_views(TrainingViews(tray_dataset, plan_training(tray_dataset, SMALL), 0).batch(0, 2))
    before = copy.deepcopy(list(network.parameters()))
    optimiser.step(*batch, rate=1)
    assert all(map(torch.equal, network.parameters(), before, strict=True))
    moments = optimiser.state()[0]
    assert len(moments) == len(before)
    assert not any(moment.any() for moment in moments.values())

    optimiser.restore({}, torch.amp.GradScaler("cpu", init_scale=1.0).state_dict())
    optimiser.step(*batch, rate=1)
    assert not all(map(torch.equal, network.parameters(), before, strict=True))
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
@pytest.mark.parametrize("is_listed", [False, True], ids=["an old driver", "a card that runs no kernel"])
def test_a_gpu_that_cannot_be_used_is_named(is_listed, tray_dataset, tmp_path, monkeypatch, request):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_listed)
    gpu_fault.cache_clear()
    request.addfinalizer(gpu_fault.cache_clear)
    record, _ = run(tray_dataset, tmp_path, budget=Budget(steps=0))
    assert record.device.startswith("cpu")
    assert "runs on the CPU" in record.notes[-1]
    with pytest.raises(InputError, match="cannot use this machine's GPU"):
        run(tray_dataset, tmp_path, device="cuda")


@pytest.mark.parametrize(
    ("device", "cores", "processes", "settings", "wanted"),
    [
        ("cpu", 16, 1, {}, 16),
        ("cpu", 16, 3, {}, 15),
        ("cuda", 16, 1, {}, 64),
        ("cuda", 3, 1, {}, 32),
        ("cuda", 16, 2, {}, 128),
        ("cuda", 16, 1, {"batch_size": 8}, 8),
        ("cuda", 16, 1, {"optimiser": "sgd"}, 16),
    ],
)
def test_the_batch_follows_the_device_and_its_loaders(device, cores, processes, settings, wanted, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    assert choose_batch_size(TrainingSettings(**settings), torch.device(device), processes) == wanted


def test_outlines_are_learned_where_the_data_has_them_unless_turned_off(tray_dataset, tmp_path):
    def outlined(photo):
        rings = [[box[[0, 1, 2, 1, 2, 3]]] for box in photo.boxes.xyxy]
        return replace(photo, boxes=photo.boxes.replace(outlines=Outlines.of(rings)))

    # A set may mix boxes and outlines, so that a batch has none.
    photos = tuple(outlined(photo) if place % 2 else photo for place, photo in enumerate(tray_dataset.photos))
    mixed, budget = replace(tray_dataset, photos=photos), Budget(steps=3)
    for dataset, settings, learns in [
        (mixed, {}, True),
        (mixed, {"outlines": False}, False),
        (tray_dataset, {}, False),
    ]:
        record, weights = run(dataset, tmp_path, budget=budget, **settings)
        assert (
            record.processing.outlines
            == (b"mask_head" in weights)
            == ("loss/mask" in record.history[0].figures)
            == learns
        )
