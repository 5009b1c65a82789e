"""Greedy non-maximum suppression."""

import numpy as np
from pydantic import Field

from soyops.core.boxes import Boxes
from soyops.core.schema import Frozen


class SuppressionSettings(Frozen):
    iou: float = Field(default=0.5, gt=0, le=1)
    across_classes: bool = True


def suppress(boxes: Boxes, settings: SuppressionSettings) -> Boxes:
    """Best score first."""
    import cv2  # not at the top, since every command reads the settings

    if not len(boxes):
        return boxes
    rectangles = np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh])
    lanes = np.zeros_like(boxes.class_ids) if settings.across_classes else boxes.class_ids
    scores = boxes.scores.astype(np.float32)
    kept = cv2.dnn.NMSBoxesBatched(rectangles, scores, lanes.astype(np.int32), 0.0, settings.iou)  # type: ignore[arg-type]
    return boxes[np.asarray(kept, np.int64)]
