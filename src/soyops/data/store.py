"""The stored data set: `dataset.jsonl`, and photos named by their content. docs/data.md describes the format."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.outlines import Outlines
from soyops.core.schema import require_known_format
from soyops.data.dataset import SPLITS, Dataset, Photo
from soyops.data.problems import Problem

FORMAT_VERSION = 2  # 1 has no outlines. A set without any is still written as 1, so its hash stays
INDEX_FILE = "dataset.jsonl"
DECIMALS = 3  # of a pixel


@dataclass(frozen=True)
class StoredData:
    """Labels are kept as their sources spelled them, so renaming or dropping a class can be undone."""

    labelled: Dataset = field(default_factory=lambda: Dataset((), ()))
    class_of_label: dict[str, str | None] = field(default_factory=dict)
    left_out: tuple[Problem, ...] = ()
    removed: frozenset[str] = frozenset()  # the hashes of photos that must not come back with their source

    def dataset(self) -> Dataset:
        classes = sorted({name for name in self.class_of_label.values() if name is not None})
        return self.labelled.with_classes(classes, self.class_of_label)


def photo_file(sha256: str, suffix: str) -> str:
    return f"photos/{sha256[:2]}/{sha256}{suffix}"


def load_dataset(folder: Path) -> Dataset:
    """A stored data set, such as a workspace's `data/`, with each photo's group and split."""
    return read_stored(folder).dataset()


def read_stored(folder: Path) -> StoredData:
    index = folder / INDEX_FILE
    if not index.is_file():
        raise InputError(f"{folder} holds no data set. Add one with `soyops data add SRC`.")
    return read_index(index, folder)


def read_index(index: Path, folder: Path) -> StoredData:
    try:
        with index.open("rb") as lines:
            header = json.loads(lines.readline())
            require_known_format(index, header["format_version"], FORMAT_VERSION)
            photos = tuple(_parse_photo(json.loads(line), folder) for line in lines)
        if len(photos) != header["photos"]:
            raise ValueError(f"it lists {len(photos)} of {header['photos']} photos")
        class_of_label = {entry["label"]: entry["class"] for entry in header["labels"]}
        left_out = tuple(Problem(**problem) for problem in header["left_out"])
        removed = frozenset(header.get("removed", ()))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index} is damaged ({error}). Restore it with `soyops data checkout --force`.") from None
    return StoredData(Dataset(tuple(class_of_label), photos), class_of_label, left_out, removed)


def _parse_photo(record: dict[str, Any], folder: Path) -> Photo:
    rows = np.array(record["boxes"], np.float64).reshape(-1, 5)
    ignore = np.zeros(len(rows), bool)
    ignore[record.get("ignore", [])] = True
    split = record["split"]
    outlines = Outlines.of(record["outlines"]) if "outlines" in record else None
    return Photo(
        sha256=record["sha256"],
        name=record["name"],
        path=folder / photo_file(record["sha256"], record["suffix"]),
        size_wh=(record["width"], record["height"]),
        boxes=Boxes(rows[:, 1:].copy(), rows[:, 0], ignore=ignore, outlines=outlines),
        group=record["group"],
        split=split if split in SPLITS else None,
        retired=split == "retired",
        group_by=record.get("group_by"),
        past_labels=tuple(record.get("past_labels", ())),
        field=record.get("field"),
        mm_per_pixel=record.get("mm_per_pixel"),
        outlined_by=record.get("outlined_by"),
    )


def render_index(stored: StoredData) -> bytes:
    """The same data always gives the same bytes: no times, no paths of this machine, one order."""
    return "".join(
        json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n" for record in _records(stored)
    ).encode(errors="backslashreplace")


def _records(stored: StoredData) -> Iterator[dict[str, Any]]:
    labelled = stored.labelled
    yield {
        "format_version": FORMAT_VERSION if any(photo.boxes.has_outlines for photo in labelled.photos) else 1,
        "photos": len(labelled.photos),
        "labels": [{"label": label, "class": stored.class_of_label[label]} for label in labelled.classes],
        "left_out": [asdict(problem) for problem in stored.left_out],
    } | ({"removed": sorted(stored.removed)} if stored.removed else {})
    for photo in sorted(labelled.photos, key=lambda photo: (photo.name, photo.sha256)):
        corners = (photo.boxes.xyxy.round(DECIMALS) + 0.0).tolist()  # adding zero turns -0.0 into 0.0
        optional: dict[str, Any] = {
            "ignore": np.flatnonzero(photo.boxes.ignore).tolist(),
            "group_by": photo.group_by,
            "past_labels": photo.past_labels,
            "field": photo.field,
            "mm_per_pixel": photo.mm_per_pixel,
        }
        if photo.boxes.has_outlines:
            optional |= {"outlined_by": photo.outlined_by, "outlines": photo.boxes.all_outlines.as_lists(DECIMALS)}
        yield {
            "sha256": photo.sha256,
            "suffix": photo.path.suffix,
            "name": photo.name,
            "width": photo.size_wh[0],
            "height": photo.size_wh[1],
            "group": photo.group,
            "split": "retired" if photo.retired else photo.split,
            "boxes": [[label, *box] for label, box in zip(photo.boxes.class_ids.tolist(), corners, strict=True)],
        } | {key: value for key, value in optional.items() if value}
