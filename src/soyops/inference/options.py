"""What a caller may ask for beside the photo. The command line, Python and HTTP share these limits."""

from typing import Any, ClassVar, Final, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from soyops.core.errors import InputError, require_known_options
from soyops.core.schema import Frozen, describe_invalid

CONFLICT: Final = "conflict"  # the kind of fault of options that are valid, but not together


class PredictOptions(Frozen):
    min_score: float | None = Field(default=None, ge=0, le=1, description="Replaces the bundle's thresholds.")
    ground_width: float | None = Field(
        default=None, ge=0.001, le=100_000, description="The metres of ground from the photo's left edge to its right."
    )
    mm_per_pixel: float | None = Field(
        default=None, ge=0.0001, le=100_000, description="The millimetres that one pixel of the full-size photo spans."
    )
    marker: bool = Field(default=False, description="Take the scale and the tilt from a marker sheet in the photo.")
    tile: bool = Field(default=False, description="Treat the photo as a mosaic of photos like the training ones.")
    tile_size: int | None = Field(
        default=None, ge=64, le=100_000, description="Tile, with this many pixels showing as much as a training photo."
    )
    outlines: bool = Field(default=True, description="Give outlines and sizes, if the model can. Counts need none.")
    intervals: bool = Field(default=False, description="Add each count's expected bias and 90% interval.")

    @model_validator(mode="after")
    def _intervals_need_the_thresholds(self) -> Self:
        if self.intervals and self.min_score is not None:
            raise PydanticCustomError(
                CONFLICT, "intervals hold at the model's own thresholds, so leave out the minimum score"
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _list_options_after_a_typo(cls, values: Any) -> Any:
        try:
            require_known_options(values if isinstance(values, dict) else (), cls.model_fields)
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return values

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if sum(map(bool, (self.ground_width, self.mm_per_pixel, self.marker))) > 1:
            raise PydanticCustomError(
                CONFLICT, "ground_width, mm_per_pixel and marker each set the scale. Give only one"
            )
        return self

    def for_keyframes(self) -> "KeyframeOptions":
        if self.marker:
            raise InputError("Markers give each frame its own scale. Give a ground width, or count every frame alone.")
        if self.intervals:
            raise InputError("Intervals are calibrated on photos, and do not hold for a video. Leave that option out.")
        return KeyframeOptions(**{name: getattr(self, name) for name in PredictOptions.model_fields})

    @classmethod
    def parse(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(f"{describe_invalid(error)}.") from None

    def metres_across(self, width: int) -> float | None:
        """A photo that is this many pixels wide."""
        return self.mm_per_pixel * width / 1000 if self.mm_per_pixel else self.ground_width

    @property
    def is_mosaic(self) -> bool:
        return self.tile or self.tile_size is not None


class KeyframeOptions(PredictOptions):
    """For the frames of a video that is tracked, whose near misses are kept too."""

    LEAST_SHARE: ClassVar[float] = 0.7  # of the threshold
