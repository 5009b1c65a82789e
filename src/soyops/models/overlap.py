"""Differentiable overlap of paired xyxy boxes."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7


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
