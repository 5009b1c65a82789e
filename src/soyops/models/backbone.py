"""A timm network as a source of feature maps."""

import logging
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from soyops.core.errors import InputError
from soyops.models.network import BACKBONE_STRIDES


class Backbone(nn.Module):
    features: Any  # timm adds attributes that no type declares
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        self.features = create_timm_model(name, weights, features_only=True)
        info = self.features.feature_info
        if not set(BACKBONE_STRIDES) <= set(info.reduction()) or not _takes_any_size(self.features):
            raise InputError(
                f"The backbone {name} gives no maps at strides {BACKBONE_STRIDES} for photos of any size. "
                "Choose a convolutional one, or a DINOv2."
            )
        self.levels = [info.reduction().index(stride) for stride in BACKBONE_STRIDES]
        self.channels: list[int] = [info.channels()[level] for level in self.levels]
        if name.startswith("mobilenetv4"):
            # Its last layer only widens the map for a classifier, at a tenth of the network's cost.
            self.channels[-1] = self.features.blocks[-1][0].conv.in_channels
            self.features.blocks[-1] = nn.Identity()
        self.frozen: list[nn.Module] = []
        if weights:
            self.freeze_stem()
        config = self.features.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("inverse_std", 1 / torch.tensor(config["std"]).view(1, 3, 1, 1))

    def freeze_stem(self) -> None:
        self.frozen = _stem(self.features)
        for module in self.frozen:
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def frozen_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each frozen convolution with the norm that alone takes its output. Only MobileNetV4's wiring is known."""
        if not (self.frozen and self.features.pretrained_cfg["architecture"].startswith("mobilenetv4_conv")):
            return []
        features = self.features
        return [(features.conv_stem, features.bn1), *((block.conv, block.bn1) for block in features.blocks[0])]

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, inverse_std = self.mean, self.inverse_std
        if self.training:  # a whole row at a time is far quicker than three numbers, but would not export
            row = images[:1, :, :1]
            mean, inverse_std = (torch.empty_like(row).copy_(part) for part in (mean, inverse_std))
        maps = self.features((images - mean) * inverse_std)
        return [maps[level] for level in self.levels]


@torch.no_grad()
def _takes_any_size(features: Any) -> bool:
    info = features.feature_info
    try:
        maps = features.eval()(torch.zeros(1, 3, 64, 96))
    except (AssertionError, RuntimeError):
        return False
    finally:
        features.train()
    shapes = [
        (width, 64 // stride, 96 // stride) for width, stride in zip(info.channels(), info.reduction(), strict=True)
    ]
    return [tuple(level.shape[1:]) for level in maps][-len(BACKBONE_STRIDES) :] == shapes[-len(BACKBONE_STRIDES) :]


def _stem(features: Any) -> list[nn.Module]:
    """The layers up to stride 4. Their pretrained edges and colours need no tuning, and their maps cost the most."""
    last = next((level["module"] for level in features.feature_info.info if level["reduction"] == 4), None)
    stem: list[nn.Module] = []
    for name, module in features.named_modules():
        if name == last:
            return [*stem, module]
        if not any(module.children()):
            stem.append(module)
    return []


def create_timm_model(name: str, weights: Path | None, **options: Any) -> Any:
    if not timm.is_model(name):
        raise InputError(f"timm has no model called {name}. Fix training.backbone in soyops.yaml.")
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier's weights go unused
    try:
        overlay = {"file": str(weights)} if weights else None
        return timm.create_model(name, pretrained=bool(weights), pretrained_cfg_overlay=overlay, **options)
    except (RuntimeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{name} cannot be built{f' from {weights}' if weights else ''} ({cause}). "
            "Fix training.backbone or training.backbone_weights in soyops.yaml."
        ) from None
