"""From a prompt to an object with a box and an outline."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import ImageSource
from soyops.core.outlines import Mask, Outlines, Points, trace
from soyops.sam.network import Embedding, Floats, Sam
from soyops.sam.prompts import Prompt
from soyops.sam.windows import SIDE, windows_for

_LEAST_PART = 0.1  # of the largest part's area; anything smaller is a speck
_LEAST_HOLE = 0.02
_TOLERANCE = 1.0  # in SAM's pixels, for leaving points out of a ring
_SIZE_WEIGHT = 0.5  # in expected IoU, for each factor of e outside the usual sizes
_LARGEST_SHARE = 0.7  # of the window's side; a reading that is larger is usually the ground


def outline_prompt(sam: Sam, embedding: Embedding, prompt: Prompt, usual_sizes: Sequence[float] = ()) -> Boxes:
    """One object, or none. A lone click may mean a leaf, a plant or a row, and `usual_sizes` (see `sizes_of`) tell which."""
    points = np.array([click.xy for click in prompt.clicks]).reshape(-1, 2)
    inside = [click.inside for click in prompt.clicks]
    box = np.reshape(prompt.box, (2, 2)) if prompt.box else None
    logits, expected = sam.decode(embedding, points, inside, box)
    found = [_as_object(_rings(embedding, one, points[inside])) for one in logits]
    largest = _LARGEST_SHARE * SIDE * np.sqrt(embedding.pixel_size.prod())
    usual = (min(usual_sizes), max(usual_sizes)) if len(usual_sizes) else (1, largest)

    def merit(place: int) -> float:
        if not found[place]:
            return -np.inf
        (size,) = sizes_of(found[place])
        return float(expected[place] - _SIZE_WEIGHT * abs(np.log(size / np.clip(size, *usual))))

    return found[max(range(len(found)), key=merit)]


def outline_boxes(sam: Sam, photo: ImageSource, size_wh: tuple[int, int], boxes: Boxes) -> Outlines:
    """An outline within each box. It has no ring where SAM sees nothing."""
    objects: list[list[Points]] = [[] for _ in range(len(boxes))]
    for window, rows in windows_for(size_wh, boxes).items():
        embedding = sam.embed(photo, window)
        for row in rows:
            box, no_points = boxes.xyxy[row].reshape(2, 2), np.zeros((0, 2))
            (logits,), _ = sam.decode(embedding, no_points, [], box)
            objects[row] = [ring.clip(*box) for ring in _rings(embedding, logits, no_points, within=box)]
    return Outlines.of(objects)


def sizes_of(boxes: Boxes) -> NDArray[np.float64]:
    return np.sqrt(boxes.areas)


def _as_object(rings: list[Points]) -> Boxes:
    if not rings:
        return Boxes()
    points = np.concatenate(rings)
    return Boxes([*points.min(axis=0), *points.max(axis=0)], [0], outlines=Outlines.of([rings]))


def _rings(embedding: Embedding, logits: Floats, clicked: Points, within: Points | None = None) -> list[Points]:
    mask = cv2.resize(logits, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR) > 0
    if within is not None:
        low, high = embedding.from_photo(within).clip(0, SIDE)
        (left, top), (right, bottom) = np.floor(low).astype(int), np.ceil(high).astype(int)
        mask[:top] = mask[bottom:] = mask[:, :left] = mask[:, right:] = False
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    cleaned = _cleaned(mask[top : top + height, left : left + width], embedding.from_photo(clicked) - (left, top))
    rings = (cv2.approxPolyDP(ring.astype(np.float32), _TOLERANCE, closed=True)[:, 0] for ring in trace(cleaned))
    return [(ring + np.array([left, top])) * embedding.pixel_size + embedding.window[:2] for ring in rings if len(ring) > 2]


def _cleaned(mask: Mask, clicked: Points) -> Mask:
    """Without specks and pinholes. A part that was clicked stays, however small."""
    parts, areas = _parts(mask, 8)
    kept = areas >= _LEAST_PART * areas.max()
    columns, rows = clicked[((clicked >= 0) & (clicked < mask.shape[::-1])).all(axis=1)].astype(int).T
    kept[parts[rows, columns]] = True
    kept[0] = False
    gaps, gap_areas = _parts(~np.pad(kept[parts], 1), 4)
    filled = gap_areas < _LEAST_HOLE * areas.max()
    filled[gaps[0, 0]] = False
    return filled[gaps][1:-1, 1:-1]


def _parts(mask: Mask, connectivity: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Each pixel's part, and each part's area. Part 0 is all that lies outside the mask, and has none."""
    _, parts = cv2.connectedComponents(mask.astype(np.uint8), connectivity=connectivity)
    return np.asarray(parts, np.int32), np.bincount(parts[mask], minlength=1)
