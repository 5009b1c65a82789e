"""Finds photos that show the same thing: saved again, scaled, brightened, flipped, turned or barely moved."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.boxes import Boxes, pairwise_iou
from soyops.data.dataset import Photo
from soyops.data.inspection import THUMBNAIL_SIDE, PhotoFacts

_NEIGHBOURS = 6
_FREQUENCIES = 6
_MAX_DESCRIPTOR_DISTANCE = 0.2
_MIN_DETAIL = 1.5  # grey levels: a blank photo resembles every other
_MAX_RESIDUAL = 0.35  # of the thumbnail's contrast, in its worst cell
_MIN_CORRELATION = 0.9
_CHUNK = 2048


def find_near_duplicates(photos: Sequence[Photo], facts: Mapping[str, PhotoFacts]) -> list[tuple[int, int]]:
    """Pairs of places in `photos`. A search tree proposes a few neighbours a photo, and each pair is then tested."""
    if len(photos) < 2:
        return []
    thumbnails = np.frombuffer(b"".join(facts[photo.sha256].thumbnail for photo in photos), np.uint8)
    thumbnails = thumbnails.reshape(len(photos), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)
    candidates = _propose_pairs(thumbnails)
    pairs = []
    for start in range(0, len(candidates), _CHUNK):
        chunk = candidates[start : start + _CHUNK]
        turns, correlations, residuals = _compare(thumbnails[chunk[:, 0]], thumbnails[chunk[:, 1]])
        for row in np.flatnonzero(correlations >= _MIN_CORRELATION):
            first, second = chunk[row].tolist()
            if _same_scene(photos[first], photos[second], turns[row], residuals[row]):
                pairs.append((first, second))
    return pairs


def _propose_pairs(thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    from scipy.spatial import KDTree

    count = len(thumbnails)
    descriptors = np.concatenate([_describe(thumbnails[start : start + _CHUNK]) for start in range(0, count, _CHUNK)])
    detailed = np.flatnonzero(descriptors.any(axis=1))
    if len(detailed) < 2:
        return np.empty((0, 2), np.int64)
    _, neighbours = KDTree(descriptors[detailed]).query(
        descriptors[detailed], k=_NEIGHBOURS + 1, eps=1, distance_upper_bound=_MAX_DESCRIPTOR_DISTANCE, workers=-1
    )
    rows, columns = np.nonzero(neighbours < len(detailed))
    pairs = np.sort(np.stack([detailed[rows], detailed[neighbours[rows, columns]]], axis=1), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)


def _describe(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Sizes of the low cosine frequencies. A flip changes only their signs, and a quarter turn transposes them."""
    places = (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    basis = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * places).astype(np.float32) / THUMBNAIL_SIDE
    sizes = np.abs(basis @ (thumbnails @ np.float32([0.3, 0.6, 0.1])) @ basis.T)
    rows, columns = (axis[1:] for axis in np.triu_indices(_FREQUENCIES))
    descriptors = (sizes + sizes.transpose(0, 2, 1))[:, rows, columns] * np.hypot(rows, columns).astype(np.float32)
    lengths = np.linalg.norm(descriptors, axis=1, keepdims=True)
    return np.where(lengths >= _MIN_DETAIL, descriptors / np.maximum(lengths, _MIN_DETAIL), 0)


def _turn(images: NDArray[np.float32], turn: int) -> NDArray[np.float32]:
    """One of a square's eight symmetries: bit 2 swaps the axes, then bit 0 mirrors x and bit 1 mirrors y."""
    images = images.transpose(0, 2, 1, 3) if turn & 4 else images
    return images[:, :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def _compare(
    firsts: NDArray[np.uint8], seconds: NDArray[np.uint8]
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """For each pair: the turn of the second that fits best, its correlation, and the worst cell's difference."""
    first, second = _standardised(firsts), _standardised(seconds)
    fits = np.stack([np.einsum("nijc,nijc->n", first, _turn(second, turn)) for turn in range(8)]) / first[0].size
    turns = fits.argmax(axis=0)
    residuals = np.empty(len(first), np.float32)
    for turn in np.unique(turns):
        rows = turns == turn
        residuals[rows] = np.abs(first[rows] - _turn(second[rows], turn)).mean(axis=3).max(axis=(1, 2))
    return turns, fits.max(axis=0), residuals


def _standardised(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    values = thumbnails.astype(np.float32)
    values -= values.mean(axis=(1, 2), keepdims=True)
    return values / np.maximum(values.std(axis=(1, 2, 3), keepdims=True), 1e-3)


def _same_scene(first: Photo, second: Photo, turn: int, residual: float) -> bool:
    """Two trays on one background correlate as well as two copies do. What differs is where the objects are."""
    boxes, others = _as_shares(first, 0), _as_shares(second, turn)
    if not len(boxes) or not len(others):
        return residual <= _MAX_RESIDUAL
    overlaps = pairwise_iou(boxes, others)
    if min((overlaps.max(axis=axis) >= 0.5).mean() for axis in (0, 1)) >= 0.7 and len(boxes) >= 3:
        return True
    # The pixels decide, unless the objects are too small to show in a thumbnail and lie in other places.
    are_visible = np.median(np.concatenate([boxes.areas, others.areas])) * THUMBNAIL_SIDE**2 >= 1
    return residual <= _MAX_RESIDUAL and bool(are_visible or (overlaps.max(axis=1) >= 0.3).mean() >= 0.5)


def _as_shares(photo: Photo, turn: int) -> Boxes:
    points = photo.boxes.xyxy.reshape(-1, 2, 2) / photo.size_wh
    points = points[:, :, ::-1] if turn & 4 else points
    points = np.where([turn & 1, turn & 2], 1 - points, points)
    return Boxes(np.sort(points, axis=1), photo.boxes.class_ids)
