"""SWIM's head: three anchors a cell, each with a box, an objectness and class scores."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.assignment import ignored_cells
from soyops.models.losses import corners, iou, normaliser
from soyops.models.network import STRIDES, ClassLayer, Head, Targets, cell_centres

_ANCHORS_WH = (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)))
_ANCHORS_A_CELL = 3
_MAX_SIDE_RATIO = 4.0
_MIN_MATCHABLE_SHARE = 0.98
_LEVEL_WEIGHTS = (4.0, 1.0, 0.4)
_PRIOR_OBJECTNESS = 0.004


class AnchorHead(Head):
    typical_loss = 0.15
    anchors_wh: Tensor  # levels × anchors × 2, in pixels

    def __init__(self, channels: list[int], class_count: int, inner_iou_ratio: float) -> None:
        super().__init__(inner_iou_ratio)
        self.class_count = class_count
        self._objectness_gain = 1.0
        self.register_buffer("anchors_wh", torch.tensor(_ANCHORS_WH, dtype=torch.float32))
        bias = [0.0] * 4 + [math.log(_PRIOR_OBJECTNESS)] + [-math.log(class_count)] * class_count
        outputs = [nn.Conv2d(width, _ANCHORS_A_CELL * len(bias), 1) for width in channels]
        for output in outputs:
            output.bias = nn.Parameter(torch.tensor(bias * _ANCHORS_A_CELL))
        self.anchor_outputs = nn.ModuleList(outputs)
        self.class_layers = [ClassLayer(f"anchor_outputs.{level}", _ANCHORS_A_CELL, 5) for level in range(len(outputs))]

    def adapt_to(self, sizes_wh: NDArray[np.float64], image_size: int) -> str | None:
        from scipy.cluster.vq import kmeans2

        # By the photo's size, not the view's: a crop has as many objects to a cell as the photo that it is cut from.
        # Below 1 the box loss drowns objectness, and a short run finds little.
        self._objectness_gain = max(1.0, (image_size / 640) ** 2)
        sizes = torch.from_numpy(sizes_wh).float().clamp(min=1)
        before = _matchable_share(sizes, self.anchors_wh)
        if before >= _MIN_MATCHABLE_SHARE:
            return None
        # In logarithms, because a match is decided by the ratio of the sides.
        logs = np.log(sizes.numpy())
        by_area = logs[np.argsort(logs.sum(axis=1))]
        starts = by_area[np.linspace(0, len(logs) - 1, self.anchors_wh.numel() + 1).astype(int)[1::2]]
        means = (
            kmeans2(logs, starts, iter=30, minit="matrix")[0]
            if len(np.unique(starts, axis=0)) == len(starts)
            else starts
        )
        fitted = torch.from_numpy(np.exp(means[np.argsort(means.sum(axis=1))])).view_as(self.anchors_wh)
        if (after := _matchable_share(sizes, fitted)) <= before:
            return None
        self.anchors_wh.copy_(fitted)
        return f"Refitted the anchors: {after:.0%} of the boxes can match one, up from {before:.0%}."

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [output(level) for output, level in zip(self.anchor_outputs, features, strict=True)]

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        for level, stride, anchors_wh in zip(maps, STRIDES, self.anchors_wh.unbind(), strict=True):
            raw = self._by_anchor(level)
            centres = cell_centres([level], [stride])[0][:, None]
            boxes.append(_boxes(raw, centres, stride, anchors_wh).flatten(1, 2))
            scores.append((raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()).flatten(1, 2))
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    def losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        by_level = [self._level_losses(index, level, targets) for index, level in enumerate(maps)]
        box, objectness, classes = torch.stack(by_level).sum(0)
        return {
            "box": 0.05 * box,
            "objectness": self._objectness_gain * objectness,
            "class": 0.5 * self.class_count / 80 * classes,
        }

    def _level_losses(self, index: int, level: Tensor, targets: Targets) -> Tensor:
        stride, anchors_wh, raw = STRIDES[index], self.anchors_wh[index], self._by_anchor(level)
        centres = cell_centres([level], [stride])[0]
        cells, on_map = _nearest_cells(targets.xyxy, stride, *level.shape[2:])
        # Everything below is boxes × 3 cells × anchors.
        matched = on_map[..., None] & _can_match(targets.xyxy[:, 2:] - targets.xyxy[:, :2], anchors_wh)[:, None]
        match_count = normaliser(matched.sum())
        chosen, truth = raw[targets.image_ids[:, None], cells], targets.xyxy[:, None, None]
        xyxy = _boxes(chosen, centres[cells][:, :, None], stride, anchors_wh)
        box = (self.misfit(xyxy, truth) * matched).sum() / match_count

        wanted = functional.one_hot(targets.class_ids, self.class_count).float()[:, None, None]
        logits = chosen[..., 5:]
        entropy = functional.binary_cross_entropy_with_logits(logits, wanted.expand_as(logits), reduction="none")
        classes = (entropy.mean(-1) * matched).sum() / match_count

        logits = raw[..., 4]
        slots = (targets.image_ids[:, None] * len(centres) + cells)[..., None] * _ANCHORS_A_CELL
        slots = slots + torch.arange(_ANCHORS_A_CELL, device=slots.device)
        quality = (iou(xyxy.detach(), truth) * matched).flatten()
        wanted = logits.new_zeros(logits.numel()).scatter_reduce(0, slots.flatten(), quality, "amax").view_as(logits)
        counted = ~ignored_cells(centres, targets, len(raw))[..., None] | (wanted > 0)
        objectness = functional.binary_cross_entropy_with_logits(logits, wanted, counted.float())
        return torch.stack([box, _LEVEL_WEIGHTS[index] * objectness, classes])

    def _by_anchor(self, level: Tensor) -> Tensor:
        """Batch × cells × anchors × (box, objectness, classes)."""
        return level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, _ANCHORS_A_CELL, 5 + self.class_count)


def _boxes(raw: Tensor, centres: Tensor, stride: int, anchors_wh: Tensor) -> Tensor:
    doubled = raw[..., :4].sigmoid() * 2
    return corners(centres + (doubled[..., :2] - 1) * stride, doubled[..., 2:] * doubled[..., 2:] * anchors_wh)


def _nearest_cells(xyxy: Tensor, stride: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each box's own cell and its nearer neighbour across and down, and whether each lies on the map."""
    x, y = ((xyxy[:, :2] + xyxy[:, 2:]) / (2 * stride)).unbind(-1)
    column, row = x.floor(), y.floor()
    columns = torch.stack([column, column + torch.where(x - column < 0.5, -1, 1), column], dim=1).long()
    rows = torch.stack([row, row, row + torch.where(y - row < 0.5, -1, 1)], dim=1).long()
    on_map = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    return (rows * width + columns) * on_map, on_map


def _can_match(sizes_wh: Tensor, anchors_wh: Tensor) -> Tensor:
    """Boxes × anchors."""
    return (sizes_wh[:, None] / anchors_wh).log().abs().amax(-1) < math.log(_MAX_SIDE_RATIO)


def _matchable_share(sizes_wh: Tensor, anchors_wh: Tensor) -> float:
    return _can_match(sizes_wh, anchors_wh.reshape(-1, 2)).any(dim=1).float().mean().item()
