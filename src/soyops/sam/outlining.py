"""From a prompt to an object with a box and an outline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import ImageSource
from soyops.core.outlines import Mask, Outlines, Points, extent, trace
from soyops.sam.embedding import Embedding, Floats
from soyops.sam.prompts import Prompt
from soyops.sam.windows import SIDE, windows_for

if TYPE_CHECKING:
    from soyops.sam.network import Sam

_LEAST_PART = 0.1  # of the largest part's area; anything smaller is a speck
_LEAST_HOLE = 0.02
_TOLERANCE = 1.0  # in SAM's pixels, for leaving points out of a ring
_SIZE_WEIGHT = 0.5  # in expected IoU, for each factor of e outside the usual sizes
_LARGEST_SHARE = 0.7  # of the window's side; a reading that is larger is usually the ground


def outline_prompt(sam: Sam, embedding: Embedding, prompt: Prompt, usual_sizes: Sequence[float] = ()) -> Boxes:
    """The likeliest of the prompt's readings, if it has any."""
    found = readings(sam, embedding, prompt, usual_sizes)
    return found[np.argsort(-found.scores)[:1]]


def readings(sam: Sam, embedding: Embedding, prompt: Prompt, usual_sizes: Sequence[float]) -> Boxes:
    """A lone click may mean a leaf, a plant or a row. Those within `usual_sizes` (see `sizes_of`) score higher."""
    points = np.array([click.xy for click in prompt.clicks]).reshape(-1, 2)
    inside = [click.inside for click in prompt.clicks]
    logits, expected = sam.decode(embedding, points, inside, np.reshape(prompt.box, (2, 2)) if prompt.box else None)
    outlines = [_rings(embedding, one, points[inside]) for one in logits]
    kept = [rings for rings in outlines if rings]
    found = Boxes(list(map(extent, kept)), np.zeros(len(kept)), outlines=Outlines.of(kept))
    largest = _LARGEST_SHARE * SIDE * np.sqrt(embedding.pixel_size.prod())
    usual = (min(usual_sizes), max(usual_sizes)) if len(usual_sizes) else (1, largest)
    oddness = np.abs(np.log(sizes_of(found) / sizes_of(found).clip(*usual)))
    return found.replace(scores=expected[list(map(bool, outlines))] - _SIZE_WEIGHT * oddness)


def outline_boxes(sam: Sam, photo: ImageSource, size_wh: tuple[int, int], boxes: Boxes) -> Outlines:
    """An outline within each box. It has no ring where SAM sees nothing."""
    objects: list[list[Points]] = [[] for _ in range(len(boxes))]
    for window, rows in windows_for(size_wh, boxes).items():
        embedding = sam.embed(photo, window)
        for row in rows:
            box, no_points = boxes.xyxy[row].reshape(2, 2), np.zeros((0, 2))
            (logits,), _ = sam.decode(embedding, no_points, [], box)
            rings = [ring.clip(*box) for ring in _rings(embedding, logits, no_points, within=box)]
            objects[row] = [ring for ring in rings if np.ptp(ring, axis=0).all()]
    return Outlines.of(objects)


def sizes_of(boxes: Boxes) -> NDArray[np.float64]:
    return np.sqrt(boxes.areas)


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
    return [
        (ring + np.array([left, top])) * embedding.pixel_size + embedding.window[:2] for ring in rings if len(ring) > 2
    ]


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
    parts = np.asarray(cv2.connectedComponents(mask.astype(np.uint8), connectivity=connectivity)[1], np.int32)
    return parts, np.bincount(parts[mask], minlength=1)
