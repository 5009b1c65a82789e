"""Pascal VOC: one XML file a photo. Corners are taken as written, since LabelImg and its kin count from 0."""

import math

from lxml.etree import _Element

from soyops.data.formats.labels import Corners, Findings, around, from_centre, is_set, number, turned


def read_voc(root: _Element, file: str, findings: Findings) -> None:
    labels = findings.start(file)
    with findings.reading(labels):
        labels.photo = findings.listing.photo_beside(file, _text(root, "filename"))
        labels.record_size(_text(root, "size/width"), _text(root, "size/height"))
    for item in root.iterfind("object"):
        with findings.reading(labels, item.sourceline):
            if is_set(item.findtext("deleted")):
                continue
            name = item.findtext("name") or ""
            # A line break is layout. A bare space may be a second spelling, which is reported later.
            name = name.strip() if "\n" in name else name
            labels.add(name, _corners(item), item.sourceline, is_set(item.findtext("difficult")))


def _text(element: _Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _corners(item: _Element) -> Corners:
    if (box := item.find("bndbox")) is not None:
        values = {child.tag: child.text for child in box}
        return number(values["xmin"]), number(values["ymin"]), number(values["xmax"]), number(values["ymax"])
    if (box := item.find("robndbox")) is not None:  # roLabelImg, in radians
        upright = from_centre(*(box.findtext(key) for key in ("cx", "cy", "w", "h")))
        return turned(upright, math.degrees(number(box.findtext("angle"))))
    if points := item.findall("polygon/pt"):  # the LabelMe web tool
        return around([point.findtext("x") for point in points], [point.findtext("y") for point in points])
    raise KeyError("bndbox")
