"""What a person tells SAM about one object."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from soyops.core.outlines import Points
from soyops.core.schema import Frozen

MAX_CLICKS = 50
Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
Region = tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # left, top, right and bottom


class Click(Frozen):
    xy: tuple[Coordinate, Coordinate] = Field(description="In pixels of the full-size photo as shown.")
    inside: bool = Field(default=True, description="False for a place that is not part of the object.")


class Prompt(Frozen):
    clicks: list[Click] = Field(default=[], max_length=MAX_CLICKS)
    box: Region | None = Field(default=None, description="Roughly around the object.")

    @model_validator(mode="after")
    def _names_an_object(self) -> Self:
        if not self.box and not any(click.inside for click in self.clicks):
            raise ValueError("give a box, or a click inside the object")
        if self.box and (self.box[2] <= self.box[0] or self.box[3] <= self.box[1]):
            raise ValueError("the box has no area. Give left, top, right and bottom in pixels")
        return self

    def places(self) -> Points:
        """The clicks, and the box's corners."""
        return np.reshape([*(value for click in self.clicks for value in click.xy), *(self.box or ())], (-1, 2))
