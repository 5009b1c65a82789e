"""Writes a source again in another tool's format."""

import posixpath
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from soyops.core.outputs import require_empty, writing_folder
from soyops.core.text import counted, some
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.coco import render_coco
from soyops.data.formats.label_studio import render_label_studio
from soyops.data.formats.listing import stem_of
from soyops.data.formats.voc import render_voc
from soyops.data.formats.yolo import render_yolo
from soyops.data.grouping import BARE_FRAME, assign_groups, require_pattern_matches
from soyops.data.inspection import Inspector
from soyops.data.problems import list_problems
from soyops.data.settings import DataSettings
from soyops.data.sources import open_source
from soyops.data.splitting import extend_split, leaking_groups

Target = Literal["coco", "yolo", "voc", "label-studio"]
_WRITERS: dict[Target, tuple[Callable[[Dataset], dict[str, str]], str]] = {  # and the folder for the photos
    "coco": (render_coco, "images"),
    "yolo": (render_yolo, "images"),
    "voc": (render_voc, "JPEGImages"),
    "label-studio": (render_label_studio, "images"),
}


def convert(source: Path, destination: Path, target: Target, settings: DataSettings) -> tuple[Dataset, list[str]]:
    """What was written, and what the user should know."""
    require_empty(destination)
    inspector = Inspector()
    with open_source(source, settings, inspector) as reading:
        reading.require_usable(settings)
        messages = list(reading.warnings)
        if reading.problems:
            messages.append(f"Left out the photos of these problems:\n{list_problems(reading.problems)}")
        # Classes keep the source's order, which a model trained elsewhere may count on.
        renamed = {label: settings.classes.class_of(label) for label in reading.labelled.classes}
        classes = [name for name in dict.fromkeys(renamed.values()) if name is not None]
        dataset = reading.labelled.with_classes(classes, renamed)
        require_pattern_matches(settings.group_by, dataset.photos)
        dataset = replace(dataset, photos=tuple(assign_groups(dataset.photos, inspector, settings)))
        leaks = leaking_groups(dataset.photos)
        if leaks:
            messages.append(f"The source's own split leaks in {counted(len(leaks), 'group')}, so it was not kept.")
        if leaks or (target == "yolo" and not any(photo.split for photo in dataset.photos)):  # YOLO needs a `val`
            dataset, _ = extend_split(dataset.unsplit(), settings)
        write_dataset(dataset, destination, target)
    if target == "yolo" and any(photo.boxes.ignore.any() for photo in dataset.photos):
        messages.append("YOLO has no ignore regions. They are in labels/*.ignore, which only SoyOps reads.")
    if target != "coco" and (models := dataset.outlined_by()):
        messages.append(f"The outlines are model-labelled, by {some(models)}. Only COCO's format can record that.")
    return dataset, messages


def write_dataset(dataset: Dataset, destination: Path, target: Target) -> None:
    """Photos are copied byte for byte."""
    render, photo_folder = _WRITERS[target]
    photos = _with_flat_names(dataset.photos)
    with writing_folder(destination) as partial:
        (partial / photo_folder).mkdir()
        for photo in photos:
            shutil.copyfile(photo.path, partial / photo_folder / photo.name)
        for file, text in render(Dataset(dataset.classes, photos)).items():
            (partial / file).parent.mkdir(parents=True, exist_ok=True)
            (partial / file).write_bytes(text.encode())


def _with_flat_names(photos: Sequence[Photo]) -> tuple[Photo, ...]:
    """Label files are named by stem, so stems must differ, even where file systems ignore case."""
    uses = Counter(stem_of(photo.name).casefold() for photo in photos)
    taken = {stem for stem, count in uses.items() if count == 1}
    renamed = []
    for photo in photos:
        stem, suffix = posixpath.splitext(posixpath.basename(photo.name))
        is_bare_frame = BARE_FRAME.match(stem) and "/" in photo.name
        if uses[stem.casefold()] > 1 or is_bare_frame:
            stem = f"{photo.group}/{stem}" if is_bare_frame else posixpath.splitext(photo.name)[0]
            stem = stem.replace("/", "_")
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
        renamed.append(replace(photo, name=stem + suffix))
    return tuple(renamed)
