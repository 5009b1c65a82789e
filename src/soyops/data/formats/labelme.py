"""LabelMe and AnyLabeling: one JSON file of shapes a photo."""

import math
from typing import Any

from soyops.data.formats.labels import Corners, Findings, around, around_ellipse, is_set, number

_OUTLINES = ("rectangle", "polygon", "rotation", "oriented_rectangle", "quadrilateral", "mask")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_labelme(document: dict[str, Any], file: str, findings: Findings) -> None:
    labels = findings.start(file)
    with findings.reading(labels):
        labels.photo = findings.listing.photo_beside(file, document.get("imagePath") or "")
        labels.record_size(document.get("imageWidth"), document.get("imageHeight"))
    objects: dict[object, tuple[Any, list[Corners], str, bool]] = {}
    for count, shape in enumerate(document["shapes"], 1):
        with findings.reading(labels, where := f"shape {count}"):
            kind, name = shape.get("shape_type") or "polygon", shape["label"]
            if kind not in (*_OUTLINES, "circle"):
                findings.refuse_shape(kind, name)
                continue
            corners = _corners(kind, shape["points"])
            # Polygons with one group id are the visible parts of one object.
            is_part = kind == "polygon" and shape.get("group_id") is not None
            ignore = is_set(shape.get("difficult"))
            key = (name, shape["group_id"]) if is_part else count
            objects.setdefault(key, (name, [], where, ignore))[1].append(corners)
    for name, parts, where, ignore in objects.values():
        with findings.reading(labels, where):
            values = [value for part in parts for value in part]
            labels.add(name, around(values[0::2], values[1::2]), where, ignore)


def _corners(kind: str, points: list[list[Any]]) -> Corners:
    xs, ys = [number(x) for x, _ in points], [number(y) for _, y in points]
    if kind == "circle":  # its centre, then a point on its edge
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        return around_ellipse(xs[0], ys[0], radius, radius)
    return around(xs, ys)
