"""The `data:` section of soyops.yaml."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from soyops.core.schema import Frozen
from soyops.data import BoxFormat, FormatName


class SplitSettings(Frozen):
    train: float = Field(default=0.7, gt=0, lt=1)
    validation: float = Field(default=0.15, gt=0, lt=1)
    test: float = Field(default=0.15, gt=0, lt=1)
    # Group names, or patterns with `*`. A split that is named holds exactly those groups.
    validation_groups: tuple[str, ...] = ()
    test_groups: tuple[str, ...] = ()
    min_test_boxes: int = Field(default=10, ge=1)  # per class, to judge it
    seed: int = 0

    @model_validator(mode="after")
    def _shares_add_up(self) -> Self:
        total = self.train + self.validation + self.test
        if abs(total - 1) > 0.011:
            raise ValueError(f"train, validation and test add up to {total:g}, not to 1")
        return self


class ClassSettings(Frozen):
    rename: dict[str, str] = Field(default_factory=dict)  # two labels with one new name merge
    drop: tuple[str, ...] = ()

    def class_of(self, label: str) -> str | None:
        """The class that a label in a source stands for, or None where it is dropped."""
        name = self.rename.get(label, self.rename.get(label.strip(), label))
        return None if label.strip() in self.drop or name in self.drop else name

    def label_for(self, name: str) -> str:
        """A label that stands for that class, where the class's own name is renamed to another."""
        sources = (label for label, renamed in self.rename.items() if renamed == name)
        return name if self.class_of(name) == name else next(sources, name)


class OwnExpectation(Frozen):
    """Any expectation of Great Expectations, on the table of boxes or of photos."""

    table: Literal["boxes", "photos"] = "boxes"
    type: str
    kwargs: dict[str, Any] = Field(default_factory=dict)


class DataSettings(Frozen):
    group_by: str | None = None
    near_duplicates: bool = True  # whether photos that look the same or overlap are one group
    split: SplitSettings = SplitSettings()
    classes: ClassSettings = ClassSettings()
    expectations: tuple[OwnExpectation, ...] = ()
    format: FormatName | None = None  # read only this one, where a source holds several
    unlabelled: Literal["skip", "background"] = "skip"
    empty: Literal["ask", "skip", "background"] = "ask"  # photos whose labels hold no box
    box_format: BoxFormat | None = None  # of Hugging Face's boxes, which do not say
    exif_frame: Literal["shown", "stored"] | None = None  # of labels on turned photos, where nothing else tells
    skip_bad: bool = False
    mm_per_pixel: float | None = Field(default=None, ge=0.0001, le=100_000)  # of the photos that are added
    # Where the source is an orthomosaic: two map layers, and the size of the blocks that it is split by.
    labels: str | None = None
    class_column: str | None = None
    labelled_area: str | None = None
    block_metres: float | None = Field(default=None, ge=0.125, le=10_000)

    @field_validator("group_by")
    @classmethod
    def _is_a_regex(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern} is not a regular expression ({error})") from None
        return pattern
