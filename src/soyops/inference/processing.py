"""The one way from a photo to boxes, around any runtime."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, Pixels, fit_long_side, letterbox, middle
from soyops.core.schema import Frozen
from soyops.inference.suppression import SuppressionSettings, suppress
from soyops.inference.tiling import Tiling, detect_in_tiles

Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]  # candidates × xyxy, candidates × classes
Runtime = Callable[[Pixels], Candidates]

# Curves and mAP take in every detection down to this score.
EVALUATION_MIN_SCORE = 0.005


class Processing(Frozen):
    """RGB is scaled until its longer side is `image_size`, then padded right and below to a multiple of `stride`."""

    image_size: int
    stride: int = 32
    suppression: SuppressionSettings = SuppressionSettings()
    tiling: Tiling | None = None

    def for_mosaic(self, size_wh: tuple[int, int], photo_size: float) -> "Processing":
        """For a picture of any size, in which `photo_size` pixels show as much as a training photo's longer side."""
        tiling = self.tiling or Tiling(size=max(256, self.image_size), overlap=max(64, self.image_size // 4))
        image_size = max(1, round(max(size_wh) * self.image_size / photo_size))
        return self.model_copy(update={"image_size": image_size, "tiling": tiling})


def network_input(image: DecodedImage, processing: Processing) -> Pixels:
    """The photo as the network sees it or, where it is tiled, its middle."""
    pixels = letterbox(fit_long_side(image, processing.image_size), processing.stride)
    return np.ascontiguousarray(middle(pixels, processing.tiling.size)) if processing.tiling else pixels


def detect(image: DecodedImage, runtime: Runtime, processing: Processing, min_score: float) -> Boxes:
    """Best score first, in pixels of the full-size photo. There is no cap on their number."""
    fitted = fit_long_side(image, processing.image_size)
    height, width = fitted.shape[:2]
    pixels, suppression = letterbox(fitted, processing.stride), processing.suppression

    def tidied(boxes: Boxes, size_wh: tuple[int, int]) -> Boxes:
        boxes = boxes.clipped(size_wh)
        return suppress(boxes[boxes.areas > 0], suppression)

    def candidates(part: Pixels) -> Boxes:
        xyxy, scores = runtime(part)
        cells, class_ids = np.divmod(np.flatnonzero(scores >= min_score), scores.shape[1])
        return Boxes(xyxy[cells], class_ids, scores[cells, class_ids])

    def in_tile(tile: Pixels) -> Boxes:
        return tidied(candidates(tile), (tile.shape[1], tile.shape[0]))

    if processing.tiling:
        boxes = detect_in_tiles(pixels, processing.tiling, processing.stride, suppression.across_classes, in_tile)
    else:
        boxes = candidates(pixels)
    return tidied(boxes, (width, height)).scaled(image.size_wh[0] / width, image.size_wh[1] / height)
