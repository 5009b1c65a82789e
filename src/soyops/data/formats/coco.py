"""COCO: one JSON file of images, categories and annotations."""

import json
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from soyops.boxes import Boxes
from soyops.data.dataset import Dataset
from soyops.data.formats.documents import parse_json
from soyops.data.formats.labels import (
    MALFORMED,
    Corners,
    Findings,
    Labels,
    around,
    as_unusable,
    from_corner,
    is_set,
    number,
)
from soyops.data.listing import split_named_in, stem_of
from soyops.data.problems import Problem, Unusable
from soyops.errors import InputError

Id = int | str


def is_coco(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    return isinstance(annotations, list) and not any("caption" in str(entry) for entry in annotations[:1])


def read_coco(document: dict[str, Any], file: str, findings: Findings) -> None:
    names = _category_names(document)
    findings.declared_classes += names.values()
    split = split_named_in(stem_of(file))
    by_id: dict[Id, Labels] = {}
    for image in document["images"]:
        labels = findings.start(file)
        labels.split = split_named_in(str(image.get("split", ""))) or split
        with findings.reading(labels, f"image {image.get('id')}"):
            first = by_id.setdefault(_id(image["id"]), labels)
            if first is not labels:
                first.spoiled = True
                raise Unusable("repeated id", "two images have this id, so its boxes fit either. Export it again.")
            labels.photo = findings.listing.find_photo(image["file_name"], file)
            labels.record_size(image.get("width"), image.get("height"))
    for place, annotation in enumerate(document["annotations"]):
        where = f"annotation {annotation.get('id', place)}"
        owner = by_id.get(_id(annotation.get("image_id")))
        if owner is None:
            message = f"{where}: image id {annotation.get('image_id')!r} is not among the images. Add or remove it."
            findings.problems.append(Problem("label without photo", file, message))
            continue
        try:
            name = names.get(_id(annotation["category_id"]))
            if name is None:
                raise Unusable(
                    "unknown class", f"category id {annotation['category_id']!r} is not among the categories. Add it."
                )
            owner.add(name, _corners(annotation), where, _is_ignored(annotation))
        except (Unusable, *MALFORMED) as error:
            findings.record(owner, error, where)


def _id(value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and text == str(int(text)) else text


def _category_names(document: dict[str, Any]) -> dict[Id, str]:
    names: dict[Id, str] = {}
    for category in document["categories"]:
        name = "" if category["name"] is None else str(category["name"])
        first = names.setdefault(_id(category["id"]), name)
        if first != name:
            message = f"category id {category['id']} is both '{first}' and '{name}'. Give each its own id."
            raise Unusable("class lists disagree", message)
    return names


def _corners(annotation: dict[str, Any]) -> Corners:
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


class ScoringPair(NamedTuple):
    """The lists have an entry for each image, in the order of ids."""

    classes: tuple[str, ...]
    file_names: list[str]
    truths: list[Boxes]
    detections: list[Boxes]


def read_ids(annotations: Path) -> tuple[dict[Id, str], dict[Id, str]]:
    """The names of its images, and of its categories."""
    return _names_by_id(_load(annotations), annotations)


def _names_by_id(document: Any, path: Path) -> tuple[dict[Id, str], dict[Id, str]]:
    if not is_coco(document):
        raise InputError(f"{path} is not a COCO annotations file. It needs images, annotations and categories.")
    try:
        file_names = {_id(image["id"]): str(image.get("file_name", "")) for image in document["images"]}
        return file_names, _category_names(document)
    except (Unusable, *MALFORMED) as error:
        raise InputError(f"{path}: {as_unusable(error)}") from None


def read_scoring_pair(truth: Path, predictions: Path) -> ScoringPair:
    """Needs no photos, and clips nothing."""
    document, results = _load(truth), _load(predictions)
    file_names, names = _names_by_id(document, truth)
    if isinstance(results, dict):
        results = results.get("annotations")
    if not isinstance(results, list):
        raise InputError(f"{predictions} is not a COCO results file: a list of image_id, category_id, bbox and score.")
    _require_same_numbering(results, file_names, names, truth, predictions)
    image_ids, category_ids = sorted(file_names, key=_id_order), sorted(names, key=_id_order)
    return ScoringPair(
        tuple(names[category_id] for category_id in category_ids),
        [file_names[image_id] for image_id in image_ids],
        _boxes_by_image(truth, document["annotations"], image_ids, category_ids, scored=False),
        _boxes_by_image(predictions, results, image_ids, category_ids, scored=True),
    )


def _require_same_numbering(
    results: list[Any], file_names: dict[Id, str], names: dict[Id, str], truth: Path, predictions: Path
) -> None:
    """`soyops predict` names each result's photo and class, since its own numbers may mean others here."""
    keys = ("image_id", "category_id", "file_name", "label")
    ours = (entry for entry in results if isinstance(entry, dict) and all(key in entry for key in keys))
    for image_id, category_id, file_name, label in {tuple(str(entry[key]) for key in keys) for entry in ours}:
        theirs = file_names.get(_id(image_id), ""), names.get(_id(category_id))
        if PureWindowsPath(theirs[0]).name != PureWindowsPath(file_name).name or theirs[1] != label:
            raise InputError(
                f"{predictions} numbers {file_name} or {label} otherwise than {truth} does. "
                f"Predict again with --ids-from {truth}."
            )


def _id_order(value: Id) -> tuple[bool, Id]:
    return isinstance(value, str), value


def _load(path: Path) -> Any:
    try:
        return parse_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    except Unusable as error:
        raise InputError(str(error.at(str(path)))) from None


def _boxes_by_image(
    path: Path, entries: list[Any], image_ids: list[Id], category_ids: list[Id], scored: bool
) -> list[Boxes]:
    class_ids = {category_id: place for place, category_id in enumerate(category_ids)}
    known = {"image_id": set(image_ids), "category_id": set(category_ids)}
    rows = defaultdict(list)
    for place, entry in enumerate(entries, 1):
        try:
            for key, ids in known.items():
                if _id(entry[key]) not in ids:
                    raise Unusable("unknown id", f"{key} {entry[key]!r} is not in the annotations. Use their ids.")
            score, ignore = (number(entry["score"]), False) if scored else (1.0, is_set(entry.get("iscrowd")))
            rows[_id(entry["image_id"])].append((_corners(entry), class_ids[_id(entry["category_id"])], score, ignore))
        except (Unusable, *MALFORMED) as error:
            raise InputError(f"{path}, entry {place}: {as_unusable(error)}") from None
    return [Boxes(*zip(*rows[image_id], strict=True)) for image_id in image_ids]
