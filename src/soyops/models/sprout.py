"""sprout: a pretrained backbone, a light top-down neck and an anchor-free head, for few photos and cheap CPUs."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.assignment import Assignment, assign_cells
from soyops.models.backbone import Backbone
from soyops.models.blocks import ConvNormRelu
from soyops.models.foundation import FoundationBackbone, is_foundation
from soyops.models.losses import corners
from soyops.models.mask_head import MaskHead
from soyops.models.network import STRIDES, Body, ClassLayer, Head, Network, Targets, cell_centres, flatten_levels

_TYPICAL_BOX_CELLS = 4.0
_PRIOR_SCORE = 0.004
_BOX_GAIN = 3.0


class SproutBody(Body):
    def __init__(self, backbone: Backbone | FoundationBackbone, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.channels = [width] * len(STRIDES)
        self.laterals = nn.ModuleList(ConvNormRelu(channels, width) for channels in backbone.channels[1:])
        self.blends = nn.ModuleList(ConvNormRelu(width, width, 3) for _ in STRIDES)

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        return self.backbone(images)

    def neck(self, maps: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = []
        for features, lateral, blend in reversed(list(zip(maps, self.laterals, self.blends, strict=True))):
            merged = lateral(features)
            if outputs:
                merged = merged + functional.interpolate(outputs[0], scale_factor=2.0)
            outputs.insert(0, blend(merged))
        return outputs


class SproutHead(Head):
    """Each cell gives a centre offset, a log size, and class scores that estimate how well the box fits."""

    typical_loss = 3.0

    def __init__(self, width: int, class_count: int, inner_iou_ratio: float) -> None:
        super().__init__(inner_iou_ratio)
        self.class_layers = [ClassLayer("output", leading_rows=4)]
        self.towers = nn.ModuleList(ConvNormRelu(width, width, 3) for _ in STRIDES)
        # One output layer for all levels: a rare class seen at one size is then known at the others.
        self.output = nn.Conv2d(width, 4 + class_count, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.bias = nn.Parameter(torch.tensor([0.0] * 4 + [math.log(_PRIOR_SCORE)] * class_count))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.output(tower(level)) for tower, level in zip(self.towers, features, strict=True)]

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        raw = flatten_levels(maps)
        return _boxes(raw, *cell_centres(maps)), raw[..., 4:].sigmoid()

    def losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        assigned, box_loss, logits = self.assign(maps, targets)
        return {"box": box_loss, "class": assigned.class_loss(logits)}

    def assign(self, maps: list[Tensor], targets: Targets) -> tuple[Assignment, Tensor, Tensor]:
        """The cells that learn each box, the loss of their boxes, and every cell's class logits."""
        raw = flatten_levels(maps)
        centres, strides = cell_centres(maps)
        xyxy, logits = _boxes(raw, centres, strides), raw[..., 4:]
        assigned = assign_cells(xyxy, logits.sigmoid(), centres, targets)
        misfit = self.misfit(xyxy.flatten(0, 1)[assigned.cells], targets.xyxy[:, None])
        return assigned, _BOX_GAIN * assigned.box_loss(misfit), logits


def _boxes(raw: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    size_wh = raw[..., 2:4].clamp(max=4.0).exp() * (strides * _TYPICAL_BOX_CELLS)
    return corners(centres + raw[..., :2] * strides, size_wh)


def sprout(
    class_count: int, backbone: str, weights: Path | None, inner_iou_ratio: float, width: int, outlines: bool
) -> Network:
    body = SproutBody((FoundationBackbone if is_foundation(backbone) else Backbone)(backbone, weights), width)
    head = SproutHead(width, class_count, inner_iou_ratio)
    return Network(body, head, MaskHead(body.backbone.channels[0], width) if outlines else None)
