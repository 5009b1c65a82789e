"""A model's results on a few photos of one split, so that the splits can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo, source_of, spread_over
from soyops.evaluation.assessment import renumbered, thresholds_for
from soyops.evaluation.errors import Errors
from soyops.inference.detector import Detector
from soyops.inference.drift import Observation, measure_photo, observe
from soyops.inference.options import PredictOptions
from soyops.inference.processing import EVALUATION_MIN_SCORE

_PHOTOS = 48


@dataclass(frozen=True)
class Sample:
    photos: Dataset
    errors: Errors  # of the detections at any score
    thresholds: Sequence[float]
    looks: list[Observation]

    def boxes(self, class_id: int) -> int:
        return int(self.photos.box_counts()[class_id])

    def hit_scores(self, class_id: int) -> np.ndarray:
        found = self.errors.matcher.detections
        return found.scores[(self.errors.matches >= 0) & (found.class_ids == class_id)]

    def recall(self, class_id: int) -> float:
        return float((self.hit_scores(class_id) >= self.thresholds[class_id]).sum() / max(1, self.boxes(class_id)))

    def confident(self, class_id: int, least_score: float) -> tuple[int, int, int]:
        """How many detections reach that score, how many of them lie on no label, and how many on another class's."""
        found = self.errors.matcher.detections
        rows = (found.class_ids == class_id) & (found.scores >= least_score)
        false, wrong_class = (int(self.errors.has_kind(kind)[rows].sum()) for kind in ("false", "wrong class"))
        return int(rows.sum()), false, wrong_class


def run_sample(detector: Detector, split: Dataset, class_ids: Sequence[int]) -> Sample:
    """The photos are shared out among those classes, and then among the groups."""
    counts, options = split.box_counts(), PredictOptions(min_score=EVALUATION_MIN_SCORE, outlines=False)

    def rarest_in(photo: Photo) -> int | None:
        return min(set(class_ids) & set(photo.boxes.class_ids.tolist()), key=counts.__getitem__, default=None)

    def run(photo: Photo) -> tuple[Boxes, Observation]:
        image = detector.decode(photo.path, options)
        found = renumbered(detector.detect(image, options).boxes, detector.classes, split.classes)
        return found, observe(measure_photo(image.pixels, image.valid), Boxes(), photo.size_wh, 1)

    # Hashes stand in for a shuffle.
    varied = spread_over(sorted(split.photos, key=lambda photo: photo.sha256), lambda photo: source_of(photo.group))
    photos = tuple(spread_over(varied, rarest_in)[:_PHOTOS])
    results = list(map_in_threads(run, photos))
    errors = Errors([photo.boxes for photo in photos], [found for found, _ in results])
    thresholds = thresholds_for(detector.bundle, split)
    return Sample(Dataset(split.classes, photos), errors, thresholds, [look for _, look in results])
