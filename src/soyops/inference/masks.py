"""From a network's mask map to the outline of the object in each box.

Each cell of the map holds the terms of a polynomial, which scores how well a box's place and size fit the object that
the cell shows. So one small map serves every box, and tells touching objects apart.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines

MASK_STRIDE, MASK_TERMS = 4, 8
MaskMap = NDArray[np.float32]  # rows × columns × terms
_MARGIN_SHARE, _MARGIN_PIXELS = 0.08, 2  # an object may reach past a box that is a little off
_USUAL_SIDE = 48
_GRID = 36
_BOXES_AT_ONCE = 256
_LEAST_SHARE_OF_LARGEST_RING = 0.05
_LEAST_SHARE_OF_BOX = 0.5


def mask_frames(xyxy: NDArray[np.float64]) -> NDArray[np.float32]:
    margins = (xyxy[:, 2:] - xyxy[:, :2]) * _MARGIN_SHARE + _MARGIN_PIXELS
    return (xyxy + np.hstack([-margins, margins])).astype(np.float32)


def grid_steps(side: int) -> NDArray[np.float32]:
    """The centres of a grid's cells, from -1 to 1 across a frame."""
    return np.linspace(1 / side - 1, 1 - 1 / side, side, dtype=np.float32)


# Training gives these two tensors, and detection arrays.
def grid_places(frames: Any, steps: Any) -> tuple[Any, Any]:
    """Each frame's columns (frames × 1 × side) and rows (frames × side × 1), in pixels."""
    places = frames[:, :2, None] + (frames[:, 2:] - frames[:, :2])[..., None] * (steps + 1) / 2
    return places[:, 0, None], places[:, 1, :, None]


def mask_logits(terms: Any, frames: Any, steps: Any) -> Any:
    """`terms` are the map's values on each frame's grid: terms × frames × side × side."""
    sizes = (frames[:, 2:] - frames[:, :2])[..., None, None]
    sizes = 2 * (sizes - _USUAL_SIDE) / (sizes + _USUAL_SIDE)  # like a logarithm, but bounded
    x, y, width, height = steps, steps[:, None], sizes[:, 0], sizes[:, 1]
    by_place = x * (terms[1] + x * terms[2]) + y * (terms[3] + y * terms[4])
    return terms[0] + by_place + width * terms[5] + height * terms[6] + (width**2 + height**2) * terms[7]


def outlined(boxes: Boxes, mask_map: MaskMap, size_wh: tuple[int, int]) -> Boxes:
    if not len(boxes):
        return boxes.replace(outlines=Outlines.absent(0))
    frames = mask_frames(boxes.xyxy)
    halves = [np.ascontiguousarray(half) for half in np.split(mask_map, 2, axis=2)]  # OpenCV is quick up to 4 channels
    parts = np.array_split(frames, -(-len(frames) // _BOXES_AT_ONCE))
    outlines = Outlines.join([_zero_contours(_logits(halves, part), part) for part in parts])
    return boxes.replace(outlines=outlines.moved_to(outlines.points.clip(0, size_wh)))


def fitted_to_outlines(boxes: Boxes, class_ids: Sequence[int]) -> Boxes:
    """An outline's ends are mostly truer than a box's edges. One that leaves much of its box out has missed a part."""
    fitted = boxes.moved_to(boxes.all_outlines.extents())
    rows = np.isin(boxes.class_ids, class_ids) & (fitted.areas >= _LEAST_SHARE_OF_BOX * boxes.areas)
    return boxes.moved_to(np.where(rows[:, None], fitted.xyxy, boxes.xyxy))


def _logits(halves: list[MaskMap], frames: NDArray[np.float32]) -> NDArray[np.float32]:
    steps, shape = grid_steps(_GRID), (len(frames), _GRID, _GRID)
    x, y = (np.broadcast_to(at / MASK_STRIDE - 0.5, shape).reshape(-1, _GRID) for at in grid_places(frames, steps))
    sampled = (cv2.remap(half, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for half in halves)
    logits = mask_logits([term.reshape(shape) for half in sampled for term in cv2.split(half)], frames, steps)
    # A box always gets an outline, if only around its likeliest part.
    return np.asarray(logits + (1 - logits.max(axis=(1, 2), keepdims=True)).clip(0), np.float32)


def _zero_contours(logits: NDArray[np.float32], frames: NDArray[np.float32]) -> Outlines:
    side = _GRID + 2
    stacked = np.pad(logits, ((0, 0), (1, 1), (1, 1)), constant_values=-4).reshape(-1, side)
    contours, _ = cv2.findContours((stacked > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    owners = np.array([contour[0, 0, 1] for contour in contours]) // side
    areas, largest = np.array([cv2.contourArea(contour) + len(contour) for contour in contours]), np.zeros(len(frames))
    np.maximum.at(largest, owners, areas)
    kept = np.flatnonzero(areas >= _LEAST_SHARE_OF_LARGEST_RING * largest[owners])
    kept = kept[np.argsort(owners[kept], kind="stable")]
    rings = [contours[ring][:, 0] for ring in kept]
    rings = [ring[::2] if len(ring) >= 16 else np.repeat(ring, 1 if len(ring) > 2 else 3, axis=0) for ring in rings]

    # OpenCV gives the last cells inside. A step of Newton's method goes on to where the logit is zero.
    cells = np.concatenate(rings)
    x, y = cells.T
    slope = np.column_stack([stacked[y, x + 1] - stacked[y, x - 1], stacked[y + 1, x] - stacked[y - 1, x]]) / 2
    steepness = np.hypot(*slope.T).clip(1e-6)
    points = cells - slope * (np.minimum(stacked[y, x] / steepness, 1) / steepness)[:, None]

    outlines = Outlines(points, list(map(len, rings)), np.bincount(owners[kept], minlength=len(frames)))
    points[:, 1] -= outlines.owners * side
    frame = frames[outlines.owners]
    return outlines.moved_to(frame[:, :2] + (points - 0.5) / _GRID * (frame[:, 2:] - frame[:, :2]))
