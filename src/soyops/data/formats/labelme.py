"""LabelMe and AnyLabeling: one JSON file of shapes per photo."""

import math
from typing import Any

from soyops.data.formats.geometry import Figure, around, ellipse, number, polygon
from soyops.data.formats.labels import Findings, Shape, marks_ignore
from soyops.data.formats.masks import embedded_mask, from_mask

_WITH_AREA = ("rectangle", "polygon", "rotation", "oriented_rectangle", "quadrilateral", "mask", "circle")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_labelme(document: dict[str, Any], file: str, findings: Findings) -> None:
    labels = findings.start(file)
    with findings.reading(labels):
        labels.photo = findings.listing.photo_beside(file, document.get("imagePath") or "")
        labels.record_size(document.get("imageWidth"), document.get("imageHeight"))
    shapes = []
    for count, shape in enumerate(document["shapes"], 1):
        with findings.reading(labels, where := f"shape {count}"):
            kind, name, group = shape.get("shape_type") or "polygon", shape["label"], shape.get("group_id")
            figure = _figure(kind, shape["points"]) if kind in _WITH_AREA else None
            if figure and kind == "mask" and shape.get("mask"):
                with findings.reading_outline(labels):
                    figure = figure._replace(rings=from_mask(embedded_mask(shape["mask"]), *figure.corners[:2]).rings)
            ignore = name == "__ignore__" or marks_ignore(shape) or marks_ignore(shape.get("flags") or {})
            shapes.append(Shape(kind, name, figure, where, ignore, None if group in (None, "") else str(group)))
    findings.add_shapes(labels, shapes)


def _figure(kind: str, points: list[list[Any]]) -> Figure:
    if len(points) < 2:  # a stray click
        return Figure.around([])
    xs, ys = [number(x) for x, _ in points], [number(y) for _, y in points]
    if kind == "circle":  # its centre, then a point on its edge
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        return ellipse(xs[0], ys[0], radius, radius)
    return Figure(around(xs, ys)) if kind in ("rectangle", "mask") else polygon(xs, ys)
