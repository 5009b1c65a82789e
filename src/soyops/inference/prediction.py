"""What a detector found in one photo."""

from dataclasses import dataclass
from typing import Any

from soyops.boxes import Boxes


@dataclass(frozen=True)
class Prediction:
    file: str | None
    size_wh: tuple[int, int]
    classes: tuple[str, ...]
    boxes: Boxes

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes, self.boxes.counts(len(self.classes)).tolist(), strict=True))

    @property
    def detections(self) -> list[dict[str, Any]]:
        boxes = self.boxes
        rows = zip(boxes.class_ids.tolist(), boxes.scores.round(4).tolist(), boxes.xyxy.round(2).tolist(), strict=True)
        return [{"label": self.classes[class_id], "score": score, "xyxy": xyxy} for class_id, score, xyxy in rows]

    def to_dict(self) -> dict[str, Any]:
        """As the command line and the service give it."""
        width, height = self.size_wh
        return {
            "file": self.file,
            "width": width,
            "height": height,
            "counts": self.counts,
            "detections": self.detections,
        }
