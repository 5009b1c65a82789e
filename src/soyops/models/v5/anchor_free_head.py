"""FEI-YOLO's head: each cell gives a distribution over its distance to each side of the box (Li et al., 2020)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.assignment import assign_cells
from soyops.models.blocks import ConvNormAct
from soyops.models.network import ClassLayer, Head, Targets, cell_centres, flatten_levels

_BINS = 16
_BOX_TOWER_WIDTH = 64
_PRIOR_SCORE = 0.002
# Boxes start about four cells wide. From even bins they would start at fifteen, and small objects would match none.
_PRIOR_DISTANCES = [-0.4 * cells for cells in range(_BINS)]
_GAINS = {"box": 7.5, "class": 0.5, "distribution": 1.5}


class AnchorFreeHead(Head):
    typical_loss = 4.0

    def __init__(self, channels: list[int], class_count: int, inner_iou_ratio: float) -> None:
        super().__init__(inner_iou_ratio)
        self.box_towers = nn.ModuleList(_tower(width, _BOX_TOWER_WIDTH, _PRIOR_DISTANCES * 4) for width in channels)
        self.class_towers = nn.ModuleList(
            _tower(width, channels[0], [math.log(_PRIOR_SCORE)] * class_count) for width in channels
        )
        self.class_layers = [ClassLayer(f"class_towers.{level}.2") for level in range(len(channels))]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [
            torch.cat([box_tower(level), class_tower(level)], dim=1)
            for box_tower, class_tower, level in zip(self.box_towers, self.class_towers, features, strict=True)
        ]

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        raw = flatten_levels(maps)
        return _boxes(_bin_logits(raw), *cell_centres(maps)), raw[..., 4 * _BINS :].sigmoid()

    def losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        raw = flatten_levels(maps)
        centres, strides = cell_centres(maps)
        with torch.no_grad():
            assigned = assign_cells(*self.decode(maps), centres, targets)
        cells = assigned.cells % len(centres)
        bin_logits = _bin_logits(raw.flatten(0, 1)[assigned.cells.flatten()][None]).view(*cells.shape, 4, _BINS)
        centres, strides, truth = centres[cells], strides[cells], targets.xyxy[:, None]

        distances = torch.cat([centres - truth[..., :2], truth[..., 2:] - centres], dim=-1) / strides
        bins = torch.arange(_BINS, device=raw.device)
        # The true distance is shared between the two bins around it.
        wanted = (1 - (distances.clamp(0, _BINS - 1)[..., None] - bins).abs()).clamp(min=0)
        terms = {
            "box": assigned.box_loss(self.misfit(_boxes(bin_logits, centres, strides), truth)),
            "class": assigned.class_loss(raw[..., 4 * _BINS :]),
            "distribution": assigned.box_loss(-(wanted * functional.log_softmax(bin_logits, -1)).sum(-1).mean(-1)),
        }
        return {name: _GAINS[name] * term for name, term in terms.items()}


def _tower(in_channels: int, width: int, bias: list[float]) -> nn.Sequential:
    output = nn.Conv2d(width, len(bias), 1)
    output.bias = nn.Parameter(torch.tensor(bias))
    return nn.Sequential(ConvNormAct(in_channels, width, 3), ConvNormAct(width, width, 3), output)


def _bin_logits(raw: Tensor) -> Tensor:
    return raw[..., : 4 * _BINS].reshape(raw.shape[0], raw.shape[1], 4, _BINS)


def _boxes(bin_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    bins = torch.arange(_BINS, device=bin_logits.device, dtype=bin_logits.dtype)
    distances = (bin_logits.softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=-1)
