"""The papers' attention modules."""

import math

import torch
from torch import Tensor, nn

_MLCA_GRID = 5


class EMA(nn.Module):
    """Efficient multi-scale attention (Ouyang et al., 2023). FEI-YOLO's parameter count shows that it has 8 groups."""

    def __init__(self, channels: int, groups: int = 8) -> None:
        super().__init__()
        self.width = channels // groups
        self.strips = nn.Conv2d(self.width, self.width, 1)
        self.norm = nn.GroupNorm(self.width, self.width)
        self.local = nn.Conv2d(self.width, self.width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        groups = features.reshape(-1, self.width, *features.shape[2:])
        row_gate = self.strips(groups.mean(3, keepdim=True)).sigmoid()
        column_gate = self.strips(groups.mean(2, keepdim=True)).sigmoid()
        gated, local = self.norm(groups * row_gate * column_gate), self.local(groups)
        attention = _weighted_map(gated, local) + _weighted_map(local, gated)
        return (groups * attention.sigmoid()).reshape(features.shape)


def _weighted_map(source_of_weights: Tensor, features: Tensor) -> Tensor:
    return (source_of_weights.mean((2, 3), keepdim=True).softmax(1) * features).sum(1, keepdim=True)


class MLCA(nn.Module):
    """Mixed local channel attention (Wan et al., 2023)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = int((math.log2(channels) + 1) / 2) | 1
        self.whole = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)
        self.local = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        pooled = average_pool(features, _MLCA_GRID, _MLCA_GRID)
        whole = self.whole(pooled.mean((2, 3))[:, None]).reshape(batch, channels, 1, 1)
        local = self.local(pooled.permute(0, 2, 3, 1).reshape(batch, 1, -1))
        local = local.reshape(batch, _MLCA_GRID, _MLCA_GRID, channels).permute(0, 3, 1, 2)
        return features * average_pool((whole.sigmoid() + local.sigmoid()) * 0.5, height, width)


def average_pool(features: Tensor, height: int, width: int) -> Tensor:
    """Adaptive average pooling as two matrix products, which export for any size."""
    rows = _pooling_matrix(features.shape[2], height, features)
    columns = _pooling_matrix(features.shape[3], width, features)
    return rows @ features @ columns.transpose(0, 1)


def _pooling_matrix(length: int, bins: int, like: Tensor) -> Tensor:
    position = torch.arange(length, device=like.device)[None] * bins
    start = torch.arange(bins, device=like.device)[:, None] * length
    overlaps = ((position + bins > start) & (position < start + length)).to(like.dtype)
    return overlaps / overlaps.sum(1, keepdim=True)
