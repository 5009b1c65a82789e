"""Greedy non-maximum suppression, and box voting (Gidaris and Komodakis, 2015)."""

import numpy as np
from pydantic import Field

from soyops.core.boxes import Boxes
from soyops.core.schema import Frozen

VOTER_SHARE = 0.5  # of a box's score, which a candidate needs for a vote on it
_VOTER_IOU = 0.7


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


def vote(kept: Boxes, candidates: Boxes) -> Boxes:
    """Moves each kept box to the mean of the candidates that nearly coincide with it, itself among them, by score."""
    # Only candidates with a nearby left edge can overlap enough, which keeps a dense photo from needing every pair.
    order = np.argsort(candidates.xyxy[:, 0])
    lefts, reach = candidates.xyxy[order, 0], kept.sizes_wh[:, 0] * (1 / _VOTER_IOU - 1)
    first, last = (np.searchsorted(lefts, kept.xyxy[:, 0] + sign * reach) for sign in (-1, 1))
    counts = last - first
    rows = np.repeat(np.arange(len(kept)), counts)
    voters = order[np.arange(len(rows)) + np.repeat(last - counts.cumsum(), counts)]

    eligible = candidates.scores[voters] >= VOTER_SHARE * kept.scores[rows]
    eligible &= candidates.class_ids[voters] == kept.class_ids[rows]
    rows, voters = rows[eligible], voters[eligible]
    ours, theirs = kept.xyxy[rows], candidates.xyxy[voters]
    shared = (np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])).clip(0).prod(axis=1)
    overlaps = shared >= _VOTER_IOU * (kept.areas[rows] + candidates.areas[voters] - shared)
    weights = np.maximum(candidates.scores[voters], 1e-12) * overlaps
    sums = np.stack([np.bincount(rows, weights * edge, len(kept)) for edge in theirs.T], axis=1)
    return kept.moved_to(sums / np.bincount(rows, weights, len(kept))[:, None])
