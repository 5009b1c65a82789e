"""Views stacked into tensors, a batch a step."""

import itertools
import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from soyops.boxes import Boxes
from soyops.models.network import Targets
from soyops.training.geometry import View
from soyops.training.views import TrainingViews

_MAX_WORKERS = 12


def stack_views(views: list[View]) -> tuple[Tensor, Targets]:
    boxes = Boxes.join([view.boxes for view in views])
    image_ids = torch.from_numpy(np.repeat(np.arange(len(views)), [len(view.boxes) for view in views]))
    xyxy, ignore = torch.from_numpy(boxes.xyxy).float(), torch.from_numpy(boxes.ignore)
    class_ids = torch.from_numpy(boxes.class_ids)
    targets = Targets(image_ids[~ignore], class_ids[~ignore], xyxy[~ignore], image_ids[ignore], xyxy[ignore])
    return torch.from_numpy(np.stack([view.pixels for view in views])), targets


class _Steps(Dataset):
    def __init__(self, views: TrainingViews, batch_size: int) -> None:
        self._views = views
        self._batch_size = batch_size

    def __getitem__(self, step: int) -> tuple[Tensor, Targets]:
        return stack_views(self._views.batch(step, self._batch_size))


def endless_batches(views: TrainingViews, batch_size: int, device: torch.device) -> Iterator[tuple[Tensor, Targets]]:
    on_gpu = device.type == "cuda"
    # On a CPU the network already keeps every core busy.
    workers = min(_MAX_WORKERS, (os.cpu_count() or 1) - 1) if on_gpu else 0
    loader = DataLoader(
        _Steps(views, batch_size), batch_size=None, sampler=itertools.count(), num_workers=workers, pin_memory=on_gpu
    )
    for pixels, targets in loader:
        yield pixels.to(device, non_blocking=True), Targets(*(part.to(device, non_blocking=True) for part in targets))
