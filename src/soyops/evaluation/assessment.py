"""Scoring a bundle, as it will be served, on the test photos that it never learned from."""

import statistics
import time
from collections.abc import Sequence

import numpy as np

from soyops.boxes import Boxes
from soyops.config import Frozen
from soyops.data.dataset import Dataset
from soyops.evaluation.metrics import Evaluation, Metrics, evaluate
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.detector import Detector
from soyops.inference.processing import EVALUATION_MIN_SCORE, above_thresholds
from soyops.inference.runtimes import default_engine, supported_precisions
from soyops.inference.threads import map_in_threads

_WORST_PHOTOS = 6
_TIMED_CALLS = 9


class WorstPhoto(Frozen):
    sha256: str
    mistakes: int
    xyxy: list[list[float]]
    class_ids: list[int]
    scores: list[float]


class Assessment(Frozen):
    bundle_hash: str
    megabytes: float
    latency_ms: float | None  # file to boxes, one photo at a time
    evaluations: dict[Precision, Evaluation | None]  # None where this machine cannot run that precision
    served: Precision
    worst_photos: list[WorstPhoto]

    @property
    def evaluation(self) -> Evaluation:
        """Of the precision that this machine serves."""
        evaluation = self.evaluations[self.served]
        assert evaluation is not None
        return evaluation


def unseen_test_photos(dataset: Dataset, bundles: Sequence[Bundle]) -> Dataset:
    """The test split without any group that one of the bundles learned from, as after a new split."""
    learned = [bundle.learned for bundle in bundles]
    photos = {sha256 for one in learned for sha256 in one.photos}
    groups = {group for one in learned for group in one.groups}
    groups |= {photo.group for photo in dataset.photos if photo.sha256 in photos}
    return Dataset(dataset.classes, tuple(p for p in dataset.subset("test").photos if p.group not in groups))


def assess(bundle: Bundle, dataset: Dataset) -> Assessment:
    test = unseen_test_photos(dataset, [bundle])
    evaluations: dict[Precision, Evaluation | None] = dict.fromkeys(bundle.manifest.precisions)
    for precision in bundle.manifest.precisions:
        if precision in supported_precisions(default_engine()):
            served = precision
            evaluation, counted = _run(bundle, precision, test)
            evaluations[precision] = evaluation
    mistakes = evaluation.mistakes_by_photo
    worst = sorted(np.flatnonzero(mistakes), key=lambda index: -mistakes[index])[:_WORST_PHOTOS]
    return Assessment(
        bundle_hash=bundle.sha256,
        megabytes=bundle.onnx_megabytes,
        latency_ms=_latency_ms(Detector(bundle, precision=served), test),
        evaluations=evaluations,
        served=served,
        worst_photos=[
            WorstPhoto(
                sha256=test.photos[index].sha256,
                mistakes=mistakes[index],
                xyxy=counted[index].xyxy.tolist(),
                class_ids=counted[index].class_ids.tolist(),
                scores=counted[index].scores.tolist(),
            )
            for index in worst
        ],
    )


def score_fp32(bundle: Bundle, photos: Dataset) -> Metrics:
    return _run(bundle, "fp32", photos)[0].metrics


def _run(bundle: Bundle, precision: Precision, dataset: Dataset) -> tuple[Evaluation, list[Boxes]]:
    """Classes are matched by name, since an older bundle may know others."""
    detector = Detector(bundle, precision=precision, parallel=True)
    renumbered = np.array([dataset.classes.index(name) if name in dataset.classes else -1 for name in detector.classes])
    detections = []
    for prediction in map_in_threads(lambda photo: detector(photo.path, EVALUATION_MIN_SCORE), dataset.photos):
        boxes = Boxes(prediction.boxes.xyxy, renumbered[prediction.boxes.class_ids], prediction.boxes.scores)
        detections.append(boxes[boxes.class_ids >= 0])
    thresholds = [bundle.manifest.thresholds.get(name, 1.0) for name in dataset.classes]
    evaluation = evaluate(dataset.classes, [photo.boxes for photo in dataset.photos], detections, thresholds)
    return evaluation, [above_thresholds(boxes, np.array(thresholds)) for boxes in detections]


def _latency_ms(detector: Detector, test: Dataset) -> float | None:
    if not test.photos:
        return None
    seconds = []
    for _ in range(_TIMED_CALLS):
        started = time.perf_counter()
        detector(test.photos[0].path)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)
