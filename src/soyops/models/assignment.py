"""Task-aligned assignment (Feng et al., TOOD, 2021) for a whole batch, without waiting on the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from soyops.models.losses import iou, normaliser
from soyops.models.network import STRIDES, Targets


class Assignment(NamedTuple):
    cells: Tensor  # boxes × top k, indices into the batch's flattened cells
    weights: Tensor  # boxes × top k; zero where the cell does not learn that box
    class_targets: Tensor  # batch × cells × classes
    class_weights: Tensor  # batch × cells × 1; zero for background cells inside ignore regions

    def box_loss(self, by_cell: Tensor) -> Tensor:
        """The weighted mean of a loss that is given as boxes × top k."""
        return (by_cell * self.weights).sum() / normaliser(self.weights.sum())

    def class_loss(self, logits: Tensor) -> Tensor:
        entropy = functional.binary_cross_entropy_with_logits(logits, self.class_targets, reduction="none")
        return (entropy * self.class_weights).sum() / normaliser(self.weights.sum())


@torch.no_grad()
def assign_cells(
    xyxy: Tensor,
    scores: Tensor,
    centres: Tensor,
    targets: Targets,
    top_k: int = 10,
    score_exponent: float = 0.5,
    iou_exponent: float = 6.0,
) -> Assignment:
    """Gives each box the cells inside it that already predict it best. A contested cell goes to its best overlap."""
    batch, cell_count, class_count = scores.shape
    overlaps = iou(xyxy[targets.image_ids], targets.xyxy[:, None]).clamp(min=1e-3)
    alignment = scores[targets.image_ids, :, targets.class_ids].clamp(min=1e-6) ** score_exponent
    alignment = alignment * overlaps**iou_exponent * _inside(centres, targets.xyxy)
    alignment, cells = alignment.topk(min(top_k, cell_count), dim=1)
    overlaps = overlaps.gather(1, cells) * (alignment > 0)
    cells = cells + targets.image_ids[:, None] * cell_count

    best = overlaps.new_zeros(batch * cell_count).scatter_reduce(0, cells.flatten(), overlaps.flatten(), "amax")
    won = overlaps >= best[cells]
    alignment, overlaps = alignment * won, overlaps * won
    weights = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * overlaps.amax(1, keepdim=True)

    slots = (cells * class_count + targets.class_ids[:, None]).flatten()
    class_targets = scores.new_zeros(scores.numel()).scatter_reduce(0, slots, weights.flatten(), "amax").view_as(scores)
    class_weights = ~ignored_cells(centres, targets, batch) | (best.view(batch, cell_count) > 0)
    return Assignment(cells, weights, class_targets, class_weights[..., None].float())


def ignored_cells(centres: Tensor, targets: Targets, batch: int) -> Tensor:
    """Batch × cells: whether the cell lies in an ignore region."""
    inside = _inside(centres, targets.ignore_xyxy).float()
    return inside.new_zeros(batch, len(centres)).index_add_(0, targets.ignore_image_ids, inside) > 0


def _inside(centres: Tensor, xyxy: Tensor) -> Tensor:
    """Boxes × cells. A box counts as at least one cell wide, so that a tiny one still has a cell."""
    middle = (xyxy[:, None, :2] + xyxy[:, None, 2:]) / 2
    reach = ((xyxy[:, None, 2:] - xyxy[:, None, :2]) / 2).clamp(min=STRIDES[0] / 2)
    return ((centres[:, 0] - middle[..., 0]).abs() <= reach[..., 0]) & (
        (centres[:, 1] - middle[..., 1]).abs() <= reach[..., 1]
    )
