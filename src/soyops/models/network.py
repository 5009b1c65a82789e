"""What the trainer and the exporter need from any detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from soyops.inference.masks import MASK_STRIDE
from soyops.models.losses import complete_iou
from soyops.models.mask_head import MaskHead

STRIDES = (8, 16, 32)
BACKBONE_STRIDES = (MASK_STRIDE, *STRIDES)
_MAX_EXPORTED_CHANNELS = 128  # of each level


class Targets(NamedTuple):
    """The boxes of a whole batch, a row a box, in pixels of the network's input."""

    image_ids: Tensor
    class_ids: Tensor
    xyxy: Tensor
    mask_frames: Tensor
    masks: Tensor  # boxes × side × side, over each frame: 1 inside, 0 outside, -1 not known
    mask_extents: Tensor  # the upright box around each outline
    ignore_image_ids: Tensor
    ignore_xyxy: Tensor


class ClassLayer(NamedTuple):
    """A head's layer with a row for each class. Its rows come in runs, each led by others that belong to no class."""

    name: str
    runs: int = 1
    leading_rows: int = 0

    def rows(self, classes: Sequence[str], wanted: Sequence[str]) -> list[int]:
        in_a_run = [*range(self.leading_rows), *(self.leading_rows + classes.index(name) for name in wanted)]
        return [run * (self.leading_rows + len(classes)) + row for run in range(self.runs) for row in in_a_run]


class Body(nn.Module):
    """Turns images into one map for each stride."""

    channels: list[int]

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        """At `BACKBONE_STRIDES`. The neck takes all but the finest."""
        raise NotImplementedError

    def neck(self, maps: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError


class Head(nn.Module, ABC):
    """Turns the body's maps into raw maps (`forward`), and knows what those mean."""

    class_layers: list[ClassLayer]
    typical_loss: float  # sets the scale of a teacher's term

    def __init__(self, inner_iou_ratio: float) -> None:
        super().__init__()
        self.inner_iou_ratio = inner_iou_ratio

    def misfit(self, xyxy: Tensor, truth: Tensor) -> Tensor:
        return 1 - complete_iou(xyxy, truth, self.inner_iou_ratio)

    def adapt_to(self, sizes_wh: NDArray[np.float64], image_size: int) -> str | None:
        """Sees the sizes of the boxes and photos before training. Returns what it changed, in words."""
        return None

    @abstractmethod
    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes (batch × candidates × xyxy) and scores (batch × candidates × classes)."""

    @abstractmethod
    def losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Named terms, already weighted."""


class Maps(NamedTuple):
    backbone: list[Tensor]
    neck: list[Tensor]
    head: list[Tensor]
    mask: Tensor | None


class Network(nn.Module):
    def __init__(self, body: Body, head: Head, mask_head: MaskHead | None = None) -> None:
        super().__init__()
        self.body = body
        self.head = head
        self.mask_head = mask_head

    def maps(self, pixels: Tensor) -> Maps:
        """For uint8 RGB of batch × height × width × 3, whose sides are multiples of the largest stride."""
        fine, *backbone = self.body.backbone_maps(pixels.permute(0, 3, 1, 2).float() * (1 / 255))
        neck = self.body.neck(backbone)
        mask = self.mask_head(fine, neck[0]) if self.mask_head else None
        return Maps(backbone, neck, [level.float() for level in self.head(neck)], mask)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.maps(pixels).head


class DecodingNetwork(nn.Module):
    """Pixels to boxes and scores."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.head.decode(self.network(pixels))


class ExportedNetwork(DecodingNetwork):
    """It also gives the backbone's coarse features, which tell scale and novelty, and any mask map."""

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        maps = self.network.maps(pixels)
        pooled = [
            nn.functional.avg_pool2d(level, STRIDES[-1] // stride)[:, :_MAX_EXPORTED_CHANNELS]
            for level, stride in zip(maps.backbone, STRIDES, strict=True)
        ]
        dense = (one.permute(0, 2, 3, 1) for one in (torch.cat(pooled, 1), maps.mask) if one is not None)
        return *self.network.head.decode(maps.head), *dense


def flatten_levels(maps: list[Tensor]) -> Tensor:
    """Batch × cells × channels, finest level first."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


def cell_centres(maps: list[Tensor], map_strides: Sequence[int] = STRIDES) -> tuple[Tensor, Tensor]:
    """Each cell's centre in pixels (cells × 2) and its stride (cells × 1), in the order of `flatten_levels`."""
    centres, strides = [], []
    for level, stride in zip(maps, map_strides, strict=True):
        rows, columns = (torch.arange(side, device=level.device, dtype=torch.float32) for side in level.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        centres.append((torch.stack([x, y], dim=-1).reshape(-1, 2) + 0.5) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(strides)
