"""A frozen DINOv2 as a backbone, with the small trained layers that make a pyramid of its one map."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.backbone import create_timm_model
from soyops.models.blocks import ConvNormRelu

_STRIDE = 16
_WIDTH = 32


class FoundationBackbone(nn.Module):
    """The transformer knows what things are, and a few convolutions beside it see where their edges run."""

    transformer: Any  # timm adds attributes that no type declares
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        self.transformer = create_timm_model(name, weights, num_classes=0).requires_grad_(False)
        width = self.transformer.num_features
        self.channels = [_WIDTH, 4 * _WIDTH, width, width]
        self.fine = nn.Sequential(ConvNormRelu(3, _WIDTH // 2, 3, 2), ConvNormRelu(_WIDTH // 2, _WIDTH, 3, 2))
        self.detail, self.meaning = ConvNormRelu(_WIDTH, 2 * _WIDTH, 3, 2), ConvNormRelu(width, 2 * _WIDTH)
        for part in ("mean", "std"):
            self.register_buffer(part, torch.tensor(self.transformer.pretrained_cfg[part]).view(1, 3, 1, 1))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.transformer.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.std
        middle, fine = self._patch_features(images), self.fine(images)
        joined = torch.cat([self.detail(fine), functional.interpolate(self.meaning(middle), scale_factor=2.0)], dim=1)
        return [fine, joined, middle, functional.avg_pool2d(middle, 2)]

    def _patch_features(self, images: Tensor) -> Tensor:
        """Step by step, since timm's own way to take any size would be exported for one size only."""
        model, embedding = self.transformer, self.transformer.patch_embed
        shrunk = functional.interpolate(images, scale_factor=embedding.patch_size[0] / _STRIDE, mode="bilinear")
        patches = embedding.proj(shrunk)
        batch, width, rows, columns = patches.shape
        places = model.pos_embed[:, 1:].unflatten(1, embedding.grid_size).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(places, (rows, columns), mode="bilinear")
        summary = (model.cls_token + model.pos_embed[:, :1]).expand(batch, -1, -1)
        tokens = model.norm(model.blocks(torch.cat([summary, patches.flatten(2).transpose(1, 2)], dim=1)))
        return tokens[:, 1:].transpose(1, 2).reshape(batch, width, rows, columns)


def is_foundation(name: str) -> bool:
    """Those with register tokens are wired otherwise."""
    return name.partition(".")[0].endswith("_patch14_dinov2")
