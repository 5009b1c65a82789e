"""Scoring a network in memory on the validation split, with the processing that its bundle will use."""

import torch

from soyops.core.images import DecodedImage, Pixels
from soyops.data.dataset import Dataset
from soyops.evaluation.metrics import Metrics, evaluate
from soyops.inference.processing import EVALUATION_MIN_SCORE, Candidates, MaskedCandidates, Processing, detect
from soyops.models.network import Network
from soyops.training.photo_cache import PhotoCache

_CACHE_BYTES = 3_000_000_000


class TorchRuntime:
    def __init__(self, network: Network, dtype: torch.dtype = torch.float32) -> None:
        self._network = network.eval()
        self._dtype = dtype
        self._device = next(network.parameters()).device

    def __call__(self, pixels: Pixels) -> Candidates:
        return self.with_mask_map(pixels)[:2]

    @torch.inference_mode()
    def with_mask_map(self, pixels: Pixels) -> MaskedCandidates:
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            maps = self._network.maps(torch.tensor(pixels, device=self._device)[None])
        xyxy, scores = self._network.head.decode(maps.head)
        mask_map = None if maps.mask is None else maps.mask[0].permute(1, 2, 0).cpu().numpy()
        return xyxy[0].cpu().numpy(), scores[0].cpu().numpy(), mask_map


class Validator:
    def __init__(self, dataset: Dataset, processing: Processing) -> None:
        self._classes = dataset.classes
        self.photos = dataset.subset("validation").photos
        self._cache = PhotoCache(self.photos, processing.image_size, _CACHE_BYTES)
        self._processing = processing

    def score(self, runtime: TorchRuntime) -> Metrics:
        detections = [
            detect(DecodedImage(self._cache[index], photo.size_wh), runtime, self._processing, EVALUATION_MIN_SCORE)
            for index, photo in enumerate(self.photos)
        ]
        truths = [photo.boxes for photo in self.photos]
        return evaluate(self._classes, truths, detections, [0.5] * len(self._classes)).metrics
