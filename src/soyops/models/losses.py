"""What the heads' losses share: the overlap of boxes, and what a loss is divided by."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, distributed

_EPSILON = 1e-7
_PROCESSES = ContextVar("processes", default=1)


def iou(first: Tensor, second: Tensor) -> Tensor:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.unbind(-1), second.unbind(-1)
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp(min=0) * (ay2.minimum(by2) - ay1.maximum(by1)).clamp(min=0)
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared + _EPSILON)


def complete_iou(predicted: Tensor, truth: Tensor, inner_ratio: float = 1.0) -> Tensor:
    """CIoU. With another `inner_ratio` it is Inner-CIoU: the overlap of scaled boxes, the penalties of the unscaled."""
    (centre, size), (true_centre, true_size) = _centre_and_size(predicted), _centre_and_size(truth)
    hull = predicted[..., 2:].maximum(truth[..., 2:]) - predicted[..., :2].minimum(truth[..., :2])
    distance = (centre - true_centre).square().sum(-1) / (hull.square().sum(-1) + _EPSILON)
    aspect = (4 / math.pi**2) * (_diagonal_angle(true_size) - _diagonal_angle(size)).square()
    aspect_weight = (aspect / (1 - iou(predicted, truth) + aspect + _EPSILON)).detach()
    overlap = iou(corners(centre, size * inner_ratio), corners(true_centre, true_size * inner_ratio))
    return overlap - distance - aspect_weight * aspect


def corners(centre: Tensor, size_wh: Tensor) -> Tensor:
    return torch.cat([centre - size_wh * 0.5, centre + size_wh * 0.5], dim=-1)


def _centre_and_size(xyxy: Tensor) -> tuple[Tensor, Tensor]:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]


def _diagonal_angle(size_wh: Tensor) -> Tensor:
    return torch.atan(size_wh[..., 0] / (size_wh[..., 1] + _EPSILON))


@contextmanager
def batch_shared_by(processes: int) -> Iterator[None]:
    before = _PROCESSES.set(processes)
    try:
        yield
    finally:
        _PROCESSES.reset(before)


def normaliser(count: Tensor) -> Tensor:
    """At least 1 for the whole batch. Gradients are averaged over the processes, so each divides by its share."""
    if (processes := _PROCESSES.get()) == 1:
        return count.clamp(min=1)
    total = count.detach().float().clone()
    distributed.all_reduce(total)
    return total.clamp(min=1) / processes
