"""Two models on the same test photos."""

from dataclasses import dataclass
from typing import Self

from soyops.boxes import Boxes
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import renumbered, run_bundle, unseen_test_photos
from soyops.evaluation.metrics import Evaluation
from soyops.evaluation.significance import Difference, GroupResampler, compare_files
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.detector import Detector


@dataclass(frozen=True)
class Round:
    photos: Dataset
    ours: Evaluation
    theirs: Evaluation
    detections: tuple[list[Boxes], list[Boxes]]

    @classmethod
    def play(cls, ours: Bundle, theirs: Bundle, dataset: Dataset, precision: Precision | None) -> Self:
        """On the test photos that are new to both. With no precision, each runs as it would be served."""
        photos = unseen_test_photos(dataset, [ours, theirs])
        first, second = (
            run_bundle(Detector(bundle, precision=precision, parallel=True), photos) for bundle in (ours, theirs)
        )
        return cls(photos, first[0], second[0], (first[1], second[1]))

    def gain(self, classes: list[str]) -> Difference | None:
        """In mAP50 over those classes."""
        if not classes:
            return None
        photos = self.photos.with_classes(classes).photos
        resampler = GroupResampler([photo.boxes for photo in photos], [photo.group for photo in photos], len(classes))
        ours, theirs = (
            resampler.map50([renumbered(boxes, self.photos.classes, classes) for boxes in found])
            for found in self.detections
        )
        return compare_files(ours, theirs, resampler.group_count)


def play_rounds(ours: Bundle, theirs: Bundle, dataset: Dataset) -> list[Round]:
    """In fp32 and, where either has a faster precision, as served."""
    has_fast = len(ours.manifest.precisions) > 1 or len(theirs.manifest.precisions) > 1
    precisions: list[Precision | None] = ["fp32", None] if has_fast else ["fp32"]
    return [Round.play(ours, theirs, dataset, precision) for precision in precisions]
