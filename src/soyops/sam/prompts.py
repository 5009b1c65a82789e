"""What a person tells SAM about one object."""

from typing import Self

from pydantic import Field, model_validator

from soyops.core.schema import Frozen

MAX_CLICKS = 50


class Click(Frozen):
    xy: tuple[float, float] = Field(description="In pixels of the full-size photo as shown.")
    inside: bool = Field(default=True, description="False for a place that is not part of the object.")


class Prompt(Frozen):
    clicks: list[Click] = Field(default=[], max_length=MAX_CLICKS)
    box: tuple[float, float, float, float] | None = Field(default=None, description="Roughly around the object.")

    @model_validator(mode="after")
    def _names_an_object(self) -> Self:
        if not self.box and not any(click.inside for click in self.clicks):
            raise ValueError("give a box, or a click inside the object")
        if self.box and (self.box[2] <= self.box[0] or self.box[3] <= self.box[1]):
            raise ValueError("the box has no area. Give left, top, right and bottom in pixels")
        return self
