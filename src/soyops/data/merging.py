"""What becomes of a photo's labels when it is added again."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines, Rings, same_outline
from soyops.data.classes import close_boxes, labels_digest, same_boxes
from soyops.data.dataset import Photo

_SAME_OBJECT_PIXELS = 1.5  # formats round a box's corners differently


class Merged(NamedTuple):
    photo: Photo
    replaced: bool  # it had other boxes or outlines
    outlined: bool  # a box of it gained an outline
    outdated: bool  # the new labels were replaced before, so they were not taken


def merge_labels(known: Photo, new: Photo, labels: list[str], *, restore: bool, is_review: bool) -> Merged:
    """Both count classes by `labels`. With `restore`, labels that were replaced before may come back.

    A source may be in a format that has no outlines, so a box that it leaves alone keeps its outline. A review holds
    all that the photo is to have.
    """
    if known.boxes == new.boxes and not is_review:
        return Merged(known, False, False, False)
    refused = set() if restore else set(known.past_labels)
    past, digest = set(known.past_labels), labels_digest(new.boxes, labels)
    differs = not same_boxes(known.boxes, new.boxes)
    replaced, outdated = differs and digest not in refused, differs and digest in refused
    if replaced:
        past = (past | {labels_digest(known.boxes, labels)}) - {digest}
    boxes = new.boxes if replaced else known.boxes
    if not (known.boxes.has_outlines or new.boxes.has_outlines):
        return Merged(replace(known, boxes=boxes, past_labels=tuple(sorted(past))), replaced, False, outdated)

    chosen, origins, outlined = [], set(), False
    would_displace_people = bool(new.outlined_by and not known.outlined_by)
    for old, offered in zip(outlines_on(boxes, known.boxes), outlines_on(boxes, new.boxes), strict=True):
        takes = is_review or bool(offered and not (old and (would_displace_people or same_outline(old, offered))))
        if takes and offered and outline_digest(offered) in refused:
            takes, outdated = False, True
        chosen.append(rings := offered if takes else old)
        if rings:
            origins.add(new.outlined_by if takes else known.outlined_by)
        outlined |= bool(rings and not old)
        replaced |= bool(takes and old and Outlines.of([old]) != Outlines.of([offered]))
    boxes = boxes.replace(outlines=Outlines.of(chosen) if any(chosen) else None)
    past = past.union(outline_digests(known.boxes)).difference(outline_digests(boxes))
    origin = min(filter(None, origins), default=None)
    photo = replace(known, boxes=boxes, past_labels=tuple(sorted(past)), outlined_by=origin)
    return Merged(photo, replaced, outlined and not replaced, outdated)


def same_labels(first: Boxes, second: Boxes) -> bool:
    """As `same_boxes`, and their outlines too."""
    if not same_boxes(first, second):
        return False
    is_outlined = first.has_outlines or second.has_outlines
    return not is_outlined or all(
        map(same_outline, first.all_outlines.rings(), outlines_on(first, second), strict=True)
    )


def outlines_on(boxes: Boxes, other: Boxes) -> list[Rings]:
    """For each of `boxes`, the outline that `other` has for the same object."""
    rings = other.all_outlines.rings()
    if boxes is other:
        return list(rings)
    found: list[Rings] = [()] * len(boxes)
    rows, columns = np.nonzero(close_boxes(boxes, other, _SAME_OBJECT_PIXELS))
    distances = np.abs(boxes.xyxy[rows] - other.xyxy[columns]).sum(axis=1)
    free_rows, free_columns = set(rows), set(columns)
    for pair in distances.argsort(kind="stable"):  # two objects that cross can share one box
        if rows[pair] in free_rows and columns[pair] in free_columns:
            found[rows[pair]] = rings[columns[pair]]
            free_rows.remove(rows[pair])
            free_columns.remove(columns[pair])
    return found


def outline_digests(boxes: Boxes) -> list[str]:
    return sorted(outline_digest(rings) for rings in boxes.all_outlines.rings() if rings)


def outline_digest(rings: Rings) -> str:
    """Stored in the data set, so it must never change."""
    tenths = [np.floor(ring * 10 + 0.55).astype(int).tolist() for ring in rings]
    return hashlib.sha256(ascii(tenths).encode()).hexdigest()[:16]
