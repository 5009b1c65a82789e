"""What is in a source and what is wrong with it, with no workspace."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.text import counted, some
from soyops.data.dataset import SPLITS, Dataset, Photo
from soyops.data.grouping import group_photos, require_pattern_matches, suggest_pattern
from soyops.data.inspection import Inspector
from soyops.data.problems import Problem
from soyops.data.sequences import Link
from soyops.data.settings import DataSettings
from soyops.data.sources import Reading, open_source, report_conflicting_copies
from soyops.data.splitting import extend_split, leaking_groups, split_fault
from soyops.data.validation import run_expectations

SMALL_SIDE = 8  # pixels at the training size: under one cell of a detector's finest grid


@dataclass(frozen=True)
class Leak:
    group: str
    reasons: list[str]
    photos: list[Photo]
    example: tuple[Photo, Photo]  # in different splits

    @property
    def splits(self) -> dict[str, int]:
        counts = Counter(photo.split for photo in self.photos)
        return {split: counts[split] for split in SPLITS if counts[split]}

    def __str__(self) -> str:
        counts = ", ".join(f"{count} in {split}" for split, count in self.splits.items())
        return f"{self.group} ({', '.join(self.reasons)}): {counts}"


@dataclass(frozen=True)
class Check:
    reading: Reading
    dataset: Dataset  # grouped, with the source's own split
    leaks: list[Leak]
    problems: list[Problem]
    warnings: list[str]
    image_size: int
    short_sides: list[NDArray[np.float64]]  # of each class's boxes, in pixels at `image_size`

    def summary(self) -> dict[str, Any]:
        classes, photos, counts = self.dataset.classes, self.dataset.photos, self.dataset.box_counts().tolist()
        return {
            "images": len(photos),
            "boxes": sum(counts),
            "classes": list(classes),
            "class_counts": dict(zip(classes, counts, strict=True)),
            "outline_counts": dict(zip(classes, self.dataset.outline_counts().tolist(), strict=True)),
            "ignore_regions": sum(int(photo.boxes.ignore.sum()) for photo in photos),
            "formats": self.reading.formats,
            "groups": len({photo.group for photo in photos}),
            "clipped": self.reading.clipped,
            "unlabelled": len(self.reading.unlabelled),
            "without_area": self.reading.without_area,
            "passed_over": list(self.reading.passed_over),
            "leaks": [
                {
                    "group": leak.group,
                    "reasons": leak.reasons,
                    "splits": leak.splits,
                    "photos": [photo.name for photo in leak.photos],
                }
                for leak in self.leaks
            ],
            "problems": [asdict(problem) for problem in self.problems],
            "warnings": self.warnings,
        }


@contextmanager
def check_source(
    source: Path, settings: DataSettings, inspector: Inspector, training_size: Callable[[Reading], int]
) -> Iterator[Check]:
    """The photos' paths hold until the block ends. `training_size` gives the size that training would choose."""
    with open_source(source, settings, inspector) as reading:
        report_conflicting_copies(reading)
        if not reading.problems:
            reading.require_usable(settings)
        dataset = reading.dataset(settings)
        require_pattern_matches(settings.group_by, dataset.photos)
        photos, links = group_photos(dataset.photos, inspector, settings)
        dataset = replace(dataset, photos=tuple(photos))
        problems, warnings = list(reading.problems), list(reading.warnings)
        # The readers have already proved what the built-in expectations say.
        if settings.expectations and photos:
            problems += run_expectations(dataset, settings, built_in=False)[1]
        image_size = training_size(reading)
        short_sides = _short_sides(dataset, image_size)
        if photos:
            warnings += _advice(dataset, short_sides, image_size, settings)
        yield Check(reading, dataset, _find_leaks(photos, links), problems, warnings, image_size, short_sides)


def _find_leaks(photos: list[Photo], links: list[Link]) -> list[Leak]:
    leaking = leaking_groups(photos)
    members, reasons, examples = defaultdict(list), defaultdict(set), {}
    for photo in photos:
        if photo.group in leaking and photo.split:
            members[photo.group].append(photo)
    for link in links:  # links by content come last, and make the most telling examples
        first, second = photos[link.first], photos[link.second]
        if first.group in leaking:
            reasons[first.group].add(link.reason)
            if first.split and second.split and first.split != second.split:
                examples[first.group] = (first, second)
    leaks = []
    for group, inside in sorted(members.items(), key=lambda item: (-len(item[1]), item[0])):
        opposite = next(photo for photo in inside if photo.split != inside[0].split)
        leaks.append(Leak(group, sorted(reasons[group]), inside, examples.get(group, (inside[0], opposite))))
    return leaks


def _short_sides(dataset: Dataset, image_size: int) -> list[NDArray[np.float64]]:
    boxes = Boxes.join([photo.boxes for photo in dataset.photos])
    scales = np.repeat([image_size / max(p.size_wh) for p in dataset.photos], [len(p.boxes) for p in dataset.photos])
    sides = boxes.sizes_wh.min(axis=1) * scales
    return [sides[(boxes.class_ids == class_id) & ~boxes.ignore] for class_id in range(len(dataset.classes))]


def _advice(
    dataset: Dataset, short_sides: list[NDArray[np.float64]], image_size: int, settings: DataSettings
) -> Iterator[str]:
    for name, sides in zip(dataset.classes, short_sides, strict=True):
        if (share := (sides < SMALL_SIDE).mean()) >= 0.1:
            enough = int(np.ceil(image_size * SMALL_SIDE / np.quantile(sides, 0.05) / 32) * 32)
            yield (
                f"{share:.0%} of the boxes of {name} are under {SMALL_SIDE} px across at the training size of "
                f"{image_size}, too small to learn well. At --image-size {enough}, 95% of them are large enough."
            )
        if len(sides) < 2 * settings.split.min_test_boxes:
            yield f"{name} has only {counted(len(sides), 'box')}: too few to learn it and judge it. Label more."
    if doubled := [p.name for p in dataset.photos if len({*map(bytes, p.boxes.xyxy)}) < len(p.boxes)]:
        yield f"The same box is drawn twice on {counted(len(doubled), 'photo')}: {some(doubled)}. Remove one of each."
    yield from suggest_pattern(dataset.photos, settings)
    unnamed = settings.split.model_copy(update={"validation_groups": (), "test_groups": ()})
    if fault := split_fault(extend_split(dataset.unsplit(), settings.model_copy(update={"split": unnamed}))[0]):
        yield f"Not enough to train on by itself. {fault}"
