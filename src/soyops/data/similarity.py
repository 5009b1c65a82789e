"""Finds photos that show the same thing: saved again, scaled, brightened, flipped, turned or barely moved."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.core.disjoint_sets import DisjointSets
from soyops.data.dataset import Photo
from soyops.data.inspection import THUMBNAIL_SIDE, PhotoFacts, thumbnails_of

_NEIGHBOURS = 6
_FREQUENCIES = 6
_MAX_DESCRIPTOR_DISTANCE = 0.25
_MIN_DETAIL = 1.5  # grey levels: a blank photo resembles every other
_MAX_RESIDUAL = 0.35  # of the thumbnail's contrast, in its worst cell
_MIN_CORRELATION = 0.8
_MAX_SHIFT = 0.06  # of a side
_MAX_BOX_ERROR = 0.15  # of a box's shorter side
_MAX_BOXES = 1500  # compared, of a photo's
_CHUNK = 128
_MOST_WITHOUT_A_TREE = 2000  # photos: trying all their pairs is quicker than importing SciPy


def find_near_duplicates(photos: Sequence[Photo], facts: Mapping[str, PhotoFacts]) -> list[tuple[int, int]]:
    """Pairs of places in `photos`. A few neighbours are proposed per photo, and each pair is then tested."""
    if len(photos) < 2:
        return []
    thumbnails = thumbnails_of([facts[photo.sha256] for photo in photos])
    pairs, joined = [], DisjointSets[int]()
    for chunk in np.array_split(candidates := _propose_pairs(thumbnails), len(candidates) // _CHUNK + 1):
        chunk = chunk[[not joined.connected(*pair) for pair in chunk.tolist()]]
        if not len(chunk):
            continue
        turns, correlations, residuals = _compare(thumbnails[chunk[:, 0]], thumbnails[chunk[:, 1]])
        for row in np.flatnonzero(correlations >= _MIN_CORRELATION):
            first, second = chunk[row].tolist()
            if _same_scene(photos[first], photos[second], turns[row], residuals[row]) and joined.merge(first, second):
                pairs.append((first, second))
    return pairs


def _propose_pairs(thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    count = len(thumbnails)
    descriptors = np.concatenate([_describe(thumbnails[start : start + _CHUNK]) for start in range(0, count, _CHUNK)])
    detailed = np.flatnonzero(descriptors.any(axis=1))
    if len(detailed) < 2:
        return np.empty((0, 2), np.int64)
    distances, neighbours = _nearest(descriptors[detailed], min(len(detailed), _NEIGHBOURS + 1))
    rows, columns = np.nonzero(distances < _MAX_DESCRIPTOR_DISTANCE)
    pairs = np.sort(np.stack([detailed[rows], detailed[neighbours[rows, columns]]], axis=1), axis=1)
    pairs, places = np.unique(pairs, axis=0, return_index=True)
    pairs = pairs[np.argsort(distances[rows, columns][places].round(3), kind="stable")]  # the closest first
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _nearest(descriptors: NDArray[np.float32], count: int) -> tuple[NDArray[np.floating], NDArray[np.intp]]:
    """For each, the distances to its nearest ones, and their places."""
    if len(descriptors) > _MOST_WITHOUT_A_TREE:
        from scipy.spatial import KDTree

        tree = KDTree(descriptors)
        distances, places = tree.query(descriptors, count, 1, distance_upper_bound=_MAX_DESCRIPTOR_DISTANCE, workers=-1)
        return distances, places
    places = np.argpartition(-descriptors @ descriptors.T, count - 1, axis=1)[:, :count]  # each has a length of 1
    return np.linalg.norm(descriptors[places] - descriptors[:, None], axis=2), places


def _describe(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Sizes of the low cosine frequencies. A flip changes only their signs, and a quarter turn transposes them."""
    places = (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    basis = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * places).astype(np.float32) / THUMBNAIL_SIDE
    sizes = np.abs(basis @ (thumbnails @ np.array([0.3, 0.6, 0.1], np.float32)) @ basis.T)
    rows, columns = (axis[1:] for axis in np.triu_indices(_FREQUENCIES))
    descriptors = (sizes + sizes.transpose(0, 2, 1))[:, rows, columns] * np.hypot(rows, columns).astype(np.float32)
    lengths = np.linalg.norm(descriptors, axis=1, keepdims=True)
    return np.where(lengths >= _MIN_DETAIL, descriptors / np.maximum(lengths, _MIN_DETAIL), 0)


def _turn(images: NDArray[np.float32], turn: int) -> NDArray[np.float32]:
    """One of a square's eight symmetries: bit 2 swaps the axes, then bit 0 mirrors x and bit 1 mirrors y."""
    images = images.swapaxes(-1, -2) if turn & 4 else images
    return images[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def _compare(
    firsts: NDArray[np.uint8], seconds: NDArray[np.uint8]
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """For each pair: the turn of the second that fits best, its correlation, and the worst cell's difference."""
    first, second = _standardised(firsts), _standardised(seconds)
    turned = np.empty_like(second)
    fits = np.empty((8, len(first)), np.float32)
    for turn in range(8):
        turned[:] = _turn(second, turn)
        fits[turn] = np.einsum("ncij,ncij->n", first, turned) / first[0].size
    turns = fits.argmax(axis=0)
    for turn in np.unique(turns):
        turned[turns == turn] = _turn(second[turns == turn], turn)
    return turns, fits.max(axis=0), np.abs(first - turned).mean(axis=1, dtype=np.float32).max(axis=(1, 2))


def _standardised(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """With channels first, over which NumPy sums far faster."""
    values = np.ascontiguousarray(thumbnails.transpose(0, 3, 1, 2), np.float32)
    values -= values.mean(axis=(2, 3), keepdims=True)
    spreads = np.sqrt(np.einsum("ncij,ncij->n", values, values) / values[0].size)
    values /= np.maximum(spreads, 1e-3)[:, None, None, None]
    return values


def _same_scene(first: Photo, second: Photo, turn: int, residual: float) -> bool:
    """Two trays on one background correlate as well as two copies do. What differs is where the objects are."""
    if not len(first.boxes) or not len(second.boxes):
        return residual <= _MAX_RESIDUAL
    boxes, others = _as_shares(first, 0), _as_shares(second, turn)
    distances = np.abs(boxes[:, None] - others).max(axis=2)
    nearest = distances.min(axis=1)
    if residual <= _MAX_RESIDUAL:
        # The pixels decide, unless the objects are too small to show in a thumbnail and lie in other places.
        sizes = boxes[:, 2:] - boxes[:, :2]
        in_place = nearest <= np.minimum(sizes.min(axis=1), 1 / THUMBNAIL_SIDE) / 2
        if in_place.mean() >= 0.5 or np.median(sizes.prod(axis=1)) * THUMBNAIL_SIDE**2 >= 1:
            return True
    # A crop or a second shot: one scale and shift carries the boxes over, and explains why the pixels differ.
    rows = np.flatnonzero(nearest <= _MAX_SHIFT)
    if len(rows) < max(3, 0.7 * max(len(boxes), len(others))):
        return False
    mine, theirs = boxes[rows].reshape(-1, 2), others[distances[rows].argmin(axis=1)].reshape(-1, 2)
    scale = mine.std(axis=0) / np.maximum(theirs.std(axis=0), 1e-9)
    carried = theirs * scale + np.median(mine - theirs * scale, axis=0)
    errors = np.abs(carried - mine).reshape(-1, 4).max(axis=1) / (mine[1::2] - mine[0::2]).min(axis=1)
    shift_in_cells = np.abs(carried - theirs).max() * THUMBNAIL_SIDE
    return bool(np.median(errors) <= _MAX_BOX_ERROR and residual <= _MAX_RESIDUAL + 6 * shift_in_cells)


def _as_shares(photo: Photo, turn: int) -> NDArray[np.float64]:
    shares = photo.boxes.xyxy[:_MAX_BOXES] / (photo.size_wh * 2)
    if not turn:
        return shares
    points = shares.reshape(-1, 2, 2)[:, :, :: -1 if turn & 4 else 1]
    return np.sort(np.where([turn & 1, turn & 2], 1 - points, points), axis=1).reshape(-1, 4)
