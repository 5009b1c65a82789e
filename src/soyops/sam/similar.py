"""Finding objects like those that a person has labelled.

A ridge regression on SAM's features says how much of each cell of the photo each class covers. SAM then outlines the
likeliest cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.outlines import Outlines
from soyops.sam.embedding import Embedding, Floats
from soyops.sam.outlining import readings, sizes_of
from soyops.sam.prompts import Click, Prompt
from soyops.sam.windows import Window

if TYPE_CHECKING:
    from soyops.sam.network import Sam

EXAMPLES_TO_START = 3
_CELLS = 64  # a side
_SAMPLES = 4  # a side of each cell, for how much of it an object covers
_RIDGE, _FIRST_PHOTO_RIDGE = 0.5, 10  # on features of unit variance
_LEAST_SEED, _LEAST_CONTRAST = 0.5, 0.55  # of the examples' own score
_LEAST_VOTE, _SIZE_SPREAD = 0.05, 0.4
_DARK = 8  # added to each colour, so that a shadow's noise has no hue
_SIZE_SLACK = 1.5
_MOST_SHARED = 0.4  # of an object, with those found before
_MAX_TRIES = 100  # each is a call to SAM


@dataclass(frozen=True)
class Features:
    window: Window
    cells: Floats  # a row for each

    @classmethod
    def of(cls, embedding: Embedding) -> Features:
        side = _CELLS * _SAMPLES
        colours = cv2.resize(embedding.pixels, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) + _DARK
        brightness = colours.sum(axis=2, keepdims=True)
        maps = [*embedding.maps, np.moveaxis(np.dstack([colours / brightness, np.log(brightness)]), 2, 0)]
        return cls(embedding.window, np.concatenate([_pooled(one) for one in maps]).T)


@dataclass(frozen=True)
class Example:
    """A photo whose objects are all labelled."""

    features: Features
    boxes: Boxes


def find_similar(sam: Sam, embedding: Embedding, labelled: Boxes, examples: Sequence[Example]) -> Boxes:
    """The window's other objects, with the classes of `labelled`, which it has so far, and of `examples`."""
    own = Example(Features.of(embedding), labelled)
    known = Boxes.join([one.boxes for one in (own, *examples)])
    if (scores := _class_scores(own, examples, int(known.class_ids.max(initial=0)) + 1)) is None:
        return Boxes()
    total, sizes = scores.sum(axis=1), sizes_of(known)
    seeds = cv2.GaussianBlur(total.reshape(_CELLS, _CELLS), (3, 3), 0.6).ravel()
    taken = _cover(embedding.window, labelled).max(axis=0, initial=0)
    tried, found = _grown(taken > 0), Boxes()
    for _ in range(_MAX_TRIES):
        cell = int(np.where(tried, -np.inf, seeds).argmax())
        if tried[cell] or seeds[cell] < _LEAST_SEED:
            break
        tried |= _grown(np.arange(len(tried)) == cell)
        options = readings(sam, embedding, _click_on(embedding.window, cell), sizes.tolist())
        options = options[
            sizes_of(options) == sizes_of(options).clip(sizes.min() / _SIZE_SLACK, sizes.max() * _SIZE_SLACK)
        ]
        if not options:
            continue
        covers = _cover(embedding.window, options)
        contrasts = np.array([_contrast(cover, np.where(taken > 0.5, 0, total)) for cover in covers])
        best = int((options.scores + contrasts).argmax())
        one, cover = options[best : best + 1], covers[best]
        weights, tried = _shares(cover), tried | (cover > 0)
        is_new = weights @ taken <= _MOST_SHARED and (pairwise_iou(one, Boxes.join([labelled, found])) < 0.5).all()
        if is_new and contrasts[best] >= _LEAST_CONTRAST:
            taken, tried = np.maximum(taken, cover), tried | _grown(cover > 0)
            class_id = ((weights @ scores).clip(_LEAST_VOTE) * _size_votes(one, known)).argmax()
            found = Boxes.join([found, one.replace(class_ids=[class_id], scores=None)])
    return found


def _contrast(cover: Floats, scores: Floats) -> float:
    """How much more the object scores than the cells around it, which tells a whole plant from one of its leaves."""
    around = _grown(_grown(cover > 0)) & (cover == 0)
    return float(_shares(cover) @ scores.clip(0, 1) - _shares(around) @ scores.clip(0, 1))


def _shares(weights: np.ndarray) -> Floats:
    return weights / max(weights.sum(), 1e-6)


def _size_votes(one: Boxes, known: Boxes) -> Floats:
    """For each class, how usual the object's size is."""
    nearness = np.exp(-((np.log(sizes_of(known) / sizes_of(one)) / _SIZE_SPREAD) ** 2) / 2)
    return np.bincount(known.class_ids, nearness) / np.bincount(known.class_ids).clip(1)


def _class_scores(own: Example, examples: Sequence[Example], class_count: int) -> Floats | None:
    """Cells × classes, where 1 is what a labelled object scores. None if no window shows one."""
    photos = [own, *examples]
    covers = [_cover(one.features.window, one.boxes) for one in photos]
    targets = [
        (cover.T @ np.eye(class_count, dtype=np.float32)[one.boxes.class_ids]).clip(0, 1)
        for one, cover in zip(photos, covers, strict=True)
    ]
    cells, wanted = np.concatenate([one.features.cells for one in photos]), np.concatenate(targets)
    if not wanted.any():
        return None
    # Only a finished photo shows what is background. Without one, all that is unlabelled has to stand in for it.
    used = np.ones(len(cells), bool)
    used[: _CELLS**2] = targets[0].any(axis=1) | (not examples)
    cells = (cells - cells[used].mean(axis=0)) / (cells[used].std(axis=0) + 1e-6)
    inputs, mean = cells[used], wanted[used].mean(axis=0)
    ridge = _RIDGE if examples else _FIRST_PHOTO_RIDGE  # or it would learn to reject the unlabelled objects
    moments = inputs.T @ inputs / len(inputs) + ridge * np.eye(cells.shape[1], dtype=np.float32)
    scores = cells @ np.linalg.solve(moments, inputs.T @ (wanted[used] - mean) / len(inputs)) + mean
    totals = scores.sum(axis=1).reshape(len(photos), -1)
    own_scores = [
        row @ total / row.sum() for cover, total in zip(covers, totals, strict=True) for row in cover if row.any()
    ]
    return np.asarray(scores[: _CELLS**2] / max(np.median(own_scores), 1e-3), np.float32)


def _cover(window: Window, boxes: Boxes) -> Floats:
    """Objects × cells: the share of each cell that it covers. One without an outline is taken for an ellipse."""
    turn = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    circle = (1 + np.column_stack([np.cos(turn), np.sin(turn)])) / 2
    shapes = zip(boxes.all_outlines.rings(), boxes.xyxy[:, :2], boxes.sizes_wh, strict=True)
    outlines = Outlines.of([rings or [corner + circle * size] for rings, corner, size in shapes])
    return _pooled(outlines.masks(window, (_CELLS * _SAMPLES,) * 2))


def _pooled(maps: np.ndarray) -> Floats:
    step = maps.shape[1] // _CELLS
    return (
        maps.reshape(len(maps), _CELLS, step, _CELLS, step).mean(axis=(2, 4), dtype=np.float32).reshape(-1, _CELLS**2)
    )


def _grown(cells: np.ndarray) -> np.ndarray:
    return cv2.dilate(cells.reshape(_CELLS, _CELLS).astype(np.uint8), np.ones((3, 3), np.uint8)).ravel() > 0


def _click_on(window: Window, cell: int) -> Prompt:
    share = (np.array(divmod(cell, _CELLS)[::-1]) + 0.5) / _CELLS
    return Prompt(clicks=[Click(xy=tuple(window[:2] + share * np.subtract(window[2:], window[:2])))])
