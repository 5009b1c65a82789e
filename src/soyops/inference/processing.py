"""The one way from a photo to boxes, around any runtime."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, Pixels, fit_long_side, letterbox, middle
from soyops.core.schema import Frozen
from soyops.inference.masks import MaskMap, fitted_to_outlines, outlined
from soyops.inference.suppression import VOTER_SHARE, SuppressionSettings, suppress, vote
from soyops.inference.tiling import Tiling, detect_in_tiles

Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]  # candidates × xyxy, candidates × classes
MaskedCandidates = tuple[NDArray[np.float32], NDArray[np.float32], MaskMap | None]
Runtime = Callable[[Pixels], Candidates]
MaskingRuntime = Callable[[Pixels], MaskedCandidates]

# Curves and mAP take in every detection down to this score.
EVALUATION_MIN_SCORE = 0.005


class Processing(Frozen):
    """RGB is scaled until its longer side is `image_size`, then padded right and below to a multiple of `stride`."""

    image_size: int
    stride: int = 32
    suppression: SuppressionSettings = SuppressionSettings()
    tiling: Tiling | None = None
    box_voting: bool = False
    outlines: bool = False  # whether the network gives a mask map
    fitted_classes: tuple[int, ...] = ()  # whose boxes are fitted to their outlines, where those are drawn

    def for_mosaic(self, size_wh: tuple[int, int], photo_size: float) -> "Processing":
        """For a picture of any size, in which `photo_size` pixels show as much as a training photo's longer side."""
        tiling = self.tiling or Tiling(size=max(256, self.image_size), overlap=max(64, self.image_size // 4))
        image_size = max(1, round(max(size_wh) * self.image_size / photo_size))
        return self.model_copy(update={"image_size": image_size, "tiling": tiling})


def network_input(image: DecodedImage, processing: Processing) -> Pixels:
    """The photo as the network sees it or, where it is tiled, its middle."""
    pixels = letterbox(fit_long_side(image, processing.image_size), processing.stride)
    return np.ascontiguousarray(middle(pixels, processing.tiling.size)) if processing.tiling else pixels


def detect(image: DecodedImage, runtime: Runtime | MaskingRuntime, processing: Processing, min_score: float) -> Boxes:
    """Best score first, in pixels of the full-size photo. There is no cap on their number.

    They have outlines where the runtime gives a mask map.
    """
    fitted = fit_long_side(image, processing.image_size)
    height, width = fitted.shape[:2]
    pixels, suppression = letterbox(fitted, processing.stride), processing.suppression

    # Voters reach below `min_score`, so that a box is the same at the gate's low score and at the served threshold.
    least = min_score * VOTER_SHARE if processing.box_voting else min_score

    def inside(boxes: Boxes, size_wh: tuple[int, int]) -> Boxes:
        boxes = boxes.clipped(size_wh)
        return boxes[boxes.areas > 0]

    def find(part: Pixels, size_wh: tuple[int, int]) -> Boxes:
        outputs = runtime(part)
        xyxy, scores, mask_map = outputs if len(outputs) == 3 else (*outputs, None)
        cells, class_ids = np.divmod(np.flatnonzero(scores >= least), scores.shape[1])
        candidates = inside(Boxes(xyxy[cells], class_ids, scores[cells, class_ids]), size_wh)
        kept = suppress(candidates[candidates.scores >= min_score], suppression)
        kept = vote(kept, candidates) if processing.box_voting else kept
        if mask_map is None:
            return kept
        return fitted_to_outlines(outlined(kept, mask_map, size_wh), processing.fitted_classes)

    def in_tile(tile: Pixels) -> Boxes:
        return find(tile, (tile.shape[1], tile.shape[0]))

    if processing.tiling:
        boxes = detect_in_tiles(pixels, processing.tiling, processing.stride, suppression.across_classes, in_tile)
        boxes = suppress(inside(boxes, (width, height)), suppression)
    else:
        boxes = find(pixels, (width, height))
    return boxes.scaled(image.size_wh[0] / width, image.size_wh[1] / height)
