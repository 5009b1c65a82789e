"""Chooses a side for each group, so that every class is learned, judged and validated."""

import itertools

import numpy as np
from numpy.typing import NDArray

from soyops.data.settings import SplitSettings

TRAIN, VALIDATION, TEST, FREE = 0, 1, 2, -1
Counts = NDArray[np.float64]  # the last axis is the classes' boxes, then the photos
Sides = NDArray[np.int64]
_EXHAUSTIVE_UP_TO = 2_000_000  # cells of the table of every assignment
_CANDIDATES, _MAX_MOVES = 4000, 300


def choose_sides(counts: Counts, fixed: Sides, open_sides: list[int], settings: SplitSettings) -> Sides:
    """Fills the FREE places of `fixed` from `open_sides`. The groups come in a seeded order, which breaks ties."""
    sides = fixed.copy()
    for boxes in counts[:, :-1].T:
        richest = np.flatnonzero(boxes == boxes.max())
        if not (sides[richest] == TRAIN).any():
            sides[richest[sides[richest] == FREE][:1]] = TRAIN
    free = np.flatnonzero(sides == FREE)
    if not len(free):
        return sides
    if len(free) < 20 and len(open_sides) ** len(free) * 3 * counts.shape[1] <= _EXHAUSTIVE_UP_TO:
        options = np.array(list(itertools.product(open_sides, repeat=len(free))))
        added = np.stack([(options == side) @ counts[free] for side in range(3)], axis=1)
        sides[free] = options[_cost(_totals(counts, sides) + added, settings).argmin()]
        return sides
    _deal(counts, sides, free, open_sides, settings)
    _improve(counts, sides, free, open_sides, settings)
    return sides


def _totals(counts: Counts, sides: Sides) -> Counts:
    return np.stack([counts[sides == side].sum(axis=0) for side in range(3)])


def _cost(totals: Counts, settings: SplitSettings) -> NDArray[np.float64]:
    """How bad a split is, from its totals of … × side × column. The weights put the aims in their order."""
    train, validation, test = (totals[..., side, :-1] for side in range(3))
    shares = totals / np.maximum(totals.sum(axis=-2, keepdims=True), 1)
    enough = settings.min_test_boxes
    a_class = (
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
    empty_sides = (totals[..., :-1].sum(axis=-1) == 0).sum(axis=-1)
    cost = 1e7 * empty_sides + a_class.sum(axis=-1) + 100 * (off_target[..., :-1].mean(axis=-1) + off_target[..., -1])
    return cost.round(6)  # so that the last bit of a sum cannot choose differently on another machine


def _deal(counts: Counts, sides: Sides, free: Sides, open_sides: list[int], settings: SplitSettings) -> None:
    """Iterative stratification: rarest class first, each group goes to the side that is furthest behind in it."""
    shares = (settings.train, settings.validation, settings.test)
    rarity = np.append(counts[:, :-1].sum(axis=0), np.finfo(float).max)
    columns = np.where(counts[free] > 0, rarity, np.inf).argmin(axis=1)
    totals = _totals(counts, sides)
    for place in np.argsort(rarity[columns], kind="stable"):
        group, column = free[place], columns[place]
        held, half = totals[:, column].tolist(), counts[group, column] / 2
        sides[group] = side = min(open_sides, key=lambda side: (held[side] + half) / shares[side])
        totals[side] += counts[group]


def _improve(counts: Counts, sides: Sides, free: Sides, open_sides: list[int], settings: SplitSettings) -> None:
    """Moves a group, or swaps two, while that clearly helps. Small gains are left, so the sample stays random."""
    rarity = (counts[free] / np.maximum(counts.sum(axis=0), 1)).max(axis=1)
    limit = max(50, _CANDIDATES * 4 // counts.shape[1])
    movable = free[np.sort(np.argsort(-rarity, kind="stable")[:limit])]
    one_hot = np.eye(3)[:, :, None]
    totals = _totals(counts, sides)
    for _ in range(_MAX_MOVES):
        groups, targets = np.repeat(movable, len(open_sides)), np.tile(open_sides, len(movable))
        changes = (one_hot[targets] - one_hot[sides[groups]]) * counts[groups, None]
        costs = _cost(totals + changes, settings)
        good_enough = _cost(totals, settings) - 0.05
        if costs.min() < good_enough:
            best = costs.argmin()
            sides[groups[best]] = targets[best]
            totals += changes[best]
            continue
        few = movable[: int(limit**0.5)]
        firsts, seconds = np.repeat(few, len(few)), np.tile(few, len(few))
        changes = (one_hot[sides[seconds]] - one_hot[sides[firsts]]) * (counts[firsts] - counts[seconds])[:, None]
        costs = _cost(totals + changes, settings)
        if costs.min() >= good_enough:
            return
        best = costs.argmin()
        sides[[firsts[best], seconds[best]]] = sides[[seconds[best], firsts[best]]]
        totals += changes[best]
