"""Building and measuring an architecture by its name."""

from pathlib import Path

import torch
from torch import Tensor, nn

from soyops.models.architectures import SPROUT_DESIGNS, V5_DESIGNS
from soyops.models.network import Network
from soyops.models.v5.anchor_free_head import AnchorFreeHead
from soyops.models.v5.anchor_head import AnchorHead
from soyops.models.v5.body import V5Body

_GFLOPS_SIDE = 640


def build_network(
    arch: str,
    class_count: int,
    backbone: str | None = None,
    backbone_weights: Path | None = None,
    inner_iou_ratio: float | None = None,
    outlines: bool = False,
) -> Network:
    """The backbone, its weights and outlines concern sprout alone."""
    if own := SPROUT_DESIGNS.get(arch):
        from soyops.models.sprout import sprout  # timm takes seconds to import

        return sprout(
            class_count, backbone or own.backbone, backbone_weights, inner_iou_ratio or 1.0, own.width, outlines
        )
    design = V5_DESIGNS[arch]
    body = V5Body(design)
    head = AnchorHead if design.head == "anchor" else AnchorFreeHead
    return Network(body, head(body.channels, class_count, inner_iou_ratio or design.inner_iou_ratio))


def count_parameters(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


@torch.inference_mode()
def count_gflops(network: Network) -> float:
    """Twice the convolutions' multiply-adds for one photo of 640 × 640."""
    multiply_adds = 0

    def count(layer: nn.Conv2d, _: object, output: Tensor) -> None:
        nonlocal multiply_adds
        multiply_adds += output.numel() * layer.weight[0].numel()

    hooks = [layer.register_forward_hook(count) for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    network.eval()(torch.zeros(1, _GFLOPS_SIDE, _GFLOPS_SIDE, 3, dtype=torch.uint8))
    for hook in hooks:
        hook.remove()
    return 2 * multiply_adds / 1e9
