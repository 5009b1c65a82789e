"""Views stacked into tensors, a batch a step."""

import itertools
import os
import signal
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from soyops.core.boxes import Boxes
from soyops.inference.masks import grid_places, grid_steps, mask_frames
from soyops.models.network import Targets
from soyops.training.distributed import SINGLE_PROCESS, ProcessGroup
from soyops.training.settings import TrainingSettings
from soyops.training.transforms import View
from soyops.training.views import TrainingViews

_MAX_WORKERS = 12
_MAX_GPU_BATCH, _VIEWS_PER_WORKER = 64, 16
_MASK_SIDE = 18
_BOX_ERROR = 0.06  # of a box's side


def stack_views(views: list[View]) -> tuple[Tensor, Targets]:
    boxes = Boxes.join([view.boxes for view in views])
    image_ids = torch.from_numpy(np.repeat(np.arange(len(views)), [len(view.boxes) for view in views]))
    xyxy, ignore = torch.from_numpy(boxes.xyxy).float(), torch.from_numpy(boxes.ignore)
    class_ids, masks = torch.from_numpy(boxes.class_ids), _masks(boxes[~boxes.ignore], views[0].size_wh)
    targets = Targets(image_ids[~ignore], class_ids[~ignore], xyxy[~ignore], *masks, image_ids[ignore], xyxy[ignore])
    return torch.from_numpy(np.stack([view.pixels for view in views])), targets


def _masks(boxes: Boxes, size_wh: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """On frames that are a little off, as detected boxes are. A box's own digits stand in for a random draw."""
    frames = mask_frames(boxes.xyxy + np.sin(boxes.xyxy * 1e4) * np.tile(boxes.sizes_wh, 2) * _BOX_ERROR)
    outlines = boxes.all_outlines
    x, y = grid_places(frames, grid_steps(_MASK_SIDE))
    known = outlines.present[:, None, None] & (x > 0) & (x < size_wh[0]) & (y > 0) & (y < size_wh[1])
    masks = np.where(known, outlines.masks(frames, (_MASK_SIDE, _MASK_SIDE)), np.int8(-1))
    return torch.from_numpy(frames), torch.from_numpy(masks), torch.from_numpy(outlines.extents()).float()


def cut_batch(pixels: Tensor, targets: Targets, parts: int) -> Iterator[tuple[Tensor, Targets]]:
    """Into that many, or fewer: a norm needs two views."""
    if (parts := min(parts, len(pixels) // 2)) <= 1:
        yield pixels, targets
        return
    start = 0
    for part in pixels.tensor_split(parts):
        ids, ignore_ids = targets.image_ids - start, targets.ignore_image_ids - start
        own, ignored = ((rows >= 0) & (rows < len(part)) for rows in (ids, ignore_ids))
        boxes = (
            ids[own],
            targets.class_ids[own],
            targets.xyxy[own],
            targets.mask_frames[own],
            targets.masks[own],
            targets.mask_extents[own],
        )
        yield part, Targets(*boxes, ignore_ids[ignored], targets.ignore_xyxy[ignored])
        start += len(part)


class _Steps(Dataset):
    def __init__(self, views: TrainingViews, batch_size: int, process_group: ProcessGroup) -> None:
        self._views = views
        self._shape = batch_size, process_group.rank, process_group.size

    def __getitem__(self, step: int) -> tuple[Tensor, Targets]:
        return stack_views(self._views.batch(step, *self._shape))


def _outlast_a_stop(worker: int) -> None:
    """A stop reaches the whole process group, and the trainer needs its loaders until it has saved."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def loader_workers(device: torch.device) -> int:
    """On a CPU the network already keeps every core busy."""
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(0, min(_MAX_WORKERS, cores - 1)) if device.type == "cuda" else 0


def choose_batch_size(settings: TrainingSettings, device: torch.device, processes: int = 1) -> int:
    """A few small crops would leave a GPU waiting for Python, so it gets as many as its loaders can make."""
    if settings.batch_size or device.type != "cuda" or settings.optimiser == "sgd":  # SGD's rate is for one size
        return processes * max(2, round(settings.usual_batch_size / processes))
    return processes * min(_MAX_GPU_BATCH, _VIEWS_PER_WORKER * max(1, loader_workers(device)))


def endless_batches(
    views: TrainingViews,
    batch_size: int,
    device: torch.device,
    first_step: int = 0,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Iterator[tuple[Tensor, Targets]]:
    loader = DataLoader(
        _Steps(views, batch_size, process_group),
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=loader_workers(device),
        pin_memory=device.type == "cuda",
        worker_init_fn=_outlast_a_stop,
        generator=torch.Generator(),  # or it would draw from the one that a checkpoint restores
    )
    for pixels, targets in loader:
        yield pixels.to(device, non_blocking=True), Targets(*(part.to(device, non_blocking=True) for part in targets))
