"""What the trainer and the exporter need from any detector."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

STRIDES = (8, 16, 32)


class Targets(NamedTuple):
    """The boxes of a whole batch, a row a box, in pixels of the network's input."""

    image_ids: Tensor
    class_ids: Tensor
    xyxy: Tensor
    ignore_image_ids: Tensor
    ignore_xyxy: Tensor


class Head(nn.Module, ABC):
    """Turns the body's maps into raw maps (`forward`), and knows what those mean."""

    @abstractmethod
    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes (batch × candidates × xyxy) and scores (batch × candidates × classes)."""

    @abstractmethod
    def losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Named terms, already weighted."""


class Network(nn.Module):
    def __init__(self, body: nn.Module, head: Head) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Raw maps for uint8 RGB of batch × height × width × 3, whose sides are multiples of the largest stride."""
        images = pixels.permute(0, 3, 1, 2).float() * (1 / 255)
        return [level.float() for level in self.head(self.body(images))]


class DecodingNetwork(nn.Module):
    """Pixels to boxes and scores: the graph that is exported."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.head.decode(self.network(pixels))


def flatten_levels(maps: list[Tensor]) -> Tensor:
    """Batch × cells × channels, finest level first."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


def cell_centres(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each cell's centre in pixels (cells × 2) and its stride (cells × 1), in the order of `flatten_levels`."""
    centres, strides = [], []
    for level, stride in zip(maps, STRIDES, strict=True):
        rows, columns = (torch.arange(side, device=level.device, dtype=torch.float32) for side in level.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        centres.append((torch.stack([x, y], dim=-1).reshape(-1, 2) + 0.5) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(strides)
