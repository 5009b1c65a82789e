"""The page that `soyops data check` writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.drawing import class_colour, draw_boxes
from soyops.core.images import decode_image, fit_long_side
from soyops.core.outputs import OutputKind
from soyops.data.checking import SMALL_SIDE, Check
from soyops.data.dataset import SPLITS, Dataset, Photo
from soyops.reports.page import photo_uri, render_page

DATA_CHECK_REPORT = OutputKind("a data check's report", rb"<!doctype html>.{,1000}<title>Data check: ")
_LEAKS_SHOWN, _SAMPLES_SHOWN, _PROBLEMS_SHOWN = 9, 12, 2000
_SIZE_EDGES = (SMALL_SIDE, 16, 32, 64, 128)


def render_data_check(check: Check) -> str:
    dataset = check.dataset
    turned = [photo for photo in dataset.photos if photo.path in check.reading.frame_in_doubt][: _SAMPLES_SHOWN // 2]
    splits = [split for split in SPLITS if dataset.subset(split).photos]
    return render_page(
        "data_check.html",
        source=check.reading.source.resolve().name,
        check=check,
        summary=check.summary(),
        problems=check.problems[:_PROBLEMS_SHOWN],
        splits=splits,
        split_headings=[f"Boxes in {split}" for split in splits],
        classes=_class_rows(check, [dataset.subset(split).box_counts() for split in splits]),
        size_headings=[f"under {SMALL_SIDE}", *(f"from {edge}" for edge in _SIZE_EDGES)],
        leaks=[(leak, _pictures(leak.example, dataset, 280)) for leak in check.leaks[:_LEAKS_SHOWN]],
        turned=_pictures(turned, dataset, 480),
        samples=_pictures(_choose_samples(dataset), dataset, 480),
    )


def _class_rows(check: Check, counts_by_split: list[Any]) -> list[dict[str, Any]]:
    photos = check.dataset.photos
    class_ids = Boxes.join([photo.boxes for photo in photos]).class_ids
    owners = np.repeat(np.arange(len(photos)), [len(photo.boxes) for photo in photos])
    most = max(map(len, check.short_sides), default=1)
    rows = []
    for class_id, (name, sides) in enumerate(zip(check.dataset.classes, check.short_sides, strict=True)):
        showing = np.unique(owners[class_ids == class_id])
        groups = len({photos[place].group for place in showing})
        by_split = [counts[class_id] for counts in counts_by_split]
        rows.append(
            {
                "name": name,
                "colour": class_colour(class_id),
                "bar": len(sides) / most,
                "counts": [f"{count:,}" for count in (len(sides), len(showing), groups, *by_split)],
                "median": float(np.median(sides)),
                "sizes": np.bincount(np.digitize(sides, _SIZE_EDGES), minlength=len(_SIZE_EDGES) + 1) / len(sides),
            }
        )
    return rows


def _choose_samples(dataset: Dataset) -> list[Photo]:
    """A photo of each class, rarest first, then one of each group. Hashes stand in for a shuffle."""
    shuffled = sorted(dataset.photos, key=lambda photo: photo.sha256)
    chosen: dict[str, Photo] = {}
    for class_id in np.argsort(dataset.box_counts())[:_SAMPLES_SHOWN]:
        photo = next(photo for photo in shuffled if class_id in photo.boxes.class_ids)
        chosen[photo.sha256] = photo
    for photo in [*{photo.group: photo for photo in shuffled}.values()][:_SAMPLES_SHOWN] + shuffled[:_SAMPLES_SHOWN]:
        chosen[photo.sha256] = photo
    return list(chosen.values())[:_SAMPLES_SHOWN]


def _pictures(photos: Sequence[Photo], dataset: Dataset, long_side: int) -> list[tuple[Photo, str]]:
    pictures = []
    for photo in photos:
        pixels = fit_long_side(decode_image(photo.path, long_side), long_side)
        scale = long_side / max(photo.size_wh)
        drawn = draw_boxes(pixels, photo.boxes.scaled(scale, scale), dataset.classes, captions=False)
        pictures.append((photo, photo_uri(drawn)))
    return pictures
