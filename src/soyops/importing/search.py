"""Finding a network's conventions, by trying each possible reading of it on labelled photos."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy.optimize import linear_sum_assignment

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.images import DecodedImage, decode_image, fit_long_side
from soyops.core.text import counted
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import renumbered
from soyops.evaluation.matching import Matcher
from soyops.evaluation.metrics import evaluate
from soyops.evaluation.precision import choose_thresholds, precision_curves
from soyops.importing.layouts import output_formats, suits_values, usual_fit, usual_suppression
from soyops.importing.onnx_file import OnnxFile, describe_shape
from soyops.inference.conventions import Colours, Conventions, Fit, InputFormat, Levels, Placement, Tensor
from soyops.inference.processing import EVALUATION_MIN_SCORE, Processing, detect
from soyops.inference.runtimes import Session

_COLOURINGS: tuple[tuple[Colours, Levels], ...] = (
    ("RGB", "0 to 1"),
    ("RGB", "ImageNet"),
    ("RGB", "0 to 255"),
    ("BGR", "0 to 1"),
    ("BGR", "0 to 255"),
)
_LEAST_AP50 = 0.2
_MARGIN = 0.03  # readings whose merits are closer than this are not told apart by a few photos
_FIT_MARGIN = 0.1  # stretching enlarges the objects, which can help a network that was never trained that way
_MOST_CANDIDATES = 2000  # a wrong reading finds an object in every cell
_LEAST_RENAMED_BOXES = 10


@dataclass(frozen=True)
class Attempt:
    conventions: Conventions
    detections: list[Boxes]  # by the data set's classes
    ap50: float  # whatever the class
    merit: float  # AP50-95, half with the classes and half without

    @property
    def oddities(self) -> int:
        """How far it departs from what is usual for its layout."""
        given, output = self.conventions.input, self.conventions.output
        fit = usual_fit(given, output)
        levels = ("0 to 1", "ImageNet") if output.layout == "DETR" else ("0 to 1",)
        return (given.fit != fit) + (given.colours != "RGB") + (given.levels not in levels)


def processing_for(conventions: Conventions) -> Processing:
    """The stride is 1 because `InputFormat` does the padding."""
    size = max(conventions.input.size_wh)
    return Processing(image_size=size, stride=1, suppression=usual_suppression(conventions.output))


def find_conventions(
    file: OnnxFile, session: Session, given: InputFormat, labels: tuple[str, ...], photos: Dataset
) -> tuple[Attempt, list[str]]:
    """The reading that fits the photos best, and what they left open."""
    images = [decode_image(photo.path, max(given.size_wh)) for photo in photos.photos]
    attempts = [
        attempt
        for tried in _input_formats(given, file.is_from_yolo_exporter)
        for attempt in _attempts(file, session, tried, labels, images, photos)
        if not (file.is_from_yolo_exporter and tried.fit != usual_fit(tried, attempt.conventions.output))
    ]
    best = max(attempts, key=lambda one: one.merit, default=None)
    if not best or best.ap50 < _LEAST_AP50:
        raise InputError(
            f"SoyOps cannot tell how to read {file.path}. No usual reading finds the labelled objects in "
            f"{counted(len(images), 'validation photo')}: the best has AP50 {best.ap50 if best else 0:.2f}, and "
            f"{_LEAST_AP50} is needed. Check that the model was trained on such photos and at this size, and that the "
            "file itself turns its raw outputs into boxes."
        )
    alike = [one for one in attempts if _is_as_good(one, best)]
    chosen, *rivals = sorted(alike, key=lambda one: (one.oddities, -one.merit))
    _require_right_order(file, chosen, photos)
    return chosen, _left_open(chosen, rivals)


def _is_as_good(one: Attempt, best: Attempt) -> bool:
    ours, theirs = one.conventions.input, best.conventions.input
    only_fit_differs = (ours.colours, ours.levels) == (theirs.colours, theirs.levels)
    margin = _FIT_MARGIN if only_fit_differs else _MARGIN
    return one.conventions.output == best.conventions.output and one.merit > best.merit - margin


def _input_formats(given: InputFormat, is_from_yolo_exporter: bool) -> Iterator[InputFormat]:
    colourings = _COLOURINGS[:1] if is_from_yolo_exporter else _COLOURINGS
    if given.dtype == "uint8":
        colourings = tuple(one for one in _COLOURINGS if one[1] == "0 to 255")
    for fit, (colours, levels) in itertools.product(get_args(Fit), colourings):
        yield given.model_copy(update={"fit": fit, "colours": colours, "levels": levels})


def _attempts(
    file: OnnxFile,
    session: Session,
    tried: InputFormat,
    labels: tuple[str, ...],
    images: Sequence[DecodedImage],
    photos: Dataset,
) -> Iterator[Attempt]:
    """One pass of the network over the photos serves every way to read its outputs."""

    def run(image: DecodedImage) -> tuple[list[Tensor], Placement]:
        inputs, placement = tried.encode(fit_long_side(image, max(tried.size_wh)))
        return session.infer(inputs), placement

    passes = list(map_in_threads(run, images))
    if not (formats := output_formats(passes[0][0], len(labels))):
        raise InputError(
            f"SoyOps cannot tell how to read {file.path}. It gives "
            f"{', '.join(describe_shape(one.shape) for one in passes[0][0])}, which is no layout of YOLO or DETR for "
            f"{counted(len(labels), 'class')}. Check that it detects boxes, and that --classes names all its classes."
        )
    truths = [photo.boxes for photo in photos.photos]
    for output in (one for one in formats if suits_values(one, [outputs for outputs, _ in passes])):
        conventions = Conventions(input=tried, output=output, labels=labels)
        found = [
            renumbered(_detections(conventions, image, *its), labels, photos.classes)
            for image, its in zip(images, passes, strict=True)
        ]
        classless = precision_curves(Matcher(list(map(_classless, truths)), list(map(_classless, found))), 1)[0]
        by_class = np.nanmean(precision_curves(Matcher(truths, found), len(photos.classes)))
        yield Attempt(conventions, found, float(classless[0].mean()), float(classless.mean() + by_class) / 2)


def _detections(conventions: Conventions, image: DecodedImage, outputs: list[Tensor], placement: Placement) -> Boxes:
    xyxy, scores = conventions.output.decode(outputs, placement)
    rows = np.argsort(-scores.max(axis=1))[:_MOST_CANDIDATES]
    return detect(image, lambda _: (xyxy[rows], scores[rows]), processing_for(conventions), EVALUATION_MIN_SCORE)


def _classless(boxes: Boxes) -> Boxes:
    return Boxes(boxes.xyxy, np.zeros(len(boxes)), boxes.scores, boxes.ignore)


def _require_right_order(file: OnnxFile, attempt: Attempt, photos: Dataset) -> None:
    """Refuses where the classes would be right twice as often under each other's names."""
    classes, truths = photos.classes, [photo.boxes for photo in photos.photos]
    threshold = choose_thresholds(list(map(_classless, truths)), list(map(_classless, attempt.detections)), 1)
    confusion = evaluate(classes, truths, attempt.detections, threshold * len(classes)).metrics.confusion
    counts = np.array(confusion)[:-1, :-1]
    labelled, detected = linear_sum_assignment(counts + np.eye(len(classes)) / len(classes) / 2, maximize=True)
    as_named, renamed = np.trace(counts), counts[labelled, detected].sum()
    if renamed >= max(2 * as_named, as_named + _LEAST_RENAMED_BOXES):
        names = {classes[theirs]: classes[ours] for ours, theirs in zip(labelled, detected, strict=True)}
        order = ",".join(names.get(label, label) for label in attempt.conventions.labels)
        raise InputError(
            f"{file.path} finds the objects, but gives only {as_named} of {counts.sum()} their labelled class. "
            f"With --classes {order} it would be {renamed}. Check the order of its classes."
        )


def _left_open(chosen: Attempt, rivals: Sequence[Attempt]) -> list[str]:
    if not rivals:
        return []
    return [
        f"The photos fit {counted(len(rivals), 'other reading')} about as well, such as {rivals[0].conventions.input}. "
        f"The one that is most usual for the {chosen.conventions.output.layout} layout was taken."
    ]
