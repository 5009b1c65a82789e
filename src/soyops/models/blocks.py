"""Layers that several networks share."""

from functools import partial

from torch import nn


class ConvNormAct(nn.Sequential):
    """A bias-free convolution, BatchNorm and an activation. With SiLU it is the papers' CBS."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: type[nn.SiLU | nn.ReLU] = nn.SiLU,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(out_channels, eps=0.001, momentum=0.03)
        self.activation = activation(inplace=True)


# ReLU, because it fuses into the convolution on every CPU runtime and survives quantisation.
ConvNormRelu = partial(ConvNormAct, activation=nn.ReLU)
