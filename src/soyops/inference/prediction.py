"""What a detector found in one photo."""

import base64
import html
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError, optional_library
from soyops.core.images import ImageSource, decode_image, encode_jpeg
from soyops.core.measures import Floats
from soyops.core.roles import Roles
from soyops.inference.checks import PhotoWarning
from soyops.inference.count_errors import CountErrors
from soyops.inference.sizes import Sizes
from soyops.inference.totals import Outside, photo_totals, totals_resting_on
from soyops.inference.video import read_frames

if TYPE_CHECKING:
    import pandas
    import supervision

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOTEBOOK_SIDE = 1200


@dataclass(frozen=True, repr=False)
class Prediction:
    file: str | None
    size_wh: tuple[int, int]
    classes: tuple[str, ...]
    boxes: Boxes
    roles: Roles
    ground_width: float | None = None  # NaN where markers were to give it, and did not
    frame: int | None = None  # this and the time are for a video
    seconds: float | None = None
    near_misses: Boxes | None = None  # just under their thresholds, where they were asked for
    thresholds: tuple[float, ...] = ()  # of each class
    review: dict[str, str | None] | None = None  # where a field was named
    warnings: tuple[PhotoWarning, ...] = ()
    waived: dict[str, str] = field(default_factory=dict)  # the classes that the gate did not hold to a floor, and why
    outlined: list[str] | None = None  # the classes whose outlines the gate let it give. None holds none back
    outside: Outside = field(default_factory=Outside)
    zoom: float = 1  # how many times larger than usual the photo was shown to the network
    is_mosaic: bool = False  # it was tiled, and shows as much as several training photos at their resolution
    count_errors: CountErrors | None = None  # where intervals were asked for
    to_mm: Floats | None = field(default=None, compare=False)  # the homography that markers gave
    photo: ImageSource | None = field(default=None, compare=False)  # as a detector was called with it, for `plot`

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes, self.boxes.counts(len(self.classes)).tolist(), strict=True))

    @cached_property
    def sizes(self) -> Sizes | None:
        """None without outlines."""
        if self.boxes.outlines is None:
            return None
        mm_per_pixel = self.ground_width and self.ground_width * 1000 / self.size_wh[0]
        return Sizes.of(self.boxes, self.size_wh, mm_per_pixel if self.to_mm is None else self.to_mm)

    @property
    def totals(self) -> dict[str, Any]:
        totals = photo_totals(
            self.boxes,
            self.classes,
            self.size_wh,
            self.roles,
            self.ground_width,
            self.outside,
            self.outlined,
            self.to_mm,
        )
        return totals | (self.sizes.means if self.sizes else {})

    @property
    def has_intervals(self) -> bool:
        """They were calibrated on ordinary photos, and say nothing of others."""
        return bool(self.count_errors) and not (self.warnings or self.is_mosaic)

    @property
    def intervals(self) -> dict[str, Any] | None:
        """The expected bias and the 90% interval of each count."""
        return (
            self.count_errors.intervals(self.counts, self.totals) if self.count_errors and self.has_intervals else None
        )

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
        found = [{"label": self.classes[class_id], "score": score, "xyxy": xyxy} for class_id, score, xyxy in rows]
        if boxes.tracks is not None:
            found = [one | {"track": track} for one, track in zip(found, boxes.tracks.tolist(), strict=True)]
        if self.sizes:
            found = [one | sizes for one, sizes in zip(found, self.sizes.rows(), strict=True)]
        if boxes.outlines is not None:
            found = [one | {"outline": rings} for one, rings in zip(found, boxes.outlines.as_lists(2), strict=True)]
        return found

    def to_dict(self) -> dict[str, Any]:
        """As the command line and the service give it."""
        width, height = self.size_wh
        return {
            **self.place,
            "width": width,
            "height": height,
            "counts": self.counts,
            "totals": self.totals,
            **({"intervals": self.intervals} if self.count_errors else {}),
            **({"waived": self.waived, "waived_totals": self.waived_totals} if self.waived else {}),
            "warnings": [asdict(warning) for warning in self.warnings],
            "detections": self.detections,
            **(self.review or {}),
        }

    @property
    def columns(self) -> dict[str, Any]:
        """Of the table with a row per object. Each is an array, or one value for all rows."""
        names = [self.classes[class_id] for class_id in self.boxes.class_ids]
        return {
            **self.place,
            **({} if self.boxes.tracks is None else {"track": self.boxes.tracks}),
            "label": np.array(names, str),
            "score": self.boxes.scores,
            **dict(zip(_CORNERS, self.boxes.xyxy.T, strict=True)),
            **(self.sizes.columns if self.sizes else {}),
            "waived": np.array([name in self.waived for name in names], bool),
            "warnings": "; ".join(warning.kind for warning in self.warnings),
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A row per object. Every row also has the kinds of the photo's warnings, and whether its class was waived."""
        return optional_library("pandas").DataFrame(self.columns)

    def to_supervision(self, *, masks: bool = False) -> "supervision.Detections":
        """Each of its `masks` is of the photo's size, which for a tray of pods takes gigabytes."""
        outlines = self.boxes.outlines if masks else None
        return optional_library("supervision").Detections(
            xyxy=self.boxes.xyxy.astype(np.float32),
            mask=None if outlines is None else outlines.masks([0, 0, *self.size_wh], self.size_wh),
            confidence=self.boxes.scores.astype(np.float32),
            class_id=self.boxes.class_ids.astype(int),
            tracker_id=self.boxes.tracks,
            data={"class_name": np.array(self.classes)[self.boxes.class_ids]},
        )

    def plot(self, *, captions: bool = True) -> Image.Image:
        """The upright photo at its full size, with its boxes and outlines. Colour tells the class too."""
        from soyops.core.drawing import draw_boxes

        photo = self.file if self.photo is None else self.photo
        if self.frame is not None:
            photo = next(read_frames(Path(str(self.file)), self.frame)).pixels
        if photo is None:
            raise InputError("This prediction does not hold its photo. Call the detector on the photo itself.")
        return Image.fromarray(draw_boxes(decode_image(photo).pixels, self.boxes, self.classes, captions))

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count} {name}{' (waived)' * (name in self.waived)}" for name, count in self.counts.items()
        )
        warnings = (f"Warning: {warning.message}" for warning in self.warnings)
        return "\n".join([f"{self.file or 'The photo'}: {counts}", *warnings])

    def _repr_html_(self) -> str:
        picture = self.plot()
        picture.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        content = base64.b64encode(encode_jpeg(np.asarray(picture), 85)).decode()
        text = "<br>".join(map(html.escape, repr(self).splitlines()))
        return f'<p>{text}</p><img alt="The photo with its boxes" src="data:image/jpeg;base64,{content}">'
