"""Another detector's COCO results as a trial's result."""

from collections import Counter
from pathlib import PureWindowsPath

from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.dataset import Dataset
from soyops.errors import InputError
from soyops.evaluation.assessment import renumbered
from soyops.evaluation.stored_boxes import StoredBoxes
from soyops.studies.definition import OutsideResults
from soyops.studies.result import TrialResult


def read_outside_results(row: OutsideResults, dataset: Dataset) -> TrialResult:
    """Photos are matched by file name and classes by name. What that detector learned from cannot be checked."""
    classes, file_names, _, detections = read_scoring_pair(row.annotations, row.results)
    names = list(map(_bare, file_names))
    by_name, uses = dict(zip(names, detections, strict=True)), Counter(names)
    test = dataset.subset("test").photos
    our_uses = Counter(_bare(photo.name) for photo in test)
    if unmatched := [name for name in our_uses if uses[name] != 1 or our_uses[name] != 1]:
        raise InputError(
            f"{row.annotations} must name each test photo exactly once, and does not for {len(unmatched)}, such as "
            f"{unmatched[0]}. Run the other detector on this workspace's test split."
        )
    if unknown := [name for name in dataset.classes if name not in classes]:
        raise InputError(
            f"{row.annotations} has no class called {', '.join(unknown)}. Name them as the workspace does."
        )
    stored = {
        photo.sha256: StoredBoxes.of(renumbered(by_name[_bare(photo.name)], classes, dataset.classes)) for photo in test
    }
    return TrialResult(parameters=row.parameters, gflops=row.gflops, latency_ms=row.latency_ms, test=stored)


def _bare(name: str) -> str:
    return PureWindowsPath(name).name
