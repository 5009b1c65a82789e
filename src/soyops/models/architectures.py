"""Every architecture's name and design. Nothing here imports torch, so settings can be checked at once."""

from dataclasses import dataclass, replace
from typing import Literal

Unit = Literal["bottleneck", "faster", "faster-ema", "pconv"]


@dataclass(frozen=True)
class SproutDesign:
    backbone: str
    width: int


@dataclass(frozen=True)
class V5Design:
    width: int
    head: Literal["anchor", "anchor-free"]
    depth: int = 1
    backbone_unit: Unit = "bottleneck"
    neck_unit: Unit = "bottleneck"
    ghost: bool = False
    mlca_strides: tuple[int, ...] = ()
    inner_iou_ratio: float = 1.0


_YOLOV5SU = V5Design(width=32, head="anchor-free")
_FASTER = replace(_YOLOV5SU, backbone_unit="faster", neck_unit="faster")
_YOLOV5N = V5Design(width=16, head="anchor")
_CSPPC = replace(_YOLOV5N, backbone_unit="pconv", neck_unit="pconv")
_SWIM_T = replace(_CSPPC, ghost=True)

V5_DESIGNS = {
    "yolov5nu": replace(_YOLOV5SU, width=16),
    "yolov5su": _YOLOV5SU,
    "yolov5mu": replace(_YOLOV5SU, width=48, depth=2),
    "yolov5su-faster": _FASTER,
    "fei-yolo": replace(_FASTER, backbone_unit="faster-ema", inner_iou_ratio=0.75),
    "yolov5n": _YOLOV5N,
    "yolov5n-csppc": _CSPPC,
    "yolov5n-ghost": replace(_YOLOV5N, ghost=True),
    "swim-t": _SWIM_T,
    "swim-s": replace(_SWIM_T, mlca_strides=(8,)),
    "swim-m": replace(_SWIM_T, mlca_strides=(16,)),
    "swim": replace(_SWIM_T, mlca_strides=(32,)),
    "swim-a": replace(_SWIM_T, mlca_strides=(8, 16, 32)),
}
SPROUT_DESIGNS = {
    "sprout": SproutDesign("mobilenetv4_conv_small.e2400_r224_in1k", width=48),
    "sprout-large": SproutDesign("resnet50.a1_in1k", width=128),
}
ARCHITECTURES = (*SPROUT_DESIGNS, *V5_DESIGNS)


def check_architecture(name: str) -> str:
    if name not in ARCHITECTURES:
        raise ValueError(f"there is no architecture called {name}; choose one of {', '.join(ARCHITECTURES)}")
    return name
