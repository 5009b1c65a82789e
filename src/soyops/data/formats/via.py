"""VGG Image Annotator 1, 2 and 3: project files, and exports as JSON and CSV.

VIA lists every photo that was loaded, so a photo with no regions is one that nobody labelled.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from soyops.data.formats.geometry import Figure, around, ellipse, from_corner, number, polygon
from soyops.data.formats.labels import IGNORE_FLAGS, Findings, Labels, Shape, marks_ignore
from soyops.data.formats.tables import Table, parse_cell, rows_by_photo
from soyops.data.problems import Unusable

_CLASS_KEYS = ("class", "label", "category", "species", "name", "type", "kind", "object")
_NEVER_CLASSES = frozenset({*IGNORE_FLAGS, "occluded", "truncated", "id", "note", "notes", "comment", "comments"})
_TICKS = frozenset({"1", "true", "yes", "y", "x"})
_LEAST_SERIAL_NUMBERS = 6  # fewer may be classes, such as pods of 1 to 5 seeds
Choices = dict[str, list[str]]  # what was typed or ticked under each attribute


class _Region(NamedTuple):
    labels: Labels
    place: int | str
    kind: str
    figure: Figure | None
    choices: Choices


def _entries(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    return list(document.values()) if isinstance(document, dict) else document if isinstance(document, list) else []


def is_via(document: Any) -> bool:
    return any(isinstance(entry, dict) and {"filename", "regions"} <= entry.keys() for entry in _entries(document)[:1])


def read_via(document: Any, file: str, findings: Findings) -> None:
    declared = document.get("_via_attributes", {}).get("region", {}) if isinstance(document, dict) else {}
    options = {name: _numbered_options(attribute) for name, attribute in declared.items()}
    regions = []
    for entry in _entries(document):
        labels = findings.start(file)
        with findings.reading(labels):
            labels.photo = findings.find_listed_photo(entry["filename"], file, required=bool(entry["regions"]))
        drawn = entry["regions"] or ()
        for count, region in enumerate(drawn.values() if isinstance(drawn, dict) else drawn, 1):
            with findings.reading(labels, where := f"{entry.get('filename')}, region {count}"):
                choices = _choices(region.get("region_attributes") or {}, options)
                regions.append(_Region(labels, where, *_shape(region["shape_attributes"]), choices))
    _add_regions(regions, file, findings)


def is_via_table(table: Table) -> bool:
    return "via_shape" in table.columns


def read_via_table(table: Table, file: str, findings: Findings) -> None:
    regions = []
    for labels, line, row in rows_by_photo(table, file, findings, lambda row: row["via_shape"] not in ("", "{}")):
        with findings.reading(labels, line):
            if shape := parse_cell(row["via_shape"]):
                choices = _choices(parse_cell(row.get("via_attributes", "")) or {}, {})
                regions.append(_Region(labels, line, *_shape(shape), choices))
    _add_regions(regions, file, findings)


def is_via3(document: Any) -> bool:
    return isinstance(document, dict) and {"attribute", "file", "metadata"} <= document.keys()


def read_via3(document: dict[str, Any], file: str, findings: Findings) -> None:
    def files_of(entry: dict[str, Any]) -> list[str]:
        ids = document["view"][str(entry["vid"])]["fid_list"]
        return [document["file"][str(each)]["fname"] for each in ids]

    entries = [
        (f"region {key}", files_of(entry), entry.get("z"), entry["xy"], entry["av"])
        for key, entry in document["metadata"].items()
    ]
    _read_via3_entries(entries, document["attribute"], file, findings)


def is_via3_table(table: Table) -> bool:
    return "via3_shape" in table.columns


def read_via3_table(table: Table, file: str, findings: Findings) -> None:
    declared = re.search(r"^# ATTRIBUTES? = (\{.*\})", table.text, re.MULTILINE)
    entries = []
    for line, row, _ in table.rows():
        files = parse_cell(row["photo"]) if row["photo"].startswith("[") else [row["photo"]]
        entries.append((line, files, *(parse_cell(row[role]) for role in ("via3_time", "via3_shape", "via3_values"))))
    _read_via3_entries(entries, json.loads(declared[1]) if declared else {}, file, findings)


def _read_via3_entries(entries: Sequence[Any], declared: dict[str, Any], file: str, findings: Findings) -> None:
    by_photo: dict[str, Labels] = {}
    regions = []
    for place, files, time, shape, values in entries:
        if not shape:  # an attribute of the whole file
            continue
        if time or len(files) != 1:
            message = "its regions are on a video or on pairs of photos. Save the frames as photos, and label those."
            raise Unusable("not photos", message)
        if (labels := by_photo.get(files[0])) is None:
            by_photo[files[0]] = labels = findings.start(file)
            with findings.reading(labels, place):
                labels.photo = findings.listing.find_photo(files[0], file)
        with findings.reading(labels, place):
            choices = dict(_via3_choice(declared.get(key, key), str(value)) for key, value in (values or {}).items())
            regions.append(_Region(labels, place, *_via3_shape(shape[0], [*map(number, shape[1:])]), choices))
    _add_regions(regions, file, findings)


def _via3_choice(attribute: dict[str, Any] | str, value: str) -> tuple[str, list[str]]:
    if isinstance(attribute, str):
        return attribute, [value] if value else []
    options = attribute.get("options") or {}
    ticked = value.split(",") if options else [value]
    return attribute["aname"], [options.get(each) or each for each in ticked if each]


def _via3_shape(shape_id: int, values: list[float]) -> tuple[str, Figure | None]:
    match shape_id:
        case 2:
            return "rect", Figure(from_corner(*values))
        case 3 | 4:  # a circle or an ellipse
            return "ellipse", ellipse(values[0], values[1], values[2], values[-1])
        case 6 | 7:  # a polyline or a polygon
            return "polygon", polygon(values[0::2], values[1::2])
        case 8:  # an object's four extreme points
            return "rect", Figure(around(values[0::2], values[1::2]))
        case 9:  # a circle through three points
            points = np.reshape(values, (3, 2))
            x, y = np.linalg.solve(2 * (points[1:] - points[0]), (points[1:] ** 2 - points[0] ** 2).sum(axis=1))
            radius = math.dist((x, y), points[0])
            return "circle", ellipse(x, y, radius, radius)
    return "point" if shape_id == 1 else "line", None


def _shape(shape: dict[str, Any]) -> tuple[str, Figure | None]:
    match kind := shape["name"]:
        case "rect":
            return kind, Figure(from_corner(shape["x"], shape["y"], shape["width"], shape["height"]))
        case "polygon" | "polyline":  # people draw outlines with either tool
            return kind, polygon(shape["all_points_x"] or (), shape["all_points_y"] or ())
        case "circle":
            return kind, ellipse(shape["cx"], shape["cy"], shape["r"], shape["r"])
        case "ellipse":
            degrees = math.degrees(number(shape.get("theta") or 0))
            return kind, ellipse(shape["cx"], shape["cy"], shape["rx"], shape["ry"], degrees)
    return kind, None


def _numbered_options(attribute: dict[str, Any]) -> dict[str, str]:
    """An option has an id and a description. Where the id is a number, the description is the name."""
    options = attribute.get("options") or {}
    return {key: text for key, text in options.items() if key.isdecimal() and text and attribute["type"] != "image"}


def _choices(attributes: dict[str, Any], options: dict[str, dict[str, str]]) -> Choices:
    choices = {}
    for name, value in attributes.items():
        chosen = [key for key, is_ticked in value.items() if is_ticked] if isinstance(value, dict) else [value]
        texts = [str(each) for each in chosen if each is not None and each is not False and str(each).strip()]
        choices[name] = [options.get(name, {}).get(text, text) for text in texts]
    return choices


def _add_regions(regions: list[_Region], file: str, findings: Findings) -> None:
    """VIA lets users invent the attributes, so only the whole file shows which of them holds the class."""
    values: dict[str, list[tuple[int, str]]] = defaultdict(list)  # with the photo that each is on
    for region in regions:
        for name, chosen in region.choices.items():
            if name.strip().lower() not in _NEVER_CLASSES:
                values[name] += [(id(region.labels), value) for value in chosen]
    markers = {name for name, used in values.items() if not _speaks_of_classes(name) and _says_only_present(used)}
    holders = [name for name, used in values.items() if used and name not in markers]
    only_class = None
    if regions and not any(values.values()) and len(markers) <= 1:
        only_class = next(iter(markers), None) or findings.unnamed_class(file)
    for labels, place, kind, figure, choices in regions:
        with findings.reading(labels, place):
            label = only_class or _class_name(choices, holders, markers)
            ignore = marks_ignore({key: chosen[0] for key, chosen in choices.items() if chosen})
            findings.add_shapes(labels, [Shape(kind, label, figure, place, ignore)])
    drawn_on = {id(region.labels) for region in regions}
    findings.take_as_unlabelled(file, lambda labels: id(labels) not in drawn_on)


def _speaks_of_classes(name: str) -> bool:
    return not set(re.findall("[a-z]+", name.lower())).isdisjoint(_CLASS_KEYS)


def _says_only_present(used: list[tuple[int, str]]) -> bool:
    """Whether an attribute is always blank or ticked, or numbers each photo's objects. Its name is then the class."""
    values = {value.strip().lower() for _, value in used}
    is_serial = len(values) >= _LEAST_SERIAL_NUMBERS and len(set(used)) >= 0.95 * len(used)
    return values <= _TICKS or (is_serial and all(map(str.isdecimal, values)))


def _class_name(choices: Choices, holders: list[str], markers: set[str]) -> str | None:
    keys = [key for key in holders if key.strip().lower() in _CLASS_KEYS[:2]]
    keys = keys or [key for key in holders if key.strip().lower() in _CLASS_KEYS]
    keys = keys or [key for key in holders if _speaks_of_classes(key)]
    filled = [key for key in keys or holders if choices.get(key)]
    # Beside an attribute such as `quality`, a blank one may be named after the class.
    if len(candidates := filled if keys or not filled else filled + [key for key in choices if key in markers]) > 1:
        message = f"any of the attributes {', '.join(candidates)} could be the class. Rename the right one to 'class'."
        raise Unusable("ambiguous class", message)
    if holders:
        names = choices[filled[0]] if filled else []
    else:
        present = [key for key in choices if key in markers]
        names = [key for key in present if choices[key]] or (present if len(present) == 1 < len(markers) else [])
    if len(names) > 1:
        raise Unusable("ambiguous class", f"a region has the classes {names}. Keep one.")
    return names[0] if names else None
