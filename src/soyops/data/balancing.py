"""Chooses a split for each group, so that every class is learned, judged and validated."""

import itertools

import numpy as np
from numpy.typing import NDArray

from soyops.data.settings import SplitSettings

TRAIN, VALIDATION, TEST, FREE = 0, 1, 2, -1
Counts = NDArray[np.float64]  # the last axis is the classes' boxes, then the photos
Splits = NDArray[np.int64]
_EXHAUSTIVE_UP_TO = 2_000_000  # cells of the table of every assignment
_CANDIDATES, _MAX_MOVES = 4000, 300


def choose_splits(counts: Counts, fixed: Splits, open_splits: list[int], settings: SplitSettings) -> Splits:
    """Fills the FREE places of `fixed` from `open_splits`. The groups come in a seeded order, which breaks ties."""
    splits = fixed.copy()
    for boxes in counts[:, :-1].T:
        with_most = np.flatnonzero(boxes == boxes.max())
        if not (splits[with_most] == TRAIN).any():
            splits[with_most[splits[with_most] == FREE][:1]] = TRAIN
    free = np.flatnonzero(splits == FREE)
    if not len(free):
        return splits
    if len(free) < 20 and len(open_splits) ** len(free) * 3 * counts.shape[1] <= _EXHAUSTIVE_UP_TO:
        options = np.array(list(itertools.product(open_splits, repeat=len(free))))
        added = np.stack([(options == split) @ counts[free] for split in range(3)], axis=1)
        splits[free] = options[_cost(_totals(counts, splits) + added, settings).argmin()]
        return splits
    _stratify(counts, splits, free, open_splits, settings)
    _improve(counts, splits, free, open_splits, settings)
    return splits


def _totals(counts: Counts, splits: Splits) -> Counts:
    return np.stack([counts[splits == split].sum(axis=0) for split in range(3)])


def _cost(totals: Counts, settings: SplitSettings) -> NDArray[np.float64]:
    """How bad a split is, from its totals of … × split × column. The weights put the aims in their order."""
    train, validation, test = (totals[..., split, :-1] for split in range(3))
    shares = totals / np.maximum(totals.sum(axis=-2, keepdims=True), 1)
    enough = settings.min_test_boxes
    per_class = (
        1e6 * (train == 0)
        + 2e3 * (test == 0)
        + 8e3 * (min(0.5, settings.train) - shares[..., TRAIN, :-1]).clip(0) ** 2  # most of a class trains
        + 400 * (test < enough)
        + 100 * (1 - test / enough).clip(0)
        + 380 * (validation == 0)
        + 10 * (1 - validation / enough).clip(0)
    )
    targets = np.array([settings.train, settings.validation, settings.test])[:, None]
    off_target = ((shares - targets) ** 2).sum(axis=-2)
    empty_splits = (totals[..., :-1].sum(axis=-1) == 0).sum(axis=-1)
    cost = (
        1e7 * empty_splits + per_class.sum(axis=-1) + 100 * (off_target[..., :-1].mean(axis=-1) + off_target[..., -1])
    )
    return cost.round(6)  # so that the last bit of a sum cannot choose differently on another machine


def _stratify(counts: Counts, splits: Splits, free: Splits, open_splits: list[int], settings: SplitSettings) -> None:
    """Iterative stratification: rarest class first, each group goes to the split that is furthest behind in it."""
    shares = (settings.train, settings.validation, settings.test)
    rarity = np.append(counts[:, :-1].sum(axis=0), np.finfo(float).max)
    columns = np.where(counts[free] > 0, rarity, np.inf).argmin(axis=1)
    totals = _totals(counts, splits)
    for place in np.argsort(rarity[columns], kind="stable"):
        group, column = free[place], columns[place]
        held, half = totals[:, column].tolist(), counts[group, column] / 2
        splits[group] = split = min(open_splits, key=lambda split: (held[split] + half) / shares[split])
        totals[split] += counts[group]


def _improve(counts: Counts, splits: Splits, free: Splits, open_splits: list[int], settings: SplitSettings) -> None:
    """Moves a group, or swaps two, while that clearly helps. Small gains are left, so the sample stays random."""
    rarity = (counts[free] / np.maximum(counts.sum(axis=0), 1)).max(axis=1)
    limit = max(50, _CANDIDATES * 4 // counts.shape[1])
    movable = free[np.sort(np.argsort(-rarity, kind="stable")[:limit])]
    one_hot = np.eye(3)[:, :, None]
    totals = _totals(counts, splits)
    for _ in range(_MAX_MOVES):
        groups, targets = np.repeat(movable, len(open_splits)), np.tile(open_splits, len(movable))
        changes = (one_hot[targets] - one_hot[splits[groups]]) * counts[groups, None]
        costs = _cost(totals + changes, settings)
        good_enough = _cost(totals, settings) - 0.05
        if costs.min() < good_enough:
            best = costs.argmin()
            splits[groups[best]] = targets[best]
            totals += changes[best]
            continue
        few = movable[: int(limit**0.5)]
        firsts, seconds = np.repeat(few, len(few)), np.tile(few, len(few))
        changes = (one_hot[splits[seconds]] - one_hot[splits[firsts]]) * (counts[firsts] - counts[seconds])[:, None]
        costs = _cost(totals + changes, settings)
        if costs.min() >= good_enough:
            return
        best = costs.argmin()
        splits[[firsts[best], seconds[best]]] = splits[[seconds[best], firsts[best]]]
        totals += changes[best]
