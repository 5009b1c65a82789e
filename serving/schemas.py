"""What the OpenAPI document says of requests and answers."""

from typing import Any

from pydantic import BaseModel, Field, StrictStr

from soyops.core.schema import Frozen, RequestModel
from soyops.inference.checks import WarningKind
from soyops.inference.options import PredictOptions
from soyops.serving.limits import (
    MAX_CSV_COLUMNS,
    MAX_CSV_ROWS,
    MAX_DECODED_PIXELS,
    MAX_FRAMES,
    MAX_JSON_BYTES,
    MAX_PHOTOS,
    MAX_SILENT_SECONDS,
    MAX_UPLOAD_BYTES,
)


class DetectQuery(PredictOptions, RequestModel):
    field: str | None = Field(
        default=None, max_length=256, description="Use this field's model, and keep the photo for its review."
    )
    file: str | None = Field(default=None, max_length=500, description="A name for a photo that is sent raw.")
    batch: bool = Field(default=False, description="Answer with `images` and `failed` even for one photo.")
    preview: bool = Field(
        default=False, description="Add a small upright JPEG of the photo, without its metadata, and `legend`."
    )
    row: bool = Field(default=False, description="Add the photo's row of the table of counts.")


# Pairs of text, since JavaScript reorders keys such as "1" and writes 3.0 as 3.
Row = list[tuple[StrictStr, StrictStr]]


class Detection(Frozen):
    label: str
    score: float = Field(ge=0, le=1)
    track: int = Field(default=0, description="Only in a video: the same for every detection of one object.")
    xyxy: list[float] = Field(
        min_length=4, max_length=4, description="In pixels of the full-size photo as it is shown."
    )
    length_mm: float | None = Field(default=None, description="With an outline and a scale: along its curve.")
    width_mm: float | None = None
    area_mm2: float | None = None
    length_px: float | None = Field(default=None, description="With an outline, where no scale was asked for.")
    width_px: float | None = None
    area_px2: float | None = None
    cut_by_edge: bool = Field(default=False, description="With an outline. It is left out of the means.")
    hidden: bool = Field(default=False, description="Another object may cover part of it. Likewise.")
    outline: list[list[list[float]]] = Field(
        default=[],
        description="From a model that learned outlines: rings of `[x, y]`. A ring inside another is a hole.",
    )


class Totals(Frozen):
    """Each is there only where the model's roles, its outlines or a scale make it known.

    Those that need a scale are null where `marker` gave none.
    """

    pods: int = 0
    seeds: int = 0
    seeds_per_pod: float | None = None
    stand_count: int = 0
    weeds: int = 0
    weed_cover: float = Field(default=0, description="Box cover: the share of the photo under weed boxes.")
    outline_cover: float = Field(default=0, description="The share of the photo inside any outline.")
    weed_outline_cover: float = Field(default=0, description="The share of the photo inside weeds' outlines.")
    square_metres: float | None = 0
    outline_square_metres: float | None = 0
    weed_outline_square_metres: float | None = 0
    stand_count_per_square_metre: float | None = 0
    weeds_per_square_metre: float | None = 0
    per_square_metre: dict[str, float | None] = {}
    measured: int = Field(default=0, description="How many objects the means are over.")
    mean_length_mm: float | None = None
    mean_width_mm: float | None = None
    mean_area_mm2: float | None = None
    mean_length_px: float | None = None
    mean_width_px: float | None = None
    mean_area_px2: float | None = None


class Interval(Frozen):
    bias: float = Field(description="The count less the expected true count.")
    low: int
    high: int


class Intervals(Frozen):
    counts: dict[str, Interval]
    total: Interval
    totals: dict[str, Interval]


class PhotoWarning(Frozen):
    kind: WarningKind
    message: str = Field(description="The cause, and what to do about it.")


class ClassColour(Frozen):
    label: str
    colour: str


class Counted(Frozen):
    file: str | None
    width: int
    height: int
    counts: dict[str, int]
    totals: Totals
    intervals: Intervals | None = Field(default=None, description="Where asked for. Null for a photo with a warning.")
    waived: dict[str, str] = Field(
        default={}, description="The classes that the gate did not hold to a floor, each with the reason."
    )
    waived_totals: list[str] = Field(default=[], description="The keys of `totals` that count a waived class.")
    warnings: list[PhotoWarning] = Field(description="Why the counts may be wrong. Empty for an ordinary photo.")


class Photo(Counted):
    detections: list[Detection]
    field: str | None = None
    review_id: str | None = Field(default=None, description="With a field. Null if the photo was not kept.")
    preview: str = Field(default="", description="A data URI, where it was asked for.")
    legend: list[ClassColour] = Field(default=[], description="With `preview`: the model's classes, in order.")
    row: Row = Field(default=[], description="Each column's name and cell, where it was asked for.")


class Named(Frozen):
    model: str
    version: int


class OnePhoto(Photo, Named):
    pass


class Failure(Frozen):
    file: StrictStr | None
    error: StrictStr


class SeveralPhotos(Named):
    images: list[Photo]
    failed: list[Failure]


class Keyframe(Photo):
    frame: int = Field(description="From 0.")
    seconds: float


class Video(Counted):
    frames: int
    keyframes: int
    seconds: float


class OneVideo(Named):
    images: list[Keyframe]
    failed: list[Failure]
    videos: list[Video]


class ServedModel(Named):
    classes: list[str]
    colours: list[str]
    fields: dict[str, int] = Field(description="The version of each field that has its own.")


class CountedPhoto(Frozen):
    file: StrictStr
    row: Row = Field(description="From the photo's answer. Its `file` is replaced by the one above.")


class CountsTable(RequestModel):
    images: list[CountedPhoto] = Field(min_length=1, max_length=MAX_CSV_ROWS)
    failed: list[Failure] = Field(default=[], max_length=MAX_CSV_ROWS)


class Refusal(BaseModel):
    detail: str


_MISFIT = "The request does not fit its schema."
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["file"], "properties": {"file": {"type": "array", "items": _FILE}}}
PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
    }
}
KEY_REFUSAL: dict[int | str, dict[str, Any]] = {401: {"model": Refusal, "description": "The key is missing or wrong."}}
REFUSALS = KEY_REFUSAL | {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {
        400: f"Every photo is unreadable or over {MAX_DECODED_PIXELS:,} pixels, there are over {MAX_PHOTOS}, "
        "or two options do not go together.",
        403: "A page of another site named a field.",
        404: "No approved model has that name.",
        408: f"The upload stood still for {MAX_SILENT_SECONDS} s.",
        413: f"The upload is over {MAX_UPLOAD_BYTES // 10**6} MB, or a video is over {MAX_FRAMES:,} frames or 4K.",
        422: "An option is unknown or out of range.",
        429: "Too many requests are waiting, or another video is being counted. See Retry-After.",
        503: "The registry has not been read since the service started.",
    }.items()
}
CSV_RESPONSES: dict[int | str, dict[str, Any]] = KEY_REFUSAL | {
    200: {"content": {"text/csv": {}}},
    400: {"model": Refusal, "description": f"The rows have over {MAX_CSV_COLUMNS:,} columns."},
    413: {"model": Refusal, "description": f"The request is over {MAX_JSON_BYTES // 10**6} MB."},
    422: {"model": Refusal, "description": _MISFIT},
}
REVIEW_REFUSALS = KEY_REFUSAL | {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {
        400: "A box or an outline is misplaced or has no area, or a class is misspelled.",
        403: "It came from a page of another site.",
        404: "No photo has that id.",
        409: "The photo has a review that the request does not name as `revision`.",
        413: f"The review is over {MAX_JSON_BYTES // 10**6} MB.",
        422: _MISFIT,
        503: "The store cannot be reached.",
    }.items()
}
