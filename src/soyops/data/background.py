"""Which photos show nothing, and which were never labelled. Learning the second as the first ruins a model's counts."""

from collections import defaultdict
from statistics import median

from soyops.core.text import counted, some
from soyops.data.formats.labels import Findings, Labels
from soyops.data.formats.listing import split_named_in, stem_of
from soyops.data.problems import Problem
from soyops.data.settings import DataSettings

_DENSE = 5  # boxes on the median photo that has any
_MANY, _MANY_SHARE = 3, 0.15  # a set that was given background photos on purpose has up to about a tenth
_NOTABLE_SHARE = 0.02
_MASK_FOLDERS = frozenset({"SegmentationClass", "SegmentationObject"})  # VOC's masks are not photos


def settle_background(findings: Findings, settings: DataSettings) -> list[str]:
    """Applies the settings to photos with no labels, and to those whose labels hold no box. Returns the unlabelled."""
    counts: dict[str, int] = defaultdict(int)
    spoiled = {labels.photo for labels in findings.labels if labels.spoiled}
    for labels in findings.labels:
        if labels.photo and labels.photo not in spoiled:
            counts[labels.photo] = max(counts[labels.photo], len(labels.names))
    empty = {photo for photo, count in counts.items() if not count}
    if empty and settings.empty == "ask" and settings.unlabelled == "skip":
        _question_empty(counts, empty, findings)
    unlabelled = _take_unlabelled(findings, settings)
    if empty and settings.empty == "skip":
        findings.labels = [labels for labels in findings.labels if labels.photo not in empty]
        findings.only_listed |= empty
        findings.warnings.append(f"Left out {counted(len(empty), 'photo')} with no boxes: {some(sorted(empty))}.")
        unlabelled = sorted({*unlabelled, *empty})
    return unlabelled


def _question_empty(counts: dict[str, int], empty: set[str], findings: Findings) -> None:
    """Most tools save a photo that nobody opened just as they save a photo of nothing."""
    drawn = [count for count in counts.values() if count]
    # Where photos of one or two objects are as common, photos of none are only natural.
    if not drawn or (usual := median(drawn)) < _DENSE or len(empty) <= sum(count <= 2 for count in drawn):
        return
    by_split = defaultdict(list)
    for labels in findings.labels:
        if labels.photo in counts:
            split = findings.splits.get(labels.photo) or labels.split or split_named_in(labels.photo.rpartition("/")[0])
            by_split[split].append(labels.photo in empty)
    has_empty_split = any(len(flags) >= _MANY and all(flags) for flags in by_split.values())
    if not has_empty_split and (len(empty) < _MANY or len(empty) <= _MANY_SHARE * len(counts)):
        if len(empty) >= _NOTABLE_SHARE * len(counts):
            findings.warnings.append(
                f"Took {counted(len(empty), 'photo')} with no boxes as background: {some(sorted(empty))}. To leave out "
                "photos that nobody has labelled yet, pass --empty skip."
            )
        return
    message = (
        f"is empty, as {len(empty):,} of the {len(counts):,} photos are, while the others have about {usual:.0f} boxes "
        "each. Do they show no objects, or has nobody labelled them yet? Pass --empty background to learn them as "
        "photos of nothing, or --empty skip to leave them out."
    )
    for labels in findings.labels:
        if labels.photo in empty:
            labels.spoiled = True
    findings.problems += [Problem("empty photos", photo, message) for photo in empty]


def _take_unlabelled(findings: Findings, settings: DataSettings) -> list[str]:
    """Photos that no label mentions. They are left out, unless the settings call them background."""
    labelled = {labels.photo for labels in findings.labels}
    photos = (photo for photo in findings.listing.photos if photo not in labelled)
    unlabelled = [photo for photo in photos if _MASK_FOLDERS.isdisjoint(photo.split("/"))]
    if settings.unlabelled == "background":
        # A photo whose label exists but could not be read or matched is not a photo of nothing.
        lost = findings.unread_files + [labels.file for labels in findings.labels if not labels.photo]
        own_files = {stem_of(file) for file in lost if findings.listing.has_photo_named(stem_of(file))}
        shared_file_lost = any(stem_of(file) not in own_files for file in findings.unread_files)
        background = {photo for photo in unlabelled if not shared_file_lost and stem_of(photo) not in own_files}
        remedy = f" Their labels may be in {some(dict.fromkeys(lost))}, which could not be read."
    else:
        background = findings.only_listed & set(unlabelled) if settings.empty == "background" else set()
        remedy = " If they show no objects, pass --unlabelled background."
    if background:
        findings.labels += [Labels(photo, photo=photo) for photo in sorted(background)]
        findings.warnings.append(f"Took {counted(len(background), 'photo')} with no labels as background.")
    if unlabelled := [photo for photo in unlabelled if photo not in background]:
        findings.warnings.append(
            f"Left out {counted(len(unlabelled), 'unlabelled photo')}: {some(unlabelled)}.{remedy}"
        )
    return unlabelled
