"""CVAT's XML, for images and for video."""

from lxml.etree import _Element

from soyops.data.formats.labels import (
    Corners,
    Findings,
    Labels,
    around,
    around_ellipse,
    from_corner,
    is_set,
    number,
    turned,
)
from soyops.data.listing import split_named_in


def read_cvat(root: _Element, file: str, findings: Findings) -> None:
    findings.declared_classes += [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    for image in root.iterfind("image"):
        labels = findings.start(file, image.sourceline)
        with findings.reading(labels):
            labels.split = split_named_in(image.get("subset", ""))
            labels.photo = findings.listing.find_photo(image.attrib["name"], file, labels.split)
            labels.record_size(image.get("width"), image.get("height"))
        for shape in image:
            _add_shape(shape, shape.get("label"), labels, findings)
    frames: dict[int, Labels] = {}
    for track in root.iterfind("track"):
        for shape in track:
            if is_set(shape.get("outside")):  # the object has left the picture
                continue
            frame = int(shape.attrib["frame"])
            if frame not in frames:
                frames[frame] = labels = findings.start(file, shape.sourceline)
                with findings.reading(labels):
                    labels.photo = findings.listing.find_photo(f"frame_{frame:06d}", file)
                    labels.record_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
            _add_shape(shape, track.get("label"), frames[frame], findings)


def _add_shape(shape: _Element, name: str | None, labels: Labels, findings: Findings) -> None:
    with findings.reading(labels, shape.sourceline):
        if corners := _corners(shape):
            flags = [each.text for each in shape if each.get("name") in ("difficult", "iscrowd", "is_crowd", "ignore")]
            labels.add(name, corners, shape.sourceline, any(map(is_set, flags)))
        elif shape.tag != "tag":
            findings.refuse_shape(shape.tag, name)


def _corners(shape: _Element) -> Corners | None:
    values, degrees = shape.attrib, number(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            return turned(around([values["xtl"], values["xbr"]], [values["ytl"], values["ybr"]]), degrees)
        case "polygon":
            points = [point.split(",") for point in values["points"].split(";")]
            return around([x for x, _ in points], [y for _, y in points])
        case "ellipse":
            return around_ellipse(values["cx"], values["cy"], values["rx"], values["ry"], degrees)
        case "mask":
            return from_corner(values["left"], values["top"], values["width"], values["height"])
    return None
