"""What training minimises: the head's losses and, with a teacher, the distance to the teacher's features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from soyops.models.mask_head import mask_loss
from soyops.models.network import Network, Targets


class Objective(nn.Module):
    """Features are compared after standardising each channel (Cao et al., PKD, 2022), so any two networks can pair."""

    def __init__(self, network: Network, teacher: Network | None, teacher_weight: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network.train()
        self.teacher = teacher.eval().requires_grad_(False) if teacher else None
        widths = zip(network.body.channels, teacher.body.channels, strict=True) if teacher else ()
        self.adapters = nn.ModuleList(nn.Conv2d(ours, theirs, 1, bias=False) for ours, theirs in widths)
        self._teacher_weight = teacher_weight * network.head.typical_loss
        self.dtype = dtype

    def forward(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        with torch.autocast(pixels.device.type, self.dtype, enabled=self.dtype != torch.float32):
            maps = self.network.maps(pixels)
            taught = self.teacher.maps(pixels).neck if self.teacher else []
            adapted = [adapter(level) for adapter, level in zip(self.adapters, maps.neck, strict=False)]
        losses = self.network.head.losses(maps.head, targets)
        if maps.mask is not None:
            losses["mask"] = mask_loss(
                maps.mask, targets.image_ids, targets.mask_frames, targets.masks, targets.mask_extents
            )
        if self.teacher:
            gaps = [
                functional.mse_loss(_standardised(ours), _standardised(theirs))
                for ours, theirs in zip(adapted, taught, strict=True)
            ]
            losses["teacher"] = self._teacher_weight * torch.stack(gaps).mean()
        return losses


def _standardised(features: Tensor) -> Tensor:
    return functional.batch_norm(features.float(), None, None, training=True)
