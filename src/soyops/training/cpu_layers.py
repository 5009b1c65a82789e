"""Quicker forms of the layers that PyTorch trains slowly on a CPU. They keep the same weights, under the same names."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from soyops.models.backbone import Backbone


def speed_up_layers(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Backbone):
            for conv, norm in module.frozen_pairs():
                _fold(conv, norm)
        elif type(module) is nn.Conv2d and _is_slow_depthwise(module):
            module.__class__ = _DepthwiseConv


def _is_slow_depthwise(conv: nn.Conv2d) -> bool:
    """oneDNN has no quick kernel for these: for the weights' gradient beyond 3 × 3, and in bf16 for any stride."""
    depthwise = 1 < conv.groups == conv.in_channels == conv.out_channels and conv.bias is None
    return depthwise and conv.dilation == (1, 1) and (conv.kernel_size[0] > 3 or conv.stride[0] > 1)


class _DepthwiseConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _Depthwise.apply(input, self.weight, self.stride, self.padding)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, maps: Tensor, weight: Tensor, stride: tuple[int, int], padding: tuple[int, int]
    ) -> Tensor:
        context.save_for_backward(maps, weight)
        context.shape = stride, padding
        return functional.conv2d(maps, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (maps, weight), (stride, padding) = context.saved_tensors, context.shape
        batch, channels, height, width = maps.shape
        rows, columns = weight.shape[2:]
        dtype = gradient.dtype if stride == (1, 1) else torch.float32
        wanted = (True, rows <= 3, False)
        of_maps, of_weight, _ = torch.ops.aten.convolution_backward(
            *(part.to(dtype) for part in (gradient, maps, weight)),
            None,
            stride,
            padding,
            (1, 1),
            False,
            (0, 0),
            channels,
            wanted,
        )
        if rows > 3:
            # It is itself a depthwise convolution: of each photo's map, with that map's gradient as the kernel.
            side_by_side = maps.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2).to(gradient.dtype)
            kernels = gradient.reshape(batch * channels, 1, *gradient.shape[2:])
            each = functional.conv2d(side_by_side, kernels, None, 1, padding, stride, batch * channels)
            of_weight = each[0, :, :rows, :columns].reshape(batch, *weight.shape).sum(0, dtype=weight.dtype)
        return of_maps, of_weight, None, None


class _FoldedConv(nn.Conv2d):
    folded: tuple[Tensor, Tensor]

    def forward(self, input: Tensor) -> Tensor:
        return functional.conv2d(input, *self.folded, self.stride, self.padding, self.dilation, self.groups)


def _fold(conv: Any, norm: Any) -> None:
    """A frozen norm is a fixed scale and shift, which the convolution before it can apply for nothing."""
    conv.__class__ = _FoldedConv
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    conv.folded = tuple(part.data for part in fuse_conv_bn_weights(conv.weight, conv.bias, *statistics))
    norm.forward = getattr(norm, "act", nn.Identity()).forward  # some of timm's norms hold their activation
