"""CVAT's XML, for images and for video."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from lxml.etree import _Element

from soyops.data.formats.geometry import Figure, around, ellipse, from_corner, number, polygon, turned
from soyops.data.formats.labels import Findings, Labels, Shape, is_set, marks_ignore
from soyops.data.formats.listing import split_named_in
from soyops.data.formats.masks import from_cvat_mask
from soyops.data.problems import Unusable

_EXPORT_FOR_IMAGES = "In CVAT, export the task as 'CVAT for images', which has the photos' names."
Labelled = tuple[_Element, _Element]  # a shape, and the shape or track that has its label and group


def read_cvat(root: _Element, file: str, findings: Findings) -> None:
    findings.declared_classes += [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    for image in root.iterfind("image"):
        labels = findings.start(file, image.sourceline)
        with findings.reading(labels):
            _find_photo(image.attrib["name"], image.get("subset", ""), labels, findings)
            labels.record_size(image.get("width"), image.get("height"))
        _add_shapes(((shape, shape) for shape in image if shape.tag != "tag"), labels, findings)
    _read_tracks(root, file, findings)


def _read_tracks(root: _Element, file: str, findings: Findings) -> None:
    frames: dict[tuple[str, int], list[Labelled]] = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track:
            if not is_set(shape.get("outside")):  # where it is set, the object has left the picture
                frames[track.get("subset", ""), int(shape.attrib["frame"])].append((shape, track))
    if frames and not any(findings.listing.has_photo_named(_frame_name(frame)) for _, frame in frames):
        message = f"its tracks give only frame numbers, and no photo has a name like {_frame_name(0)}."
        raise Unusable("frames without names", f"{message} {_EXPORT_FOR_IMAGES}")
    sizes = {task.findtext("id"): task.find("original_size") for task in root.iterfind("meta//task")}
    for (subset, frame), shapes in frames.items():
        labels = findings.start(file, shapes[0][0].sourceline)
        with findings.reading(labels):
            task, *others = {track.get("task_id") for _, track in shapes}
            if others:
                raise Unusable("frames without names", f"several tasks have a frame {frame}. {_EXPORT_FOR_IMAGES}")
            _find_photo(_frame_name(frame), subset, labels, findings)
            if (size := sizes.get(task) if len(sizes) > 1 else root.find("meta//original_size")) is not None:
                labels.record_size(size.findtext("width"), size.findtext("height"))
        _add_shapes(shapes, labels, findings)


def _frame_name(frame: int) -> str:
    return f"frame_{frame:06d}"


def _find_photo(name: str, subset: str, labels: Labels, findings: Findings) -> None:
    """A project's export has a folder for each subset, and names may repeat between them."""
    labels.split = split_named_in(subset)
    if subset and findings.has_folder(posixpath.join(posixpath.dirname(labels.file), "images", subset)):
        name = f"images/{subset}/{name}"
    labels.photo = findings.listing.find_photo(name, labels.file, labels.split)


def _add_shapes(elements: Iterable[Labelled], labels: Labels, findings: Findings) -> None:
    shapes = []
    for element, owner in elements:
        with findings.reading(labels, line := element.sourceline):
            ignore = marks_ignore({each.get("name"): each.text for each in element})
            group = None if owner.get("group_id") in ("", "0") else owner.get("group_id")
            if (figure := _figure(element)) and element.tag == "mask":
                with findings.reading_outline(labels):
                    size = int(element.attrib["width"]), int(element.attrib["height"])
                    figure = figure._replace(
                        rings=from_cvat_mask(element.attrib["rle"], *figure.corners[:2], *size).rings
                    )
            shapes.append(Shape(element.tag, owner.get("label"), figure, line, ignore, group))
    findings.add_shapes(labels, shapes)


def _figure(shape: _Element) -> Figure | None:
    values, degrees = shape.attrib, number(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            return turned(around([values["xtl"], values["xbr"]], [values["ytl"], values["ybr"]]), degrees)
        case "polygon":
            points = [point.split(",") for point in values["points"].split(";")]
            return polygon([x for x, _ in points], [y for _, y in points])
        case "ellipse":
            return ellipse(values["cx"], values["cy"], values["rx"], values["ry"], degrees)
        case "mask":
            return Figure(from_corner(values["left"], values["top"], values["width"], values["height"]))
    return None
