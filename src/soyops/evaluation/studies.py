"""The results of a study's trials, and the row that sums up each variant."""

from collections.abc import Sequence

from soyops.core.boxes import Boxes, StoredBoxes
from soyops.core.schema import Frozen
from soyops.data.dataset import Photo
from soyops.evaluation.significance import Difference

RESULT_FILE = "result.json"
BUNDLE_FOLDER = "bundle"


class TrialResult(Frozen):
    parameters: int | None
    gflops: float | None
    latency_ms: float | None = None  # ours are timed when the study ends
    validation_map50: float | None = None
    validation_map50_95: float | None = None
    test: dict[str, StoredBoxes]  # by photo hash, for the test photos that it never learned from

    def detections(self, photos: Sequence[Photo]) -> list[Boxes]:
        return [self.test[photo.sha256].boxes() for photo in photos]


class Row(Frozen):
    """Means over the seeds that finished."""

    variant: str
    seeds: int
    errors: list[str]
    map50: float | None = None
    map50_spread: float | None = None  # the standard deviation over seeds
    map50_95: float | None = None
    ap50: dict[str, float | None] = {}
    weed_map50: float | None = None
    validation_map50: float | None = None
    parameters: int | None = None
    gflops: float | None = None
    latency_ms: float | None = None
    against_baseline: Difference | None = None


class Winner(Frozen):
    """The best seed of the best variant, both on validation."""

    key: str
    variant: str
    title: str


class Summary(Frozen):
    study: str
    test_photos: int
    test_groups: int
    rows: list[Row]
    leaks: bool
    winner: Winner | None
