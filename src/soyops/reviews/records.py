"""What a queue stores. Captures, reviews and batches are never changed."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from soyops.core.boxes import Boxes
from soyops.core.names import tidied
from soyops.core.outlines import Outlines
from soyops.core.schema import Frozen, RequestModel
from soyops.data.store import DECIMALS

FORMAT_VERSION = 2  # 1 has no outlines. A queue stays at 1 until it holds one
MAX_BOXES = 20_000
CaptureSplit = Literal["train", "test", "gap"]


def _tidy_text(text: str) -> str:
    text = tidied(text)
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("it has a control character in it")
    return text


def class_name(text: str) -> str:
    if not (name := _tidy_text(text)):
        raise ValueError("a box needs a class")
    return name


def now() -> datetime:
    return datetime.now(UTC)


ClassName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(class_name)]
Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Ring = Annotated[list[Point], Field(min_length=3)]


class Labelled(Frozen):
    label: ClassName
    score: float | None = None
    xyxy: list[float] = Field(min_length=4, max_length=4, description="In pixels of the full-size photo as shown.")
    outline: list[Ring] | None = Field(
        default=None,
        exclude_if=lambda rings: not rings,
        description="Rings of `[x, y]`, in the pixels of `xyxy`. A ring inside another is a hole.",
    )
    outlined_by: Annotated[str, Field(max_length=200), AfterValidator(_tidy_text)] | None = Field(
        default=None,
        exclude_if=lambda model: not model,
        description="The model that proposed the outline. Leave it out where a person drew it.",
    )


def as_boxes(detections: Sequence[Labelled], classes: Sequence[str], with_scores: bool = False) -> Boxes:
    scores = [one.score or 0 for one in detections] if with_scores else None
    rings = [one.outline or () for one in detections]
    class_ids, outlines = [classes.index(one.label) for one in detections], Outlines.of(rings) if any(rings) else None
    return Boxes([one.xyxy for one in detections], class_ids, scores, outlines=outlines)


def as_labelled(boxes: Boxes, classes: Sequence[str], outlined_by: str | None = None) -> list[Labelled]:
    rows = zip(boxes.class_ids.tolist(), boxes.xyxy.tolist(), boxes.all_outlines.as_lists(DECIMALS), strict=True)
    return [
        Labelled(label=classes[class_id], xyxy=xyxy, outline=rings or None, outlined_by=outlined_by if rings else None)
        for class_id, xyxy, rings in rows
    ]


def proposer(detections: Sequence[Labelled]) -> str | None:
    """The model that proposed any of their outlines."""
    return min((one.outlined_by for one in detections if one.outline and one.outlined_by), default=None)


class Subject(Frozen):
    """Whose queue it is. That of `soyops label` has no field."""

    format_version: int = 1
    model: str
    field: str | None
    split_key: str | None = Field(default=None, exclude_if=lambda key: key is None)  # from before a model's renaming


class Capture(Frozen):
    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", validate_by_name=True, serialize_by_alias=True
    )

    file: str
    time: datetime
    sha256: str
    suffix: str
    width: int
    height: int
    thumbnail: bytes
    version: int | None  # that made the detections
    classes: tuple[str, ...]
    detections: list[Labelled]
    # The aliases are the names in the stored format.
    informativeness: dict[str, float] = Field(default={}, alias="lessons")  # by reason, each from 0 to 1
    group: str = ""
    split: CaptureSplit = Field(default="train", alias="side")


class Decision(RequestModel):
    """What a reviewer sends."""

    decision: Literal["accept", "correct", "discard", "reopen"] = Field(description="`reopen` makes it wait again.")
    detections: list[Labelled] | None = Field(default=None, max_length=MAX_BOXES, description="All the photo's boxes.")
    revision: int = Field(default=0, ge=0, lt=10**6, description="That of the review which this one replaces.")
    reviewer: Annotated[str, Field(max_length=100), AfterValidator(_tidy_text)] = ""

    @model_validator(mode="after")
    def _boxes_suit_the_decision(self) -> Self:
        if self.decision == "correct" and self.detections is None:
            raise ValueError("to correct, give `detections`: all the photo's boxes, or [] for none")
        if self.decision == "accept" and self.detections:
            raise ValueError("`accept` keeps the model's boxes. To give your own, `correct`")
        return self


class Review(Frozen):
    revision: int
    decision: Literal["accept", "correct", "discard", "reopen"]
    detections: list[Labelled] = []
    reviewer: str = ""
    time: datetime

    @property
    def gives_labels(self) -> bool:
        return self.decision in ("accept", "correct")


class ClassPlaces(Frozen):
    """The queue's class list. None is the place of a class that was removed."""

    names: list[str | None] = []


class Batch(Frozen):
    """The reviews that one fine-tuning, or one data version, took."""

    version: int | None
    revisions: dict[str, int]
