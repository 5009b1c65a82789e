"""Makes the weights that `sprout` starts from: a detector of rendered scenes and real photos.

python benchmarks/pretrain.py WORKSPACE... --out FOLDER [--steps N] [--scenes N]

Only each workspace's training split is read. The same command goes on after a stop.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import timm
import torch
from scenes import CLASSES, SIDE, render_scene
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import normalize

from soyops.core.boxes import Boxes
from soyops.core.files import write_atomically
from soyops.core.images import encode_jpeg
from soyops.core.outlines import Outlines
from soyops.data.dataset import Dataset, Photo
from soyops.data.store import load_dataset
from soyops.inference.learned import Seen
from soyops.models.catalogue import build_network
from soyops.models.mask_head import mask_loss
from soyops.models.network import Network, Targets
from soyops.models.sprout import SproutBody, SproutHead
from soyops.storage.base import FolderStore
from soyops.training.batches import endless_batches
from soyops.training.checkpoints import CheckpointStore
from soyops.training.distributed import SINGLE_PROCESS
from soyops.training.hardware import choose_device, choose_dtype, tune_for_training
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import plan_training
from soyops.training.pretrained import find_backbone_weights, hub_weights
from soyops.training.record import Progress
from soyops.training.schedule import Schedule
from soyops.training.settings import AugmentationSettings, Budget, TrainingSettings
from soyops.training.state import TrainingState
from soyops.training.trainer import TrainingLoop
from soyops.training.views import TrainingViews
from soyops.training.weights import copy_weights

FOUNDATION = "vit_small_patch14_dinov2.lvd142m"
CLASS_GAIN = 0.6  # since each box is learned under two classes
WEIGHT_FACTOR = 0.3
REAL_SHARE = 0.4  # of the views
AUGMENTATION = AugmentationSettings(
    image_size=SIDE, crop_size=192, wide_views=False, zoom=(0.55, 1.6), hue=0.04, balanced_share=0.1, paste=1
)


class Distillation(nn.Module):
    """How far the backbone is from telling DINOv2's features, which know far more of the world than these photos."""

    def __init__(self, network: Network, weight: float) -> None:
        super().__init__()
        overlay = {"file": str(hub_weights(FOUNDATION))}
        foundation: Any = timm.create_model(
            FOUNDATION, pretrained=True, pretrained_cfg_overlay=overlay, dynamic_img_size=True
        )
        self.foundation: Any = foundation.eval().requires_grad_(False)
        assert isinstance(network.body, SproutBody)
        channels, width = sum(network.body.backbone.channels[-2:]), foundation.num_features
        self.projection = nn.Sequential(nn.Conv2d(channels, width, 1), nn.GELU(), nn.Conv2d(width, width, 1))
        self._weight = weight

    def forward(self, pixels: Tensor, backbone: list[Tensor]) -> Tensor:
        middle, coarse = backbone[-2:]
        with torch.no_grad():  # resized, so that each of its patches of 14 pixels is a cell of stride 16
            images = functional.interpolate(pixels.permute(0, 3, 1, 2) / 255, scale_factor=14 / 16, mode="bilinear")
            images = normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
            (theirs,) = self.foundation.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
            theirs = theirs - theirs.mean(dim=(0, 2, 3), keepdim=True)
        ours = self.projection(torch.cat([middle, functional.interpolate(coarse, scale_factor=2.0)], dim=1))
        return self._weight * (1 - functional.cosine_similarity(ours.float(), theirs.float()).mean())


class PretrainingObjective(Objective):
    """The head's last class is "any object", which every class of a later run starts from."""

    def __init__(self, network: Network, foundation_weight: float, dtype: torch.dtype) -> None:
        super().__init__(network, None, 0, dtype)
        self.distillation = Distillation(network, foundation_weight) if foundation_weight else None

    def forward(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        head = self.network.head
        assert isinstance(head, SproutHead)
        with torch.autocast(pixels.device.type, self.dtype, enabled=self.dtype != torch.float32):
            maps = self.network.maps(pixels)
            distilled = {"foundation": self.distillation(pixels, maps.backbone)} if self.distillation else {}
        assigned, box_loss, logits = head.assign(maps.head, targets)
        assigned.class_targets[..., -1] = assigned.class_targets.amax(-1)
        losses = {"box": box_loss, "class": CLASS_GAIN * assigned.class_loss(logits), **distilled}
        if maps.mask is not None:
            losses["mask"] = mask_loss(
                maps.mask, targets.image_ids, targets.mask_frames, targets.masks, targets.mask_extents
            )
        return losses


def _scene(folder: Path, number: int) -> Photo:
    path, labels = folder / f"{number}.jpg", folder / f"{number}.labels"
    if not labels.exists():
        pixels, boxes = render_scene(number)
        write_atomically(path, encode_jpeg(pixels, 70 + number % 26))
        arrays = {"xyxy": boxes.xyxy, "class_ids": boxes.class_ids, "ignore": boxes.ignore}
        arrays |= {name: getattr(boxes.outlines, name) for name in Outlines.__slots__}
        write_atomically(labels, safetensors.numpy.save(arrays))
    stored = safetensors.numpy.load_file(labels)
    outlines = Outlines(**{name: stored[name] for name in Outlines.__slots__})
    boxes = Boxes(stored["xyxy"], stored["class_ids"], ignore=stored["ignore"], outlines=outlines)
    return Photo(path.name, path.name, path, (SIDE, SIDE), boxes, path.name, "train")


def mixture(real: Sequence[Dataset], scenes: int, folder: Path) -> Dataset:
    """Real photos are repeated to fill their share, which the sets divide by the square roots of their sizes."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        photos = list(pool.map(partial(_scene, folder), range(scenes), chunksize=16))
    classes: tuple[str, ...] = CLASSES
    total = sum(len(one.photos) ** 0.5 for one in real)
    for place, one in enumerate(real):
        named = replace(one, classes=tuple(f"{name} {place}" for name in one.classes))
        classes += named.classes
        repeats = scenes * REAL_SHARE / (1 - REAL_SHARE) / total / len(one.photos) ** 0.5
        photos += named.with_classes(classes).photos * max(1, round(repeats))
    return Dataset(classes, tuple(photos))


def shrink_convolutions(network: Network, trained: set[str]) -> None:
    """A norm undoes its convolution's scale, so the answers stay the same.

    Weights grow during a long run, and Adam's steps do not. Left large, they would learn a new crop far too slowly.
    """
    for name, block in network.named_modules():
        if f"{name}.conv.weight" in trained:
            (norm,) = (child for child in block.children() if isinstance(child, nn.BatchNorm2d))
            assert norm.running_mean is not None and norm.running_var is not None
            block.get_parameter("conv.weight").mul_(WEIGHT_FACTOR)
            norm.running_mean.mul_(WEIGHT_FACTOR)
            norm.running_var.mul_(WEIGHT_FACTOR**2)


def pretrain(
    datasets: Sequence[Dataset],
    folder: Path,
    budget: Budget,
    scenes: int,
    batch_size: int,
    foundation_weight: float,
    outlines: bool,
) -> None:
    real = [one.subset("train") for one in datasets]
    dataset = mixture(real, scenes, folder / "scenes")
    settings = TrainingSettings(
        backbone_weights="imagenet",
        budget=budget,
        batch_size=batch_size,
        backbone_rate_share=0.5,
        warm_up_steps=150,
        keep="last",
    )
    device = choose_device(settings)
    torch.manual_seed(settings.seed)
    network = build_network(
        "sprout", len(dataset.classes) + 1, None, find_backbone_weights(settings), outlines=outlines
    )
    objective = PretrainingObjective(network, foundation_weight, choose_dtype(settings, device))
    tune_for_training(objective, device)
    state = TrainingState(
        objective, Optimiser(objective, settings, pretrained_backbone=True), Schedule(settings, 1), batch_size
    )
    checkpoints = CheckpointStore("sprout", FolderStore(folder), None, print)
    if saved := checkpoints.read():
        state.restore(saved)

    def report(progress: Progress) -> None:
        if progress.step % 200 == 0 or progress.share_done == 1:
            figures = " ".join(f"{name} {value:.3f}" for name, value in progress.figures.items() if "loss" in name)
            print(f"step {progress.step}, {progress.seconds:.0f} s: {figures}", flush=True)

    views = TrainingViews(dataset, plan_training(dataset, AUGMENTATION), settings.seed)
    loop = TrainingLoop(state, settings, SINGLE_PROCESS, checkpoints, None, 1, report, print)
    loop.run(endless_batches(views, batch_size, device, state.counters.step))

    shrink_convolutions(
        state.average.network, trained={name for name, one in network.named_parameters() if one.requires_grad}
    )
    weights = copy_weights(state.average.network)
    for name in ("head.output.weight", "head.output.bias"):
        weights[name] = weights[name][[0, 1, 2, 3, -1]]
    # Half precision halves the file. It is too coarse for the norms' statistics.
    weights |= {name: one.half() for name, one in weights.items() if name.endswith(".weight") and one.ndim > 1}
    seen = Seen(photos=tuple(sorted(photo.sha256 for one in real for photo in one.photos)))
    write_atomically(folder / "sprout.safetensors", safetensors.torch.save(weights, {"seen": seen.model_dump_json()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspaces", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--scenes", type=int, default=1500)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--foundation-weight", type=float, default=0, help="above 0, also learn DINOv2's features")
    parser.add_argument("--outlines", action="store_true", help="also pretrain the mask head")
    arguments = parser.parse_args()
    datasets = [load_dataset(workspace / "data") for workspace in arguments.workspaces]
    pretrain(
        datasets,
        arguments.out,
        Budget(steps=arguments.steps),
        arguments.scenes,
        arguments.batch_size,
        arguments.foundation_weight,
        arguments.outlines,
    )


if __name__ == "__main__":
    main()
