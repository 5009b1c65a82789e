"""Two models on the same test photos: a candidate, and the baseline that it would replace."""

from dataclasses import dataclass

from soyops.core.boxes import Boxes
from soyops.data.dataset import Dataset, source_of
from soyops.evaluation.assessment import Assessment, renumbered, run_bundle, unseen_test_photos
from soyops.evaluation.metrics import Evaluation
from soyops.evaluation.significance import Difference, GroupResampler, compare_files
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.detector import Detector


@dataclass(frozen=True)
class Comparison:
    photos: Dataset
    candidate: Evaluation
    baseline: Evaluation
    baseline_version: int
    baseline_classes: tuple[str, ...]
    detections: tuple[list[Boxes], list[Boxes]] | None = None  # the candidate's and the baseline's; `gain` needs them

    def gain(self, classes: list[str]) -> Difference | None:
        """The candidate's, in mAP50 over those classes."""
        if not classes or not self.detections:
            return None
        photos = self.photos.with_classes(classes).photos
        sources = [source_of(photo.group) for photo in photos]
        resampler = GroupResampler([photo.boxes for photo in photos], sources, len(classes))
        candidate, baseline = (
            resampler.map50([renumbered(boxes, self.photos.classes, classes) for boxes in found])
            for found in self.detections
        )
        return compare_files(candidate, baseline, resampler.group_count)


def compare(
    candidate: Bundle,
    baseline: Bundle,
    baseline_version: int,
    dataset: Dataset,
    precision: Precision | None,
    assessed: Assessment | None = None,
) -> Comparison:
    """On the test photos that are new to both. With no precision, each runs as it would be served.

    Given the candidate's assessment, it is not run on the same photos twice, and there may then be no `gain`.
    """
    photos = unseen_test_photos(dataset, [candidate, baseline])
    about = baseline_version, baseline.manifest.classes
    theirs, their_boxes = run_bundle(Detector(baseline, precision=precision, parallel=True), photos)
    known = assessed.evaluations.get(precision or assessed.served) if assessed else None
    if known and known.metrics.photos == len(photos.photos):
        return Comparison(photos, known, theirs, *about)
    ours, our_boxes = run_bundle(Detector(candidate, precision=precision, parallel=True), photos)
    return Comparison(photos, ours, theirs, *about, (our_boxes, their_boxes))


def compare_in_each_precision(
    candidate: Bundle, baseline: Bundle, baseline_version: int, dataset: Dataset
) -> list[Comparison]:
    """In fp32 and, where either has a faster precision, as served."""
    has_fast = len(candidate.manifest.precisions) > 1 or len(baseline.manifest.precisions) > 1
    precisions: list[Precision | None] = ["fp32", None] if has_fast else ["fp32"]
    return [compare(candidate, baseline, baseline_version, dataset, precision) for precision in precisions]
