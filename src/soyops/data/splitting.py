"""The split into train, validation and test: by group, and stable from one data version to the next."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.balancing import FREE, TEST, TRAIN, VALIDATION, Counts, Splits, choose_splits
from soyops.data.dataset import SPLITS, Dataset, Photo, Split
from soyops.data.grouping import series_of, stretch_pattern
from soyops.data.settings import DataSettings

_NEW_SPLIT = "start a new split with `soyops data split --new`"


def require_sound_split(dataset: Dataset) -> None:
    if fault := split_fault(dataset):
        raise InputError(fault)


def split_fault(dataset: Dataset) -> str | None:
    """Why a model trained and scored on this split could not be trusted, with the remedy."""
    if not dataset.box_counts().any():
        return "The data set has no boxes. Add labelled photos with `soyops data add SRC`."
    if leaks := sorted(leaking_groups(dataset.photos)):
        return (
            f"The split leaks: {some(leaks)} in more than one of train, validation and test. To fix it, {_NEW_SPLIT}."
        )
    counts = {split: dataset.subset(split).box_counts() for split in SPLITS}
    if empty := [split for split in SPLITS if not counts[split].any()]:
        groups = sorted({photo.group for photo in dataset.photos if len(photo.boxes)})
        restart = f"{_NEW_SPLIT}, " if any(photo.split or photo.retired for photo in dataset.photos) else ""
        cause = f"no labelled photos are left for {' or '.join(empty)}. " if len(empty) < 3 else ""
        return (
            f"The data cannot be split soundly: {cause}{counted(len(dataset.photos), 'photo')} form "
            f"{counted(len(groups), 'labelled group')} ({some(groups)}). A group stays in one split, and the "
            "group with the most boxes of each class is used for training. Validation and test each need another "
            f"group. Add photos of other videos, plots or plants, {restart}or tell "
            "independent photos apart with `soyops data add SRC --group-by REGEX`."
            f"{_how_to_cut(dataset.photos)}"
        )
    if unlearned := [name for name, count in zip(dataset.classes, counts["train"], strict=True) if not count]:
        return (
            f"No training photo shows {some(unlearned)}. Label more photos of it, drop it with data.classes.drop in "
            f"soyops.yaml, or {_NEW_SPLIT}."
        )
    return None


def _how_to_cut(photos: Sequence[Photo]) -> str:
    """For data that is one or two long sequences."""
    if len({photo.group for photo in photos}) > 2 or not (pattern := stretch_pattern(photos)):
        return ""
    return (
        f" If this is all the data, `soyops data add SRC --group-by '{pattern}'` cuts it into stretches by the photos' "
        "numbers. Scores will then be too good, because the stretches meet and show one scene. Where the camera barely "
        "moved, also set data.near_duplicates to false."
    )


def leaking_groups(photos: Sequence[Photo]) -> set[str]:
    first: dict[str, Split] = {}
    return {
        photo.group for photo in photos if photo.split and first.setdefault(photo.group, photo.split) != photo.split
    }


def extend_split(
    dataset: Dataset, settings: DataSettings, suggested: Mapping[str, Split] | None = None
) -> tuple[Dataset, list[str]]:
    """Gives a split to each photo that has none, and says what it did. No photo ever moves.

    `suggested` is a source's own split by hash, known not to leak. It is followed where it serves as well as ours.
    """
    photos, messages = _retire_merged(dataset.photos)
    members = defaultdict(list)
    for photo in photos:
        members[photo.group].append(photo)
    # Ordered by content, so that neither file names nor the order of adding choose the split.
    groups = sorted(members, key=lambda group: _seeded_rank(members[group], settings.split.seed))
    counts = np.array([_count(members[group], len(dataset.classes)) for group in groups])
    fixed = np.array([_recorded_split(members[group]) for group in groups])
    open_splits = _apply_named_splits(photos, groups, fixed, settings)
    splits = choose_splits(counts, fixed, open_splits, settings.split) if dataset.classes else fixed
    if suggested and len(open_splits) == 3:
        theirs = np.array([_suggested_split(members[group], suggested) for group in groups])
        theirs = choose_splits(counts, np.where(fixed == FREE, theirs, fixed), open_splits, settings.split)
        if _serves_as_well(counts, theirs, splits, settings.split.min_test_boxes):
            splits = theirs
            messages.append("Kept the source's own split: no group is in more than one of its parts.")
        else:
            messages.append("The source's own split has too few boxes in one part, so the photos were split anew.")
    split_of = dict(zip(groups, splits.tolist(), strict=True))
    placed = tuple(
        photo
        if photo.split or photo.retired or split_of[photo.group] == FREE
        else replace(photo, split=SPLITS[split_of[photo.group]])
        for photo in photos
    )
    result = Dataset(dataset.classes, placed)
    if not any(photo.split or photo.retired for photo in photos) and split_fault(result):
        # A poor first split would bind every later one. Once it is dropped, nothing shows that a class was the cause.
        unlearned = result.box_counts() * (result.subset("train").box_counts() == 0)
        held_out = [name for name, count in zip(dataset.classes, unlearned, strict=True) if count]
        note = f"All boxes of {some(held_out)} are in the groups that data.split holds out. Label it in other groups."
        return Dataset(dataset.classes, tuple(photos)), [note] * bool(held_out)
    return result, messages


def describe_split(dataset: Dataset, min_test_boxes: int) -> list[str]:
    parts = []
    for split in SPLITS:
        photos = dataset.subset(split).photos
        parts.append(f"{split} {counted(len(photos), 'photo')} in {counted(len({p.group for p in photos}), 'group')}")
    return [f"Split: {'; '.join(parts)}."] + [
        f"The test split has {counted(count, 'box')} of {name}, and the gate needs {min_test_boxes} per class. Label "
        f"at least {min_test_boxes - count} more, in new groups."
        for name, count in zip(dataset.classes, dataset.subset("test").box_counts().tolist(), strict=True)
        if count < min_test_boxes
    ]


def _retire_merged(photos: Sequence[Photo]) -> tuple[list[Photo], list[str]]:
    """In a group that now spans splits, the split that models have seen most of stays, and the others retire."""
    leaks = leaking_groups(photos)
    keeps: dict[str, int] = {}
    for photo in photos:
        if photo.split and photo.group in leaks:
            keeps[photo.group] = min(keeps.get(photo.group, TEST), SPLITS.index(photo.split))
    retiring = {p.sha256: p.name for p in photos if p.split and p.group in leaks and p.split != SPLITS[keeps[p.group]]}
    if not retiring:
        return list(photos), []
    message = (
        f"Retired {counted(len(retiring), 'held-out photo')} ({some(retiring.values())}): their groups merged with "
        "photos that models have learned from, so they are no longer scored or trained on."
    )
    return [replace(p, split=None, retired=True) if p.sha256 in retiring else p for p in photos], [message]


def _seeded_rank(photos: list[Photo], seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {min(photo.sha256 for photo in photos)}".encode()).digest()


def _count(photos: list[Photo], class_count: int) -> Counts:
    active = [photo for photo in photos if not photo.retired]
    counts = np.zeros(class_count + 1)
    counts[-1] = len(active)
    for photo in active:
        counts[:-1] += photo.boxes.counts(class_count)
    return counts


def _recorded_split(photos: list[Photo]) -> int:
    unplaced = TRAIN if any(photo.retired for photo in photos) else FREE
    return next((SPLITS.index(photo.split) for photo in photos if photo.split), unplaced)


def _suggested_split(photos: list[Photo], suggested: Mapping[str, Split]) -> int:
    return next((SPLITS.index(suggested[photo.sha256]) for photo in photos if photo.sha256 in suggested), FREE)


def _serves_as_well(counts: Counts, theirs: Splits, ours: Splits, min_test_boxes: int) -> bool:
    def met(splits: Splits, split: int, need: int) -> NDArray[np.bool_]:
        return counts[splits == split, :-1].sum(axis=0) >= need

    needs = [(TRAIN, 1), (VALIDATION, 1), (TEST, 1), (TEST, min_test_boxes)]
    return all((met(theirs, *need) >= met(ours, *need)).all() for need in needs)


def _apply_named_splits(photos: list[Photo], groups: list[str], fixed: Splits, settings: DataSettings) -> list[int]:
    """Fixes the groups that the settings name, and returns the splits that the others may take."""
    named = {VALIDATION: settings.split.validation_groups, TEST: settings.split.test_groups}
    if not any(named.values()):
        return [TRAIN, VALIDATION, TEST]
    # A group that has merged still answers to each of its names.
    titles = {(photo.group, photo.group) for photo in photos}
    titles |= {(title, photo.group) for photo, (title, _) in zip(photos, series_of(photos, settings), strict=True)}
    wanted: dict[str, int] = {}
    for split, patterns in named.items():
        for pattern in patterns:
            matches = sorted(group for title, group in titles if title == pattern or fnmatchcase(title, pattern))
            if not matches:
                raise InputError(
                    f"data.split.{SPLITS[split]}_groups names {pattern}, but the groups are "
                    f"{some(sorted(groups), 12)}. Correct the name in soyops.yaml, or add those photos first."
                )
            for group in matches:
                if wanted.setdefault(group, split) != split:
                    raise InputError(f"Group {group} is named for both validation and test. Choose one in soyops.yaml.")
    for place, group in enumerate(groups):
        recorded = int(fixed[place])
        if recorded != FREE and wanted.get(group, FREE if named.get(recorded) else recorded) != recorded:
            raise InputError(
                f"Group {group} is already in {SPLITS[recorded]}, against the groups named under data.split in "
                f"soyops.yaml. A photo never moves to another split by itself: change the names, or {_NEW_SPLIT}."
            )
        fixed[place] = wanted.get(group, recorded)
    return [TRAIN, *(split for split, patterns in named.items() if not patterns)]
