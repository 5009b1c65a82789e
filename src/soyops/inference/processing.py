"""The one way from a photo to boxes, around any runtime."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from soyops.boxes import Boxes
from soyops.config import Frozen
from soyops.images import DecodedImage, Pixels, fit_long_side, letterbox
from soyops.inference.suppression import SuppressionSettings, suppress

Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]  # candidates × xyxy, candidates × classes
Runtime = Callable[[Pixels], Candidates]

# Curves and mAP take in every detection down to this score.
EVALUATION_MIN_SCORE = 0.005


class Processing(Frozen):
    """RGB is scaled until its longer side is `image_size`, then padded right and below to a multiple of `stride`."""

    image_size: int
    stride: int = 32
    suppression: SuppressionSettings = SuppressionSettings()


def network_input(image: DecodedImage, processing: Processing) -> Pixels:
    return letterbox(fit_long_side(image, processing.image_size), processing.stride)


def detect(image: DecodedImage, runtime: Runtime, processing: Processing, min_score: float) -> Boxes:
    """Best score first, in pixels of the full-size photo. There is no cap on their number."""
    fitted = fit_long_side(image, processing.image_size)
    height, width = fitted.shape[:2]
    xyxy, scores = runtime(letterbox(fitted, processing.stride))
    cells, class_ids = np.nonzero(scores >= min_score)
    boxes = Boxes(xyxy[cells], class_ids, scores[cells, class_ids]).clipped((width, height))
    boxes = suppress(boxes[boxes.areas > 0], processing.suppression)
    return boxes.scaled(image.size_wh[0] / width, image.size_wh[1] / height)


def above_thresholds(boxes: Boxes, thresholds: NDArray[np.float64]) -> Boxes:
    return boxes[boxes.scores >= thresholds[boxes.class_ids]]
