"""What a trial leaves behind."""

from collections.abc import Sequence

from soyops.boxes import Boxes
from soyops.config import Frozen
from soyops.data.dataset import Photo
from soyops.evaluation.stored_boxes import StoredBoxes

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
