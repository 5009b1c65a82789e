"""The likely causes of a class's poor figures. Each test gives its evidence in a sentence, or None."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from soyops.core.text import counted
from soyops.data.dataset import Dataset, source_of
from soyops.evaluation.breakdown import SIZE_RANGES, SMALL_SIDE, ClassBreakdown, seen_sides
from soyops.evaluation.metrics import Metrics
from soyops.evaluation.samples import Sample
from soyops.gate.verdict import CauseId
from soyops.inference.drift import Reference
from soyops.training.record import Progress
from soyops.training.settings import MAX_IMAGE_SIZE

_LEAST_BOXES = 10  # for a figure to count as evidence
_GAP = 0.15  # in recall or AP50
_LEARNED_AP50 = 0.8
_RISE, _FALL = 0.03, 0.05  # of validation mAP50, and of the loss as a share
_MOST_BOXES, _ENOUGH_GROUPS, _ENOUGH_BOXES = 0.9, 5, 50
_SIZE_RATIO = 1.7
_LEAST_CONFIDENT, _CONFIDENT_QUANTILE = 0.3, 0.8
# The shares of objects found and of confident detections disputed. A model that is still learning must show more.
_WHEN_TRAINED, _WHILE_LEARNING = (0.4, 0.2), (0.5, 0.28)
_WANTED_SIDE = 20


@dataclass(frozen=True)
class Case:
    """What is known of one model. `train` holds the photos that it learned from, and is empty if they are unknown."""

    train: Dataset
    test: Dataset
    on_train: Sample
    on_validation: Sample
    on_test: Sample
    metrics: Metrics  # on the whole test split
    history: Sequence[Progress]
    image_size: int

    @cached_property
    def other_looks(self) -> list[str]:
        """How the test photos look different, by the measures of drift."""
        if not (self.on_train.looks and self.on_test.looks):
            return []
        usual = Reference.of(self.on_train.looks, [photo.group for photo in self.on_train.photos.photos])

        def direction(measure: str, less: str, more: str) -> str:
            is_less = np.median([one.measures[measure] for one in self.on_test.looks]) < usual.ranges[measure][1]
            return less if is_less else more

        words = {
            "brightness": direction("brightness", "darker", "brighter"),
            "sharpness": direction("sharpness", "more blurred", "sharper"),
            "colour": "of another colour",
        }
        return [words[signal] for signal, distance in usual.signals(self.on_test.looks).items() if distance > 1]

    @cached_property
    def still_learning(self) -> str | None:
        """Over the last part of the run. A run with one validation has only its loss to go by."""
        key, last = "validation/map50", self.history[-1] if self.history else None
        if not last or key not in last.figures:
            return None
        if earlier := [one for one in self.history[:-1] if key in one.figures]:
            before = min(earlier, key=lambda one: abs(one.step - 0.7 * last.step))
            best = max(one.figures[key] for one in earlier if one.step <= before.step)
            if last.figures[key] < best + _RISE:
                return None
            return (
                f"Validation mAP50 was still rising: from {before.figures[key]:.2f} at step {before.step} to "
                f"{last.figures[key]:.2f} at the last step, {last.step}."
            )
        before = min(self.history, key=lambda one: abs(one.step - last.step / 2))
        if before is last:
            return f"Training ended after {counted(last.step, 'step')}."
        if (fall := 1 - _loss(last) / _loss(before)) < _FALL:
            return None
        return f"The loss was still falling: by {fall:.0%} from step {before.step} to the last step, {last.step}."


@dataclass(frozen=True)
class ClassCase:
    case: Case
    name: str
    breakdown: ClassBreakdown

    @property
    def class_id(self) -> int:
        return self.case.test.classes.index(self.name)

    @property
    def test_recall(self) -> float:
        return self.case.metrics.classes[self.name].recall or 0

    @cached_property
    def train_ap50(self) -> float | None:
        return self.case.on_train.errors.ap50(self.class_id) if self.case.on_train.boxes(self.class_id) else None

    def sides(self, split: Dataset) -> NDArray[np.float64]:
        own = split.with_classes([self.name]).photos
        return seen_sides(own, self.case.image_size)[[not one for photo in own for one in photo.boxes.ignore]]

    @cached_property
    def differences(self) -> list[str]:
        """Of the test split from the training one."""
        found = [f"the test photos are {' and '.join(self.case.other_looks)}"] if self.case.other_looks else []
        if len(train := self.sides(self.case.train)):
            ours, theirs = np.median(self.sides(self.case.test)), np.median(train)
            if not 1 / _SIZE_RATIO < ours / theirs < _SIZE_RATIO:
                sizes = f"{ours:.0f} px against {theirs:.0f}"
                found.insert(0, f"its test boxes are {ours / theirs:.1f} times the size of its training ones ({sizes})")
        return found


def _unlike_training(one: ClassCase) -> str | None:
    splits = {"training": one.case.on_train, "validation": one.case.on_validation}
    recalls = {
        name: split.recall(one.class_id) for name, split in splits.items() if split.boxes(one.class_id) >= _LEAST_BOXES
    }
    if not one.differences or max(recalls.values(), default=0) < one.test_recall + _GAP:
        return None
    (group, largest), boxes = next(iter(one.breakdown.by_group.items())), one.case.metrics.classes[one.name].boxes
    part = "All" if largest.boxes == boxes else f"{largest.boxes} of"
    source = f" {part} its {boxes} test boxes come from one group, {group}." if largest.boxes > boxes / 2 else ""
    elsewhere = ", ".join(f"{recall:.2f} on {name}" for name, recall in recalls.items())
    differences = ", and ".join(one.differences)
    return (
        f"Recall is {elsewhere} and {one.test_recall:.2f} on test. {differences[0].upper()}{differences[1:]}.{source}"
    )


def _few_examples(one: ClassCase) -> str | None:
    if not one.case.train.photos:
        return None
    by_group: Counter[str] = Counter()
    for photo in one.case.train.photos:
        by_group[source_of(photo.group)] += int(photo.boxes.counts(len(one.case.train.classes))[one.class_id])
    if not (boxes := by_group.total()):
        return "The model learned from no box of it."
    running = np.cumsum(sorted(by_group.values(), reverse=True))
    groups = int(np.searchsorted(running, _MOST_BOXES * boxes)) + 1
    # Where every class is as bad, on its training photos too, the number of examples is not what holds it back.
    ap50s = {name: figures.ap50 or 0 for name, figures in one.case.metrics.classes.items()}
    lags = max(one.train_ap50 or 0, *ap50s.values()) >= ap50s[one.name] + _GAP
    if not lags or (groups >= _ENOUGH_GROUPS and boxes >= _ENOUGH_BOXES):
        return None
    part = "All" if running[groups - 1] == boxes else f"{running[groups - 1]:,} of"
    return f"{part} its {boxes:,} training boxes come from {counted(groups, 'group')}, out of {len(by_group):,}."


def _wrong_labels(one: ClassCase) -> str | None:
    """A model that has learned a class, and is as sure as when it is right, is often right against a label too."""
    case, hits = one.case, one.case.on_train.hit_scores(one.class_id)
    least_found, disputed_share = _WHILE_LEARNING if case.still_learning else _WHEN_TRAINED
    if len(hits) < _LEAST_BOXES or case.on_train.recall(one.class_id) < least_found:
        return None
    # Early in training, a model finds the objects but gives them all one class, and is sure of it.
    counts = [case.on_train.boxes(class_id) for class_id in range(len(case.train.classes))]
    found = sum(count * case.on_train.recall(class_id) for class_id, count in enumerate(counts))
    if found < least_found * sum(counts):
        return None
    # A weak model's own mistakes thin out among its best scores. Wrong labels are as common there as anywhere.
    least = max(_LEAST_CONFIDENT, float(np.quantile(hits, _CONFIDENT_QUANTILE)))
    # On photos unlike those that it learned from, it is the model that is wrong.
    splits = {"training": case.on_train} | ({} if one.differences else {"test": case.on_test})
    for name, split in splits.items():
        confident, false, wrong_class = split.confident(one.class_id, least)
        if false + wrong_class >= max(_LEAST_BOXES / 2, disputed_share * confident):
            return (
                f"Of its {confident} most confident detections in {counted(len(split.looks), f'{name} photo')}, "
                f"{false} lie where there is no label, and {wrong_class} on a label of another class."
            )
    return None


def _small_objects(one: ClassCase) -> str | None:
    sizes = dict(one.breakdown.by_size)
    if not (small := sizes.pop(SIZE_RANGES[0], None)):
        return None
    larger, larger_found = sum(part.boxes for part in sizes.values()), sum(p.boxes * p.recall for p in sizes.values())
    train = one.sides(one.case.train)
    if small.boxes * (1 - small.recall) <= larger - larger_found or (len(train) and (train < SMALL_SIDE).mean() < 0.25):
        return None
    if larger >= _LEAST_BOXES and larger_found / larger < small.recall + _GAP:
        return None
    others = f", against {larger_found / larger:.2f} for the larger ones" if larger >= _LEAST_BOXES else ""
    return (
        f"At an image size of {one.case.image_size}, {small.boxes:,} of its {small.boxes + larger:,} test boxes are "
        f"under {SMALL_SIDE} px. Their recall is {small.recall:.2f}{others}."
    )


def _little_training(one: ClassCase) -> str | None:
    if not one.case.still_learning or one.train_ap50 is None or one.train_ap50 >= _LEARNED_AP50:
        return None
    if _wrong_labels(one) or _small_objects(one):  # either keeps that figure low, however long it trains
        return None
    return f"Its AP50 is only {one.train_ap50:.2f} on photos that the model learned from."


def _larger_size(classes: Sequence[ClassCase]) -> str:
    case = classes[0].case
    wanted = case.image_size * _WANTED_SIDE / max(1, min(np.median(one.sides(case.test)) for one in classes))
    size = 32 * math.ceil(min(wanted, MAX_IMAGE_SIZE, np.median([max(one.size_wh) for one in case.test.photos])) / 32)
    if size <= case.image_size:
        return "The photos hold no more detail. Take them from nearer, or at a higher resolution."
    return f"Train at {size} px" + (f", with `soyops run --image-size {size}`." if case.history else ".")


def _longer_run(classes: Sequence[ClassCase]) -> str:
    steps = max(round(3 * classes[0].case.history[-1].step, -2), 500)
    return f"Train for longer, as with `soyops run --steps {steps}`."


@dataclass(frozen=True)
class CauseTest:
    title: str
    evidence: Callable[[ClassCase], str | None]
    next_step: Callable[[Sequence[ClassCase]], str]
    shared_evidence: Callable[[Case], str | None] = lambda case: None

    def lines(self, classes: Sequence[ClassCase]) -> Iterator[str]:
        yield from filter(None, [self.shared_evidence(classes[0].case)])
        yield from (f"{one.name}: {self.evidence(one)}" for one in classes)


_SUGGEST = "`soyops data suggest DIR` picks the most useful from a folder of unlabelled photos."
# Faults of the data come first, since no amount of training mends them.
CAUSES: dict[CauseId, CauseTest] = {
    "wrong-labels": CauseTest(
        "labels that are wrong or missing",
        _wrong_labels,
        lambda _: "`soyops data audit --model NAME:VERSION` lists the labels in doubt. Correct them, and run again.",
    ),
    "unlike-training": CauseTest(
        "a test split unlike the training one",
        _unlike_training,
        lambda _: f"Label photos like the test ones, but from other groups. {_SUGGEST}",
    ),
    "few-examples": CauseTest(
        "too few examples",
        _few_examples,
        lambda _: f"Label these classes in more videos, plots or trays. {_SUGGEST}",
    ),
    "small-objects": CauseTest("objects too small at this image size", _small_objects, _larger_size),
    "little-training": CauseTest(
        "too little training", _little_training, _longer_run, lambda case: case.still_learning
    ),
}


def _loss(progress: Progress) -> float:
    return sum(value for key, value in progress.figures.items() if key.startswith("loss/"))
