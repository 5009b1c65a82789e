"""The light head that gives a mask map. `inference/masks.py` says what the map means."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.inference.masks import MASK_STRIDE, MASK_TERMS, grid_places, grid_steps, mask_logits
from soyops.models.blocks import ConvNormRelu
from soyops.models.losses import normaliser

_OUTPUT_SCALE = 4.0  # a sharp edge needs large terms, which Adam's small steps would take long to reach
_ELLIPSE = (0.8, 0, -1.2, 0, -1.2, 0, 0, 0)  # the terms that it starts from
_GAIN, _REACH_GAIN = 3.0, 1.5


class MaskHead(nn.Module):
    """The neck tells whose a place is, and the backbone's finest map where the edge runs."""

    def __init__(self, fine_channels: int, neck_channels: int) -> None:
        super().__init__()
        width = neck_channels // 2
        self.context = ConvNormRelu(neck_channels, width, 3)
        self.detail = ConvNormRelu(fine_channels, width)
        self.blend = ConvNormRelu(width, 2 * MASK_TERMS, 3)
        self.output = nn.Conv2d(2 * MASK_TERMS, MASK_TERMS, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.bias = nn.Parameter(torch.tensor(_ELLIPSE))

    def forward(self, fine: Tensor, neck: Tensor) -> Tensor:
        merged = self.detail(fine) + functional.interpolate(self.context(neck), scale_factor=2.0)
        return self.output(self.blend(merged)).float() * _OUTPUT_SCALE


def mask_loss(mask_map: Tensor, image_ids: Tensor, frames: Tensor, masks: Tensor, extents: Tensor) -> Tensor:
    """Every object weighs the same, whatever its size."""
    batch, terms, rows, columns = mask_map.shape
    steps = torch.from_numpy(grid_steps(masks.shape[-1])).to(masks.device, non_blocking=True)
    places = grid_places(frames, steps)
    x, y = (at / MASK_STRIDE for at in places)
    # With the views one below the other, one call samples for all their objects.
    y = y.clamp(0.5, rows - 0.5) + image_ids[:, None, None] * rows
    grid = torch.stack(torch.broadcast_tensors(x * (2 / columns) - 1, y * (2 / (batch * rows)) - 1), dim=-1)
    stacked = mask_map.transpose(0, 1).reshape(1, terms, batch * rows, columns)
    sampled = functional.grid_sample(stacked, grid.flatten(0, 1)[None], padding_mode="border", align_corners=False)
    logits = mask_logits(sampled.view(terms, *masks.shape).unbind(), frames, steps)
    known = (masks >= 0).float()
    entropy = functional.binary_cross_entropy_with_logits(logits, masks.float(), known, reduction="sum")

    # A stalk or a leaf's tip has little area, but sets the length and the box. So each column and row must also
    # hold some of the mask exactly where the outline reaches it.
    is_whole = known.amin(dim=(1, 2))[:, None, None]
    best = torch.stack([logits.amax(1), logits.amax(2)], dim=1)
    lines = torch.stack([at.flatten(1) for at in places], dim=1)
    reached = ((lines > extents[:, :2, None]) & (lines < extents[:, 2:, None])).float()
    reach = functional.binary_cross_entropy_with_logits(best, reached, is_whole, reduction="sum")
    return _GAIN * entropy / normaliser(known.sum()) + _REACH_GAIN * reach / normaliser(is_whole.expand_as(best).sum())
