"""Joins the labels that the readers found with the photos that they are about."""

import posixpath
from dataclasses import replace

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines
from soyops.core.text import counted, some
from soyops.data.classes import same_boxes
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.labels import Findings, Labels
from soyops.data.formats.listing import split_named_in, stem_of
from soyops.data.grouping import BARE_FRAME
from soyops.data.inspection import PhotoFacts
from soyops.data.merging import outlines_on
from soyops.data.placement import Frame, evident_frame, place_boxes, place_outlines
from soyops.data.settings import DataSettings


def assemble(
    findings: Findings, facts: dict[str, PhotoFacts], settings: DataSettings, source_name: str
) -> tuple[Dataset, int]:
    """The photos that have no problem, and how many of their boxes were clipped. New problems go to `findings`."""
    used = {name.strip() for labels in findings.labels for name in labels.names}
    declared = [name for name in map(str.strip, findings.declared_classes) if name in used]
    class_ids = {name: place for place, name in enumerate(dict.fromkeys([*declared, *sorted(used)]))}
    usable = [(labels, labels.photo) for labels in findings.labels if labels.photo and labels.photo in facts]
    frames = _choose_frames([(labels, facts[name]) for labels, name in usable], settings, findings)
    photos: dict[str, Photo] = {}
    label_files, clipped, spoiled = {}, {}, set()
    for (labels, name), frame in zip(usable, frames, strict=True):
        about = facts[name]
        xyxy, clipped[name] = place_boxes(labels, about, frame, findings.problems)
        outlines = place_outlines(labels, about, frame)
        boxes = Boxes(xyxy, [class_ids[label.strip()] for label in labels.names], None, labels.ignore, outlines)
        folder = posixpath.dirname(name)
        split = findings.splits.get(name) or labels.split or split_named_in(folder)
        path, size_wh = findings.listing.root / name, (about.width, about.height)
        photo = Photo(about.sha256, _known_as(name, source_name), path, size_wh, boxes, group="", split=split)
        photo = replace(photo, outlined_by=labels.outlined_by) if outlines else photo
        if name not in photos:
            photos[name], label_files[name] = photo, labels.file
        elif labels.spoiled or name in spoiled:
            pass
        elif not same_boxes(_as_objects(photos[name].boxes), _as_objects(boxes), tolerance=1.5):
            message = (
                f"its two annotations of {name} disagree. Remove one or, in Label Studio, mark one as ground truth."
                if labels.file == label_files[name]
                else f"it labels {name} differently from {label_files[name]}. Remove one, give the right label file as "
                "the source, or choose with --format."
            )
            findings.problems.append(labels.problem("conflicting labels", message))
        else:
            photos[name] = _combined(photos[name], photo)
        if labels.spoiled:
            spoiled.add(name)
    kept = sorted(photos.keys() - spoiled)
    return Dataset(tuple(class_ids), tuple(photos[name] for name in kept)), sum(clipped[name] for name in kept)


def _combined(first: Photo, second: Photo) -> Photo:
    """Of two formats that agree, one may be unable to mark ignore regions, or to hold outlines."""
    photo = second if second.boxes.ignore.any() else first
    if photo.boxes.has_outlines or not (outlined := first if photo is second else second).boxes.has_outlines:
        return photo
    rings = outlines_on(_as_objects(photo.boxes), _as_objects(outlined.boxes))
    return replace(photo, boxes=photo.boxes.replace(outlines=Outlines.of(rings)), outlined_by=outlined.outlined_by)


def _as_objects(boxes: Boxes) -> Boxes:
    return boxes.replace(ignore=None)


def _known_as(name: str, source_name: str) -> str:
    """Every video's export has a `frame_000001`. Only the source's name tells them apart."""
    return f"{source_name}/{name}" if BARE_FRAME.match(stem_of(name)) else name


def _choose_frames(pairs: list[tuple[Labels, PhotoFacts]], settings: DataSettings, findings: Findings) -> list[Frame]:
    """Where a turned photo's own labels do not tell their frame, the setting does, or else the source's others."""
    evident = [evident_frame(labels, facts) for labels, facts in pairs]
    votes = {frame for frame in evident if frame}
    usual = settings.exif_frame or (votes.pop() if len(votes) == 1 else "shown")
    unsure = [
        labels.photo or ""
        for (labels, facts), frame in zip(pairs, evident, strict=True)
        if facts.orientation > 1 and labels.names and not frame
    ]
    if unsure and not settings.exif_frame:
        findings.frame_in_doubt = unsure
        findings.warnings.append(
            f"EXIF rotation turns {counted(len(unsure), 'photo')} ({some(unsure)}), and it is unclear if they were "
            f"labelled as shown or as stored. They were read in the {usual} frame. Look at them in the report of "
            "`soyops data check`, and settle it with --exif-frame shown or stored."
        )
    return [frame or usual for frame in evident]
