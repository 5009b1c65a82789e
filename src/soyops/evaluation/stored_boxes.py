"""Detections as part of a JSON record."""

from typing import Self

from soyops.boxes import Boxes
from soyops.config import Frozen


class StoredBoxes(Frozen):
    xyxy: list[list[float]]
    class_ids: list[int]
    scores: list[float]

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        return cls(xyxy=boxes.xyxy.tolist(), class_ids=boxes.class_ids.tolist(), scores=boxes.scores.tolist())

    def boxes(self) -> Boxes:
        return Boxes(self.xyxy, self.class_ids, self.scores)
