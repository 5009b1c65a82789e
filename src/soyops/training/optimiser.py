"""One update of the weights."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from soyops.core.errors import SoyOpsError
from soyops.models.losses import batch_shared_by
from soyops.models.network import Targets
from soyops.training.batches import cut_batch
from soyops.training.distributed import SINGLE_PROCESS, ProcessGroup
from soyops.training.objective import Objective
from soyops.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 10.0


class Optimiser:
    def __init__(self, objective: Objective, settings: TrainingSettings, pretrained_backbone: bool) -> None:
        self._objective: nn.Module = objective
        self._process_group = SINGLE_PROCESS
        self.parts = 1  # a batch that does not fit in memory is cut into this many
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
        if settings.optimiser == "sgd" and settings.momentum:
            # Fused SGD would make these uninitialised, and leave them so when fp16 overflows in the first step.
            for parameter in self._parameters:
                self._optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        # The papers' SGD rates are for a loss that is summed over the batch.
        self._loss_factor = settings.usual_batch_size if settings.optimiser == "sgd" else 1
        self._scaler = torch.amp.GradScaler(self._parameters[0].device.type, enabled=objective.dtype == torch.float16)

    def join(self, process_group: ProcessGroup, trial_batches: Iterable[tuple[Tensor, Targets]]) -> None:
        """What fits is found first, since a process that ran out of memory later would leave the others waiting."""
        buffers = [buffer.clone() for buffer in self._objective.buffers()]
        for batch in trial_batches:
            self.find_gradients(*batch)
            self._optimiser.zero_grad()
        for buffer, before in zip(self._objective.buffers(), buffers, strict=True):
            buffer.copy_(before)
        self.parts = max(process_group.all_gather(self.parts))
        self._objective, self._process_group = DistributedDataParallel(self._objective), process_group
        warnings.filterwarnings("ignore", "Grad strides do not match")  # only along a depthwise kernel's axis of one

    def step(self, pixels: Tensor, targets: Targets, rate: float) -> dict[str, Tensor]:
        """Returns the losses, still on the device."""
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        losses = self.find_gradients(pixels, targets)
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return losses

    def find_gradients(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        while True:
            try:
                return self._accumulate(pixels, targets)
            except torch.OutOfMemoryError:
                if self._process_group.size > 1 or self.parts >= len(pixels) // 2:
                    raise SoyOpsError(
                        "The GPU ran out of memory. Free it, or lower augmentation.crop_size or training.batch_size."
                    ) from None
            self._optimiser.zero_grad()
            torch.cuda.empty_cache()
            self.parts *= 2

    def _accumulate(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        parts = list(cut_batch(pixels, targets, self.parts))
        for part in parts:
            model, share = self._objective, len(part[0]) / len(pixels)
            waits = isinstance(model, DistributedDataParallel) and part is not parts[-1]
            with model.no_sync() if waits else nullcontext(), batch_shared_by(self._process_group.size):  # type: ignore[operator]
                losses = model(*part)
                self._scaler.scale(torch.stack(list(losses.values())).sum() * (self._loss_factor * share)).backward()
            totals = {name: totals.get(name, 0) + loss.detach() * share for name, loss in losses.items()}
        return totals

    def state(self) -> tuple[dict[str, Tensor], dict[str, float]]:
        moments = self._optimiser.state
        tensors = {f"{n}.{key}": held for n, one in enumerate(self._parameters) for key, held in moments[one].items()}
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, float]) -> None:
        for name, saved in tensors.items():
            place, key = name.split(".")
            parameter = self._parameters[int(place)]
            # A fused update takes a moment to be laid out in memory as its parameter is.
            held = saved.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(saved)
            self._optimiser.state[parameter][key] = held
        if scaler:
            self._scaler.load_state_dict(scaler)
