"""The v5 body's blocks, and the units that the papers put inside its C3."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.architectures import Unit
from soyops.models.blocks import ConvNormAct
from soyops.models.v5.attention import EMA


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class PConv(nn.Module):
    """A partial convolution (Chen et al., 2023): the first quarter of the channels is convolved, the rest pass."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.parts = [channels // 4, channels - channels // 4]
        self.partial = nn.Conv2d(self.parts[0], self.parts[0], 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        convolved, passed = features.split(self.parts, dim=1)
        return torch.cat([self.partial(convolved), passed], dim=1)


class Ghost(nn.Module):
    """Half the channels by convolution, and the other half cheaply from those (Han et al., 2020)."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        half = out_channels // 2
        self.primary = ConvNormAct(in_channels, half, kernel, stride)
        self.cheap = ConvNormAct(half, half, 5, groups=half)

    def forward(self, features: Tensor) -> Tensor:
        primary = self.primary(features)
        return torch.cat([primary, self.cheap(primary)], dim=1)


def build_unit(unit: Unit, channels: int, in_backbone: bool) -> nn.Module:
    if unit == "bottleneck":
        chain = Residual if in_backbone else nn.Sequential
        return chain(ConvNormAct(channels, channels), ConvNormAct(channels, channels, 3))
    if unit == "pconv":
        return nn.Sequential(PConv(channels), PConv(channels))
    faster = [PConv(channels), ConvNormAct(channels, 2 * channels), nn.Conv2d(2 * channels, channels, 1, bias=False)]
    return Residual(*faster, EMA(channels)) if unit == "faster-ema" else Residual(*faster)


class C3(nn.Module):
    """By its unit it is the plain C3, FEI-YOLO's C3-F or C3-FE, or SWIM's CSPPC."""

    def __init__(self, in_channels: int, out_channels: int, unit: Unit, count: int, in_backbone: bool) -> None:
        super().__init__()
        half = out_channels // 2
        self.entry = ConvNormAct(in_channels, half)
        self.bypass = ConvNormAct(in_channels, half)
        self.units = nn.Sequential(*(build_unit(unit, half, in_backbone) for _ in range(count)))
        self.join = ConvNormAct(2 * half, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.join(torch.cat([self.units(self.entry(features)), self.bypass(features)], dim=1))


class SPPF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = ConvNormAct(channels, channels // 2)
        self.join = ConvNormAct(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        pyramid = [self.entry(features)]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(pyramid, dim=1))
