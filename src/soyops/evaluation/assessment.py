"""Scoring and timing a bundle, as it will be served, on the test photos that it never learned from."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from soyops.core.boxes import Boxes, StoredBoxes, above_thresholds
from soyops.core.schema import Frozen
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.evaluation.breakdown import Breakdown, break_down
from soyops.evaluation.errors import Errors
from soyops.evaluation.examples import Examples, choose_examples
from soyops.evaluation.intervals import Jackknife
from soyops.evaluation.metrics import Evaluation, evaluate
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.detector import Detector
from soyops.inference.learned import Seen
from soyops.inference.processing import EVALUATION_MIN_SCORE
from soyops.inference.runtimes import default_engine, supported_precisions

_WORST_PHOTOS = 6
_ROUNDS, _CALLS_PER_ROUND = 4, 4


class WorstPhoto(Frozen):
    sha256: str
    mistakes: int
    tallies: dict[str, dict[str, int]]
    detections: StoredBoxes


class Assessment(Frozen):
    bundle_hash: str
    megabytes: float
    latency_ms: float | None  # file to boxes, one photo at a time
    evaluations: dict[Precision, Evaluation | None]  # None where this machine cannot run that precision
    served: Precision
    worst_photos: list[WorstPhoto]
    gives_outlines: bool = False
    without_masks: list[Evaluation] = []  # in each precision, where skipping the masks changes the boxes
    # These three are of the served precision, and need a test photo.
    breakdown: Breakdown | None = None
    jackknife: Jackknife | None = None
    examples: list[Examples] = []

    @property
    def evaluation(self) -> Evaluation:
        """Of the precision that this machine serves."""
        evaluation = self.evaluations[self.served]
        assert evaluation is not None
        return evaluation


def unseen_test_photos(dataset: Dataset, bundles: Sequence[Bundle]) -> Dataset:
    """The test split without any group that one of the bundles learned from, as after a new split."""
    learned = [bundle.learned for bundle in bundles]
    groups = Seen.union([seen for one in learned for seen in (one.train, one.validation)]).groups_in(dataset.photos)
    return Dataset(dataset.classes, tuple(p for p in dataset.subset("test").photos if p.group not in groups))


def assess(bundle: Bundle, dataset: Dataset) -> Assessment:
    return assess_on(bundle, unseen_test_photos(dataset, [bundle]))


def assess_on(bundle: Bundle, test: Dataset) -> Assessment:
    evaluations: dict[Precision, Evaluation | None] = dict.fromkeys(bundle.manifest.precisions)
    as_served = Detector(bundle)
    detectors = {
        precision: Detector(bundle, precision=precision, parallel=True)
        for precision in bundle.manifest.precisions
        if precision in supported_precisions(default_engine())
    }
    runs = {precision: run_bundle(detector, test) for precision, detector in detectors.items()}
    fitting = detectors.values() if bundle.manifest.processing.fitted_classes else ()
    evaluations |= {precision: evaluation for precision, (evaluation, _) in runs.items()}
    evaluation, detections = runs[as_served.precision]
    thresholds = np.array(thresholds_for(bundle, test))
    truths, kept = [photo.boxes for photo in test.photos], [above_thresholds(one, thresholds) for one in detections]
    at_any_score, at_thresholds = Errors(truths, detections), Errors(truths, kept)
    image_size = bundle.manifest.processing.image_size
    mistakes = evaluation.mistakes_by_photo
    worst = sorted(np.flatnonzero(mistakes), key=lambda index: -mistakes[index])[:_WORST_PHOTOS]
    return Assessment(
        bundle_hash=bundle.sha256,
        megabytes=bundle.onnx_megabytes,
        latency_ms=latencies_ms([as_served], test.photos[0].path)[0] if test.photos else None,
        evaluations=evaluations,
        served=as_served.precision,
        gives_outlines=bundle.manifest.processing.outlines,
        without_masks=[run_bundle(detector, test, outlines=False)[0] for detector in fitting],
        worst_photos=[
            WorstPhoto(
                sha256=test.photos[index].sha256,
                mistakes=mistakes[index],
                tallies=evaluation.tallies(int(index)),
                detections=StoredBoxes.of(kept[index]),
            )
            for index in worst
        ],
        breakdown=break_down(test, evaluation, at_any_score, at_thresholds, image_size) if truths else None,
        jackknife=Jackknife.of(test, at_any_score.matcher) if truths else None,
        examples=choose_examples(test, at_thresholds),
    )


def run_bundle(detector: Detector, dataset: Dataset, outlines: bool = True) -> tuple[Evaluation, list[Boxes]]:
    predictions = map_in_threads(
        lambda photo: detector(photo.path, EVALUATION_MIN_SCORE, outlines=outlines), dataset.photos
    )
    detections = [renumbered(prediction.boxes, detector.classes, dataset.classes) for prediction in predictions]
    truths = [photo.boxes for photo in dataset.photos]
    evaluation = evaluate(dataset.classes, truths, detections, thresholds_for(detector.bundle, dataset))
    if evaluation.metrics.mask_map50 is not None:
        metrics = evaluation.metrics.model_copy(update={"outlined_by": dataset.outlined_by()})
        evaluation = evaluation.model_copy(update={"metrics": metrics})
    return evaluation, detections


def renumbered(detections: Boxes, their_classes: Sequence[str], classes: Sequence[str]) -> Boxes:
    """Classes are matched by name, since another model may know others. Those that have no match are dropped."""
    numbers = np.array([classes.index(name) if name in classes else -1 for name in their_classes])[detections.class_ids]
    return detections.replace(class_ids=numbers)[numbers >= 0]


def thresholds_for(bundle: Bundle, dataset: Dataset) -> list[float]:
    return [bundle.manifest.thresholds.get(name, 1.0) for name in dataset.classes]


def latencies_ms(detectors: Sequence[Callable[[Path], object]], photo: Path) -> list[float]:
    """Medians. The detectors take turns, so that a slow moment of the machine falls on all alike."""
    seconds: list[list[float]] = [[] for _ in detectors]
    for _ in range(_ROUNDS):
        for detector, taken in zip(detectors, seconds, strict=True):
            for _ in range(_CALLS_PER_ROUND):
                started = time.perf_counter()
                detector(photo)
                taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken) for taken in seconds]
