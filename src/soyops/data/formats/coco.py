"""COCO: one JSON file of images, categories and annotations."""

import json
from typing import Any

import numpy as np

from soyops.data.dataset import Dataset
from soyops.data.formats.labels import (
    MALFORMED,
    Corners,
    Findings,
    Labels,
    around,
    from_corner,
    is_set,
)
from soyops.data.listing import split_named_in, stem_of
from soyops.data.problems import Problem, Unusable

Id = int | str


def is_coco(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    return isinstance(annotations, list) and not any("caption" in str(entry) for entry in annotations[:1])


def read_coco(document: dict[str, Any], file: str, findings: Findings) -> None:
    names = category_names(document)
    findings.declared_classes += names.values()
    split = split_named_in(stem_of(file))
    by_id: dict[Id, Labels] = {}
    for image in document["images"]:
        labels = findings.start(file)
        labels.split = split_named_in(str(image.get("split", ""))) or split
        with findings.reading(labels, f"image {image.get('id')}"):
            first = by_id.setdefault(coco_id(image["id"]), labels)
            if first is not labels:
                first.spoiled = True
                raise Unusable("repeated id", "two images have this id, so its boxes fit either. Export it again.")
            labels.photo = findings.listing.find_photo(image["file_name"], file)
            labels.record_size(image.get("width"), image.get("height"))
    for place, annotation in enumerate(document["annotations"]):
        where = f"annotation {annotation.get('id', place)}"
        owner = by_id.get(coco_id(annotation.get("image_id")))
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
            owner.add(name, annotation_corners(annotation), where, _is_ignored(annotation))
        except (Unusable, *MALFORMED) as error:
            findings.record(owner, error, where)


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


def annotation_corners(annotation: dict[str, Any]) -> Corners:
    if box := annotation.get("bbox"):
        if len(box) != 4:
            raise Unusable("malformed label", f"its bbox has {len(box)} values. Write x, y, width and height.")
        return from_corner(*box)
    outlines = annotation.get("segmentation")
    if not outlines or not isinstance(outlines, list):
        raise KeyError("bbox")
    points = [value for outline in outlines for value in outline]
    return around(points[0::2], points[1::2])


def _is_ignored(annotation: dict[str, Any]) -> bool:
    flag = annotation.get("iscrowd") or annotation.get("ignore")
    return bool(flag) and is_set(flag)


def render_coco(dataset: Dataset) -> dict[str, str]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, photo in enumerate(dataset.photos, 1):
        (width, height), boxes = photo.size_wh, photo.boxes
        image = {"id": image_id, "file_name": photo.name, "width": width, "height": height}
        images.append(image | ({"split": photo.split} if photo.split else {}))
        rows = np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh, boxes.areas[:, None]]).round(6).tolist()
        for (*box, area), class_id, ignore in zip(rows, boxes.class_ids.tolist(), boxes.ignore.tolist(), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_id + 1}
            annotations.append(ids | {"bbox": box, "area": area, "iscrowd": int(ignore)})
    categories = [{"id": place, "name": name} for place, name in enumerate(dataset.classes, 1)]
    document = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    return {"annotations.json": json.dumps(document)}
