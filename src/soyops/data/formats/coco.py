"""COCO: one JSON file of images, categories and annotations."""

import json
import posixpath
from collections import defaultdict
from typing import Any

import numpy as np

from soyops.core.names import tidied
from soyops.core.outlines import extent
from soyops.core.runs import Runs
from soyops.core.text import counted
from soyops.data.dataset import Dataset
from soyops.data.formats.geometry import Figure, around, from_corner, number, turned
from soyops.data.formats.labels import MALFORMED, Findings, Labels, Shape, is_set, marks_ignore
from soyops.data.formats.listing import split_named_in, stem_of
from soyops.data.formats.masks import from_coco_mask
from soyops.data.formats.rings import as_polygons, is_upright_rectangle, unbridged, united
from soyops.data.problems import Problem, Unusable

Id = int | str


def is_coco(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    return isinstance(annotations, list) and not any(
        isinstance(entry, dict) and "bbox" not in entry and {"caption", "segments_info"} & entry.keys()
        for entry in annotations[:1]
    )


def read_coco(document: dict[str, Any], file: str, findings: Findings) -> None:
    names, annotations = category_names(document), document["annotations"]
    findings.declared_classes += names.values()
    is_from_via = "VGG Image Annotator" in str(document.get("info"))  # which lists photos that nobody labelled
    drawn_on = {coco_id(annotation.get("image_id")) for annotation in annotations} if is_from_via else None
    by_id = _read_images(document["images"], drawn_on, file, findings)
    crowds = crowd_flags(annotations)
    grouped: dict[Id, list[Shape]] = defaultdict(list)
    for place, (annotation, is_crowd) in enumerate(zip(annotations, crowds, strict=True)):
        where = f"annotation {annotation.get('id', place)}"
        owner = by_id.get(image_id := coco_id(annotation.get("image_id")))
        if owner is None:
            message = f"{where}: image id {annotation.get('image_id')!r} is not among the images. Add or remove it."
            findings.problems.append(Problem("label without photo", file, message))
            continue
        try:
            name = names.get(coco_id(annotation["category_id"]))
            if name is None:
                raise Unusable(
                    "unknown class", f"category id {annotation['category_id']!r} is not among the categories. Add it."
                )
            figure, attributes, mask = None, _attributes(annotation), annotation.get("segmentation")
            if box := annotation_box(annotation):
                with findings.reading_outline(owner):
                    _require_mask_of_photo(mask, owner)
                    figure = annotation_figure(annotation)
                figure = figure or box
            else:
                figure = annotation_figure(annotation)
                _require_mask_of_photo(mask, owner)
            ignore = is_crowd or is_set(annotation.get("ignore", 0)) or (bool(attributes) and marks_ignore(attributes))
            if group := annotation.get("group_id") or attributes.get("group_id"):
                grouped[image_id].append(Shape("polygon" if mask else "box", name, figure, where, ignore, str(group)))
            else:
                owner.add(name, figure.corners, where, ignore, figure.rings)
        except (Unusable, *MALFORMED) as error:
            findings.record(owner, error, where)
    for image_id, shapes in grouped.items():
        findings.add_shapes(by_id[image_id], shapes)
    if masks := sum(is_set(each["iscrowd"]) for each in annotations if each.get("iscrowd")) - sum(crowds):
        findings.warnings.append(
            f"Read {counted(masks, 'mask')} in {file} as one object each. Its tool marks every mask as a crowd."
        )
    if is_from_via:
        findings.take_as_unlabelled(file, lambda labels: not labels.names)


def _read_images(images: list[Any], drawn_on: set[Id] | None, file: str, findings: Findings) -> dict[Id, Labels]:
    split = split_named_in(stem_of(file))
    # CVAT puts the photos of annotations/instances_NAME.json in images/NAME, and names may repeat between subsets.
    folder = f"../images/{stem_of(file).removeprefix('instances_')}/"
    if "/" not in file or not findings.has_folder(posixpath.join(posixpath.dirname(file), folder)):
        folder = ""
    by_id: dict[Id, Labels] = {}
    for image in images:
        labels = findings.start(file)
        labels.split = split_named_in(str(image.get("split", ""))) or split
        with findings.reading(labels, f"image {image.get('id')}"):
            first = by_id.setdefault(image_id := coco_id(image["id"]), labels)
            if first is not labels:
                first.spoiled = True
                raise Unusable("repeated id", "two images have this id, so its boxes fit either. Export it again.")
            is_required = drawn_on is None or image_id in drawn_on
            labels.photo = findings.find_listed_photo(folder + image["file_name"], file, is_required)
            labels.record_size(image.get("width"), image.get("height"))
            labels.outlined_by = tidied(str(image.get("outlined_by") or ""))[:200] or None
    return by_id


def _require_mask_of_photo(mask: Any, owner: Labels) -> None:
    if not (isinstance(mask, dict) and mask):
        return
    height, width = map(int, mask["size"])
    if owner.recorded_wh not in (None, (width, height)):
        raise Unusable("size mismatch", f"its mask is {width} × {height}, and its photo is not. Export it again.")
    owner.record_size(width, height)


def coco_id(value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and text == str(int(text)) else text


def category_names(document: dict[str, Any]) -> dict[Id, str]:
    names: dict[Id, str] = {}
    for category in document["categories"]:
        name = "" if category["name"] is None else str(category["name"])
        first = names.setdefault(coco_id(category["id"]), name)
        if first != name:
            message = f"category id {category['id']} is both '{first}' and '{name}'. Give each its own id."
            raise Unusable("class lists disagree", message)
    return names


def annotation_box(annotation: dict[str, Any]) -> Figure | None:
    """Its `bbox`, unless that is missing, or is all 0 beside an outline."""
    box, outline = annotation.get("bbox"), annotation.get("segmentation")
    if box and len(box) != 4:
        raise Unusable("malformed label", f"its bbox has {len(box)} values. Write x, y, width and height.")
    if not box or (outline and not (box[2] or box[3])):
        return None
    is_corners = annotation.get("bbox_mode") == 0  # Detectron2's mark
    return Figure(around(box[0::2], box[1::2]) if is_corners else from_corner(*box))


def annotation_figure(annotation: dict[str, Any]) -> Figure:
    box, outline = annotation_box(annotation), annotation.get("segmentation")
    if not box and not outline:
        raise KeyError("bbox")
    drawn = from_coco_mask(outline) if outline and isinstance(outline, dict) else _from_polygons(outline or [])
    if not box:
        return drawn
    if not drawn.rings or (isinstance(outline, list) and is_upright_rectangle(drawn.rings)):
        # CVAT saves a turned rectangle as it was before the turn. The box of an outline is already right.
        figure = turned(box.corners, number(_attributes(annotation).get("rotation") or annotation.get("rotation") or 0))
        return figure._replace(rings=figure.rings or drawn.rings)
    own, given = extent(drawn.rings), np.sort(np.reshape(box.corners, (2, 2)), axis=0)
    shared = np.minimum(own[2:], given[1]) - np.maximum(own[:2], given[0])
    if (shared < (own[2:] - own[:2]) / 2).any():  # as when only the boxes were scaled with the photos
        raise Unusable("malformed label", "its outline lies outside its bbox. Export the labels again.")
    return box._replace(rings=drawn.rings)


def _from_polygons(outline: list[Any]) -> Figure:
    parts = outline if not outline or isinstance(outline[0], list | np.ndarray) else [outline]
    if all(isinstance(part, np.ndarray) and np.isfinite(part).all() for part in parts):
        points = [np.reshape(part, (-1, 2)) for part in parts]
    else:
        points = [np.reshape([number(value) for value in part], (-1, 2)) for part in parts]
    return Figure.around(points)._replace(rings=united([unbridged(part) for part in points]))


def crowd_flags(annotations: list[dict[str, Any]]) -> list[bool]:
    """`iscrowd`, except where a tool sets it only to say that the outline is a mask.

    CVAT does so, and is known by its `occluded` attribute. So has any tool whose file holds nothing but such masks.
    """
    flags = [bool(flag := annotation.get("iscrowd")) and is_set(flag) for annotation in annotations]
    has_only_crowds = all(flags)
    for place, annotation in enumerate(annotations):
        if flags[place] and isinstance(annotation.get("segmentation"), dict):
            attributes = _attributes(annotation)
            flags[place] = marks_ignore(attributes) or not (has_only_crowds or "occluded" in attributes)
    return flags


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    return attributes if isinstance(attributes := annotation.get("attributes"), dict) else {}


def render_coco(dataset: Dataset) -> dict[str, str]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    is_outlined = any(photo.boxes.has_outlines for photo in dataset.photos)
    for image_id, photo in enumerate(dataset.photos, 1):
        (width, height), boxes = photo.size_wh, photo.boxes
        image = {"id": image_id, "file_name": photo.name, "width": width, "height": height}
        optional = {"split": photo.split, "outlined_by": photo.outlined_by}
        images.append(image | {key: value for key, value in optional.items() if value})
        outlines = boxes.all_outlines
        areas = np.where(outlines.present, Runs.of(outlines).areas, boxes.areas) if is_outlined else boxes.areas
        rows = np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh, areas[:, None]]).round(6).tolist()
        for (*box, area), class_id, ignore, rings in zip(
            rows, boxes.class_ids.tolist(), boxes.ignore.tolist(), outlines.rings(), strict=True
        ):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_id + 1}
            annotations.append(ids | {"bbox": box, "area": area, "iscrowd": int(ignore)})
            if is_outlined:
                annotations[-1]["segmentation"] = [ring.ravel().tolist() for ring in as_polygons(rings)]
    categories = [{"id": place, "name": name} for place, name in enumerate(dataset.classes, 1)]
    document = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    return {"annotations.json": json.dumps(document)}
