"""One update of the weights."""

import torch
from torch import Tensor, nn

from soyops.models.network import Network, Targets
from soyops.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 10.0


class Optimiser:
    def __init__(self, network: Network, settings: TrainingSettings, dtype: torch.dtype, pretrained: bool) -> None:
        self._network = network
        self._dtype = dtype
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._device = self._parameters[0].device.type
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                share = settings.backbone_rate_share if pretrained and name.startswith("body.backbone.") else 1.0
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((settings.learning_rate * share, decay), []).append(parameter)
        self._optimiser = torch.optim.AdamW(
            [{"params": members, "peak": peak, "weight_decay": decay} for (peak, decay), members in groups.items()],
            betas=(0.9, 0.99),
            fused=True,
        )
        self._scaler = torch.amp.GradScaler(self._device, enabled=dtype == torch.float16)

    def step(self, pixels: Tensor, targets: Targets, rate: float) -> dict[str, Tensor]:
        """Returns the losses, still on the device."""
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        with torch.autocast(self._device, self._dtype, enabled=self._dtype != torch.float32):
            maps = self._network(pixels)
        losses = self._network.head.losses(maps, targets)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}
