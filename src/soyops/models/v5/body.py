"""One backbone and neck for the whole v5 family."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.architectures import V5Design
from soyops.models.blocks import ConvNormAct
from soyops.models.network import STRIDES, Body
from soyops.models.v5.attention import MLCA
from soyops.models.v5.blocks import C3, SPPF, Ghost

_UNITS_A_STAGE = (1, 2, 3, 1)


class V5Body(Body):
    def __init__(self, design: V5Design) -> None:
        super().__init__()
        widths = [design.width * 2**level for level in range(5)]
        self.channels = fine, middle, coarse = widths[2:]
        conv = Ghost if design.ghost else ConvNormAct

        def neck_block(in_channels: int, out_channels: int) -> C3:
            return C3(in_channels, out_channels, design.neck_unit, design.depth, in_backbone=False)

        self.stem = ConvNormAct(3, widths[0], 6, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv(width // 2, width, 3, 2),
                C3(width, width, design.backbone_unit, units * design.depth, in_backbone=True),
            )
            for width, units in zip(widths[1:], _UNITS_A_STAGE, strict=True)
        )
        self.pyramid = SPPF(coarse)
        self.narrow = nn.ModuleList([conv(coarse, middle), conv(middle, fine)])
        self.top_down = nn.ModuleList([neck_block(2 * middle, middle), neck_block(2 * fine, fine)])
        self.shrink = nn.ModuleList([conv(fine, fine, 3, 2), conv(middle, middle, 3, 2)])
        self.bottom_up = nn.ModuleList([neck_block(2 * fine, middle), neck_block(2 * middle, coarse)])
        self.attention = nn.ModuleList(
            MLCA(channels) if stride in design.mlca_strides else nn.Identity()
            for channels, stride in zip(self.channels, STRIDES, strict=True)
        )

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        stage_maps = [self.stem(images)]
        for stage in self.stages:
            stage_maps.append(stage(stage_maps[-1]))
        return stage_maps[1:]

    def neck(self, maps: list[Tensor]) -> list[Tensor]:
        stage_maps = list(maps)
        features = self.pyramid(stage_maps.pop())

        narrowed = []
        for narrow, block in zip(self.narrow, self.top_down, strict=True):
            narrowed.append(narrow(features))
            features = block(torch.cat([functional.interpolate(narrowed[-1], scale_factor=2.0), stage_maps.pop()], 1))

        outputs = [self.attention[0](features)]
        for level, (shrink, block) in enumerate(zip(self.shrink, self.bottom_up, strict=True), 1):
            outputs.append(self.attention[level](block(torch.cat([shrink(outputs[-1]), narrowed.pop()], 1))))
        return outputs
