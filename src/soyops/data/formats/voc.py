"""Pascal VOC: one XML file per photo. Corners are taken as written, since LabelImg and its kin count from 0."""

import math
import re

from lxml.builder import E
from lxml.etree import _Element, tostring

from soyops.data.dataset import Dataset
from soyops.data.formats.geometry import Corners, Figure, from_centre, number, polygon, turned
from soyops.data.formats.labels import SHORT_SPLIT_NAMES, Findings, is_set, marks_ignore
from soyops.data.formats.listing import stem_of
from soyops.data.formats.rings import bridged
from soyops.data.formats.voc_masks import add_mask_outlines
from soyops.data.problems import Unusable


def read_voc(root: _Element, file: str, findings: Findings) -> None:
    labels = findings.start(file)
    with findings.reading(labels):
        labels.photo = findings.listing.photo_beside(file, _text(root, "filename"))
        labels.record_size(_text(root, "size/width"), _text(root, "size/height"))
        if root.find("object") is None and is_set(root.findtext("segmented")):
            raise Unusable("labels in masks", "its objects are only in mask images. Export the labels as COCO.")
    for item in root.iterfind("object"):
        with findings.reading(labels, item.sourceline):
            if is_set(item.findtext("deleted")):
                continue
            name = item.findtext("name") or ""
            # A line break is layout. A bare space may be a second spelling, which is reported later.
            name = name.strip() if "\n" in name else name
            attributes = _attributes(item)
            figure = _figure(item, number(attributes.get("rotation") or 0))
            if not figure.rings and item.find("polygon") is not None:
                with findings.reading_outline(labels):
                    figure = figure._replace(rings=_polygon(item).rings)
            ignore = is_set(item.findtext("difficult")) or marks_ignore(attributes)
            labels.add(name, figure.corners, item.sourceline, ignore, figure.rings)
    add_mask_outlines(labels, findings)


def _attributes(item: _Element) -> dict[str, str]:
    """CVAT adds them as elements to VOC, and as `name=value` text to LabelMe's XML."""
    if (listed := item.find("attributes")) is None:
        return {}
    pairs = re.findall(r"(\w+)=([^,]*)", listed.text or "")
    return dict(pairs) | {_text(each, "name"): _text(each, "value") for each in listed}


def _text(element: _Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _figure(item: _Element, degrees: float) -> Figure:
    if (box := item.find("bndbox")) is not None or (box := item.find("segm/box")) is not None:
        values = {child.tag: child.text for child in box}
        corners: Corners = (
            number(values["xmin"]),
            number(values["ymin"]),
            number(values["xmax"]),
            number(values["ymax"]),
        )
        return turned(corners, degrees)
    if (box := item.find("robndbox")) is not None:  # roLabelImg, in radians
        upright = from_centre(*(box.findtext(key) for key in ("cx", "cy", "w", "h")))
        return turned(upright, math.degrees(number(box.findtext("angle"))))
    if item.find("polygon/*") is not None:
        return turned(_polygon(item).corners, degrees) if degrees else _polygon(item)
    raise KeyError("bndbox")


def _polygon(item: _Element) -> Figure:
    """The LabelMe web tool writes a `pt` for each point, and Roboflow writes `x1`, `y1`, `x2` and so on."""
    values = [each for each in item.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", str(each.tag))]
    return polygon(*([each.text for each in values if str(each.tag)[0] == axis] for axis in "xy"))


def render_voc(dataset: Dataset) -> dict[str, str]:
    files = {}
    for photo in dataset.photos:
        width, height = map(str, photo.size_wh)
        root = E.annotation(E.filename(photo.name), E.size(E.width(width), E.height(height), E.depth("3")))
        boxes = photo.boxes
        for corners, class_id, ignore, rings in zip(
            boxes.xyxy, boxes.class_ids, boxes.ignore, boxes.all_outlines.rings(), strict=True
        ):
            sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
            box = E.bndbox(*(E(side, f"{value:.10g}") for side, value in sides))
            root.append(E.object(E.name(dataset.classes[class_id]), E.difficult(str(int(ignore))), box))
            if rings:
                points = enumerate(bridged(rings).tolist(), 1)
                values = (
                    E(f"{axis}{count}", f"{value:.10g}")
                    for count, (x, y) in points
                    for axis, value in (("x", x), ("y", y))
                )
                root[-1].append(E.polygon(*values))
        files[f"Annotations/{stem_of(photo.name)}.xml"] = tostring(root, encoding="unicode", pretty_print=True)
    for split, key in SHORT_SPLIT_NAMES.items():
        if photos := dataset.subset(split).photos:
            files[f"ImageSets/Main/{key}.txt"] = "".join(f"{stem_of(photo.name)}\n" for photo in photos)
    return files
