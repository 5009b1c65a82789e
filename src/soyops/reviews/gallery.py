"""A queue's photos as the gallery lists them."""

from collections import Counter
from datetime import datetime
from typing import Literal

from pydantic import Field

from soyops.core.schema import Frozen, RequestModel
from soyops.reviews.records import Capture, Review

State = Literal["waiting", "left out", "accepted", "corrected", "discarded"]
_STATES: dict[str, State] = {"accept": "accepted", "correct": "corrected", "discard": "discarded"}
PAGE_SIZE = 24


class GalleryFilter(RequestModel):
    state: State | None = None
    label: str | None = Field(default=None, max_length=200, description="Only photos with a box of this class.")
    reviewer: str | None = Field(default=None, max_length=100, description="Empty for reviews without a name.")
    id: list[str] = Field(default=[], max_length=200, description="Only these review ids.")
    offset: int = Field(default=0, ge=0)


class GalleryEntry(Frozen):
    review_id: str
    file: str
    state: State
    counts: dict[str, int] = {}  # of the review's boxes or, without a review, of the model's
    revision: int = 0
    reviewer: str | None = None
    reviewed_at: datetime | None = None


class GalleryPage(Frozen):
    total: int  # that pass the filter
    page_size: int = PAGE_SIZE
    photos: list[GalleryEntry]
    classes: list[str]  # the values that the filter can take
    reviewers: list[str]


def entry_of(review_id: str, capture: Capture, review: Review | None, revision: int, is_left_out: bool) -> GalleryEntry:
    return GalleryEntry(
        review_id=review_id,
        file=capture.file,
        state=_STATES[review.decision] if review else "left out" if is_left_out else "waiting",
        counts=Counter(box.label for box in (review or capture).detections),
        revision=revision,
        reviewer=review.reviewer if review else None,
        reviewed_at=review.time if review else None,
    )


def page_of(entries: list[GalleryEntry], wanted: GalleryFilter) -> GalleryPage:
    passing = [
        entry
        for entry in entries
        if wanted.state in (None, entry.state)
        and wanted.label in (None, *entry.counts)
        and wanted.reviewer in (None, entry.reviewer)
    ]
    return GalleryPage(
        total=len(passing),
        photos=passing[wanted.offset : wanted.offset + PAGE_SIZE],
        classes=sorted({label for entry in entries for label in entry.counts}),
        reviewers=sorted({entry.reviewer for entry in entries if entry.reviewer is not None}),
    )
