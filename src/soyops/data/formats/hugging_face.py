"""Hugging Face's image folders: metadata.jsonl or metadata.csv, with a list of boxes for each photo."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from soyops.data import BoxFormat
from soyops.data.formats.documents import Records, parse_yaml
from soyops.data.formats.geometry import Corners, from_centre, from_corner, number
from soyops.data.formats.labels import MALFORMED, Findings, Labels, is_set
from soyops.data.formats.listing import split_named_in
from soyops.data.formats.tables import Table, parse_cell
from soyops.data.inspection import PhotoFacts, inspect_photo
from soyops.data.problems import Unusable

_PHOTO_KEYS = ("file_name", "image_file_name")
_BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
_CLASS_KEYS = (
    *("category_name", "category_names", "class_name", "class_names", "name", "names", "category", "categories"),
    *("label", "labels", "class", "classes", "category_id", "category_ids", "class_id", "class_ids"),
)
_CORNERS: dict[BoxFormat, Callable[..., Corners]] = {
    "xywh": from_corner,
    "xyxy": lambda left, top, right, bottom: (left, top, right, bottom),
    "cxcywh": from_centre,
}
_PHOTOS_MEASURED = 40
_TOO_MANY_FOR_CHANCE = 8  # boxes that all make sense as two corners


class _Object(NamedTuple):
    labels: Labels
    line: int
    values: list[float]
    fields: dict[str, Any]


def _first(record: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def is_metadata(records: Records) -> bool:
    return any(
        isinstance(record, dict)
        and _first(record, _PHOTO_KEYS)
        and not record.keys().isdisjoint(("objects", *_BOX_KEYS))
        for _, record in records
    )


def is_metadata_table(table: Table) -> bool:
    return "boxes" in table.columns and not {"left", "centre_x"} & table.columns.keys()


def read_metadata_table(table: Table, file: str, findings: Findings) -> None:
    records = []
    for line, row, is_too_long in table.rows():
        if is_too_long:
            raise Unusable("malformed label", "the row has more cells than the header. Put quotes around lists.", line)
        boxes, names = parse_cell(row["boxes"], line), row.get("class")
        if isinstance(boxes, list) and not any(isinstance(each, dict) for each in boxes):
            boxes = {"bbox": boxes, "label": parse_cell(names, line) if names and names[0] == "[" else names}
        records.append((line, {"file_name": row["photo"], "objects": boxes, "split": row.get("split")}))
    read_metadata(records, file, findings)


def read_metadata(records: Records, file: str, findings: Findings) -> None:
    by_name: dict[str, Labels] = {}
    objects = []
    for line, record in records:
        if _first(record, ("objects", *_BOX_KEYS)) is None:  # nobody labelled it
            continue
        if (labels := by_name.get(name := _first(record, _PHOTO_KEYS))) is None:
            by_name[name] = labels = findings.start(file, line)
            with findings.reading(labels):
                labels.split = split_named_in(str(record.get("split")))
                labels.photo = findings.listing.find_photo(record.get("image_file_name") or record["file_name"], file)
                labels.record_size(record.get("width"), record.get("height"))
        with findings.reading(labels, line):
            for fields in _objects(record.get("objects", record)):
                if len(values := [*map(number, _first(fields, _BOX_KEYS))]) != 4:
                    raise Unusable("malformed label", f"a box has {len(values)} values. Write four.")
                objects.append(_Object(labels, line, values, fields))
    if objects:
        _add_objects(objects, file, findings)


def _objects(listed: dict[str, Any] | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """They are saved as a list of objects, as one object, or as a list for each field."""
    if isinstance(listed, list):
        return listed
    if (boxes := _first(listed, _BOX_KEYS)) is None:
        if any(listed.values()):
            raise KeyError("bbox")
        return []
    if boxes and not isinstance(boxes[0], list):
        return [listed]
    fields = {key: listed[key] for key in (*_BOX_KEYS, *_CLASS_KEYS, "area", "iscrowd") if key in listed}
    if uneven := [key for key, value in fields.items() if isinstance(value, list) and len(value) != len(boxes)]:
        raise Unusable("malformed label", f"the boxes and '{uneven[0]}' differ in number. Give each box one value.")
    return [
        {key: value[place] if isinstance(value, list) else value for key, value in fields.items()}
        for place in range(len(boxes))
    ]


def _add_objects(objects: list[_Object], file: str, findings: Findings) -> None:
    normalised = max(max(each.values) for each in objects) <= 1.5
    corners = _CORNERS[findings.box_format or _box_format(objects, normalised, file, findings)]
    names = _class_names(file, findings)
    findings.declared_classes += names.values()
    has_classes = any(_first(each.fields, _CLASS_KEYS) is not None for each in objects)
    only_class = None if has_classes else findings.unnamed_class(file)
    for labels, line, values, fields in objects:
        labels.normalised = normalised
        with findings.reading(labels, line):
            label = only_class or _first(fields, _CLASS_KEYS)
            if isinstance(label, int | float):
                if names and f"{label:g}" not in names:
                    raise Unusable(
                        "unknown class", f"class id {label:g} is not in the list of names. Fix the id or the list."
                    )
                label = f"{label:g}"
            labels.add(names.get(label, label), corners(*values), line, is_set(fields.get("iscrowd")))


def _box_format(objects: list[_Object], normalised: bool, file: str, findings: Findings) -> BoxFormat:
    """The file does not say what its four numbers are. Hugging Face's guide has COCO's, but people use all three."""
    possible = _formats_that_fit(objects, normalised, findings)
    with_area = [(*each.values, number(each.fields["area"])) for each in objects if each.fields.get("area")]
    if with_area and not normalised:
        first, second, third, fourth, area = np.array(with_area).T
        by_size = np.allclose(third * fourth, area, rtol=0.02)
        if by_size != np.allclose((third - first) * (fourth - second), area, rtol=0.02):
            possible = [name for name in possible if (name != "xyxy") == by_size]
    if normalised:
        chosen = possible[0] if len(possible) == 1 else None
    elif "xyxy" not in possible:
        chosen = None if possible == ["cxcywh"] else "xywh"
    elif "xywh" not in possible:
        chosen = "xyxy"
    else:
        chosen = "xywh" if len(objects) < _TOO_MANY_FOR_CHANCE else None
    if chosen is None:
        raise Unusable(
            "ambiguous boxes",
            "it does not say what the four numbers of a box are. Pass --box-format xywh (left, top, width, height), "
            "xyxy (two corners) or cxcywh (centre, width, height).",
        )
    if chosen != "xywh" or "xyxy" in possible:
        findings.warnings.append(f"Read the boxes of {file} as {chosen}. If they are not, pass --box-format.")
    return chosen


def _formats_that_fit(objects: list[_Object], normalised: bool, findings: Findings) -> list[BoxFormat]:
    """Those in which nearly every box has its corners in order and lies inside its photo."""
    photos = list(dict.fromkeys(each.labels.photo for each in objects if each.labels.photo))
    sizes: dict[str | None, tuple[int, int]] = dict.fromkeys(photos, (1, 1)) if normalised else {}
    for photo in () if normalised else photos[:: len(photos) // _PHOTOS_MEASURED + 1]:
        if isinstance(facts := inspect_photo(f"{findings.listing.root}/{photo}"), PhotoFacts):
            sizes[photo] = facts.width, facts.height
    if not (measured := [each for each in objects if each.labels.photo in sizes]):
        return ["xywh"]
    fitting = []
    for name, corners in _CORNERS.items():
        shares = np.array([np.divide(corners(*each.values), sizes[each.labels.photo] * 2) for each in measured])
        fits = (shares[:, :2] <= shares[:, 2:]).all(axis=1) & (np.abs(shares - 0.5) <= 0.53).all(axis=1)
        if fits.mean() >= 0.97:
            fitting.append(name)
    return fitting


def _class_names(file: str, findings: Findings) -> dict[str, str]:
    """By id, from the nearest classes.txt or data set card in or above the file's folder."""
    folders = file.split("/")[:-1]
    for depth in range(len(folders), -1, -1):
        listed, card = (posixpath.join(*folders[:depth], name) for name in ("classes.txt", "README.md"))
        names: Any = None
        if listed in findings.listing.others:
            names = [line.strip() for line in findings.listing.read_text(listed).splitlines() if line.strip()]
        elif card in findings.listing.others:
            with suppress(Unusable, *MALFORMED):  # a read-me with no such header
                header = parse_yaml(findings.listing.read_text(card).split("---")[1].encode())
                names = next(_card_names(header["dataset_info"], False, set()), None)
        if names:
            return names if isinstance(names, dict) else {str(place): name for place, name in enumerate(names)}
    return {}


def _card_names(node: Any, is_of_objects: bool, seen: set[int]) -> Iterator[Any]:
    """The `class_label` of the objects' class, however the card nests it. The photo may have a class of its own."""
    if not isinstance(node, dict | list) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict):
        name = node.get("name")
        is_of_objects = name == "objects" or (is_of_objects and name in (None, *_CLASS_KEYS))
        if is_of_objects and "class_label" in node:
            yield node["class_label"]["names"]
    for child in node.values() if isinstance(node, dict) else node:
        yield from _card_names(child, is_of_objects, seen)
