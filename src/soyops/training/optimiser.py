"""One update of the weights."""

import torch
from torch import Tensor, nn

from soyops.models.network import Targets
from soyops.training.objective import Objective
from soyops.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 10.0


class Optimiser:
    def __init__(self, objective: Objective, settings: TrainingSettings, pretrained_backbone: bool) -> None:
        self._objective = objective
        trained = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}
        self._parameters = list(trained.values())
        by_treatment: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in trained.items():
            share = settings.backbone_rate_share if pretrained_backbone and ".backbone." in name else 1.0
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            by_treatment.setdefault((settings.learning_rate * share, decay), []).append(parameter)
        groups = [
            {"params": group, "peak": peak, "weight_decay": decay} for (peak, decay), group in by_treatment.items()
        ]
        self._optimiser = (
            torch.optim.SGD(groups, momentum=settings.momentum, nesterov=settings.momentum > 0, fused=True)
            if settings.optimiser == "sgd"
            else torch.optim.AdamW(groups, betas=(settings.momentum, 0.99), fused=True)
        )
        # The papers' SGD rates are for a loss that is summed over the batch.
        self._loss_factor = settings.batch_size if settings.optimiser == "sgd" else 1
        self._scaler = torch.amp.GradScaler(self._parameters[0].device.type, enabled=objective.dtype == torch.float16)

    def step(self, pixels: Tensor, targets: Targets, rate: float) -> dict[str, Tensor]:
        """Returns the losses, still on the device."""
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        losses = self._objective(pixels, targets)
        self._scaler.scale(torch.stack(list(losses.values())).sum() * self._loss_factor).backward()
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}
