"""VGG Image Annotator 1 and 2: its project file, its JSON export, and the regions in its CSV export."""

import math
from typing import Any

from soyops.data.formats.labels import Findings, Labels, around, around_ellipse, from_corner, number
from soyops.data.problems import Unusable

_CLASS_KEYS = ("class", "label", "category", "species", "name", "type", "object")


def _entries(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    return list(document.values()) if isinstance(document, dict) else document if isinstance(document, list) else []


def is_via(document: Any) -> bool:
    return any(isinstance(entry, dict) and {"filename", "regions"} <= entry.keys() for entry in _entries(document)[:1])


def read_via(document: Any, file: str, findings: Findings) -> None:
    for entry in _entries(document):
        labels = findings.start(file)
        with findings.reading(labels):
            labels.photo = findings.listing.find_photo(entry["filename"], file)
        regions = entry["regions"]
        for count, region in enumerate(regions.values() if isinstance(regions, dict) else regions, 1):
            with findings.reading(labels, where := f"{entry.get('filename')}, region {count}"):
                add_region(region["shape_attributes"], region["region_attributes"], labels, where, findings)


def add_region(
    shape: dict[str, Any], attributes: dict[str, Any], labels: Labels, place: int | str, findings: Findings
) -> None:
    name = _class_name(attributes)
    match shape["name"]:
        case "rect":
            corners = from_corner(shape["x"], shape["y"], shape["width"], shape["height"])
        case "polygon" | "polyline":  # people draw outlines with either tool
            corners = around(shape["all_points_x"], shape["all_points_y"])
        case "circle":
            corners = around_ellipse(shape["cx"], shape["cy"], shape["r"], shape["r"])
        case "ellipse":
            degrees = math.degrees(number(shape.get("theta") or 0))
            corners = around_ellipse(shape["cx"], shape["cy"], shape["rx"], shape["ry"], degrees)
        case other:
            return findings.refuse_shape(other, name)
    return labels.add(name, corners, place)


def _class_name(attributes: dict[str, Any]) -> object:
    """VIA lets users invent the attributes, so the class is the only one, or the one that is named like a class."""
    keys = [key for key in attributes if key.strip().lower() in _CLASS_KEYS] or list(attributes)
    keys = [key for key in keys if key.strip().lower() in _CLASS_KEYS[:2]] or keys
    if len(keys) > 1:
        message = f"any of the attributes {', '.join(keys)} could be the class. Rename the right one to 'class'."
        raise Unusable("ambiguous class", message)
    value = attributes[keys[0]] if keys else None
    if not isinstance(value, dict):
        return value
    ticked = [option for option, is_ticked in value.items() if is_ticked]
    if len(ticked) > 1:
        raise Unusable("ambiguous class", f"a region has the classes {ticked}. Keep one.")
    return ticked[0] if ticked else None
