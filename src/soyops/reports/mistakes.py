"""A test photo with each box marked as right, missed or false."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.drawing import IGNORE_COLOUR, class_colour
from soyops.core.images import decode_image, fit_long_side
from soyops.data.dataset import Photo
from soyops.data.formats.listing import split_named_in
from soyops.evaluation.assessment import WorstPhoto
from soyops.evaluation.matching import UNMATCHED, Matcher
from soyops.reports.page import photo_uri

Kind = Literal["right", "missed", "false", "ignored"]
_PHOTO_SIDE = 1000


@dataclass(frozen=True)
class MarkedBox:
    kind: Kind
    label: str
    colour: str
    xyxy: list[float]


@dataclass(frozen=True)
class MarkedPhoto:
    name: str
    uri: str
    size_wh: tuple[int, int]
    boxes: list[MarkedBox]
    tallies: dict[str, dict[str, int]]

    @property
    def caption(self) -> str:
        return caption_of(self.name)


def caption_of(name: str) -> str:
    """Without a folder such as train/. That was the source's split, and here it would read like a leak."""
    *folders, file = name.split("/")
    return "/".join([*(folder for folder in folders if split_named_in(folder) in (None, "test")), file])


def mark_mistakes(worst: WorstPhoto, photo: Photo, classes: Sequence[str]) -> MarkedPhoto:
    side = min(_PHOTO_SIDE, max(photo.size_wh))
    marked = [
        MarkedBox(kind, classes[class_id], IGNORE_COLOUR if kind == "ignored" else class_colour(class_id), xyxy)
        for kind, boxes in _by_kind(photo.boxes, worst.detections.boxes())
        for class_id, xyxy in zip(boxes.class_ids.tolist(), boxes.xyxy.tolist(), strict=True)
    ]
    uri = photo_uri(fit_long_side(decode_image(photo.path, side), side))
    return MarkedPhoto(photo.name, uri, photo.size_wh, marked, worst.tallies)


def box_path(kind: Kind, xyxy: Sequence[float]) -> str:
    """An SVG path. A false box is crossed out."""
    left, top, right, bottom = (f"{value:.1f}" for value in xyxy)
    cross = f"L{right} {bottom}M{right} {top}L{left} {bottom}" if kind == "false" else ""
    return f"M{left} {top}H{right}V{bottom}H{left}Z{cross}"


def _by_kind(truths: Boxes, detections: Boxes) -> Iterator[tuple[Kind, Boxes]]:
    matcher = Matcher([truths], [detections])
    matches = matcher.match()
    yield "ignored", truths[truths.ignore]
    yield "right", matcher.detections[matches >= 0]
    yield "false", matcher.detections[matches == UNMATCHED]
    yield "missed", truths[~truths.ignore & ~np.isin(np.arange(len(truths)), matches)]
