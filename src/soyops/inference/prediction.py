"""What a detector found in one photo."""

from dataclasses import asdict, dataclass, field
from typing import Any

from soyops.boxes import Boxes
from soyops.evaluation.roles import Roles
from soyops.inference.checks import PhotoWarning
from soyops.inference.totals import Outside, photo_totals, totals_resting_on


@dataclass(frozen=True)
class Prediction:
    file: str | None
    size_wh: tuple[int, int]
    classes: tuple[str, ...]
    boxes: Boxes
    roles: Roles
    ground_width: float | None = None
    frame: int | None = None  # this and the time are for a video
    seconds: float | None = None
    near_misses: Boxes | None = None  # just under their thresholds, where they were asked for
    review: dict[str, str | None] | None = None  # where a field was named
    warnings: tuple[PhotoWarning, ...] = ()
    waived: dict[str, str] = field(default_factory=dict)  # the classes that the gate did not hold to a floor, and why
    outside: Outside = field(default_factory=Outside)
    zoom: float = 1  # how many times larger than usual the photo was shown to the network
    is_mosaic: bool = False  # it was tiled, and shows as much as several training photos at their resolution

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes, self.boxes.counts(len(self.classes)).tolist(), strict=True))

    @property
    def totals(self) -> dict[str, Any]:
        return photo_totals(self.boxes, self.classes, self.size_wh, self.roles, self.ground_width, self.outside)

    @property
    def waived_totals(self) -> list[str]:
        """The keys of `totals` that count a waived class."""
        resting = totals_resting_on(self.waived, self.classes, self.roles)
        return [key for key in self.totals if key in resting] if resting else []

    @property
    def place(self) -> dict[str, Any]:
        return {"file": self.file} | ({} if self.frame is None else {"frame": self.frame, "seconds": self.seconds})

    @property
    def detections(self) -> list[dict[str, Any]]:
        boxes = self.boxes
        rows = zip(boxes.class_ids.tolist(), boxes.scores.round(4).tolist(), boxes.xyxy.round(2).tolist(), strict=True)
        return [{"label": self.classes[class_id], "score": score, "xyxy": xyxy} for class_id, score, xyxy in rows]

    def to_dict(self) -> dict[str, Any]:
        """As the command line and the service give it."""
        width, height = self.size_wh
        return {
            **self.place,
            "width": width,
            "height": height,
            "counts": self.counts,
            "totals": self.totals,
            **({"waived": self.waived, "waived_totals": self.waived_totals} if self.waived else {}),
            "warnings": [asdict(warning) for warning in self.warnings],
            "detections": self.detections,
            **(self.review or {}),
        }
