"""A COCO annotations file and a COCO results file, read for scoring."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from soyops.boxes import Boxes
from soyops.data.formats.coco import Id, annotation_corners, category_names, coco_id, is_coco
from soyops.data.formats.documents import parse_json
from soyops.data.formats.labels import MALFORMED, as_unusable, is_set, number
from soyops.data.problems import Unusable
from soyops.errors import InputError
from soyops.files import require_file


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
        file_names = {coco_id(image["id"]): str(image.get("file_name", "")) for image in document["images"]}
        return file_names, category_names(document)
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
        theirs = file_names.get(coco_id(image_id), ""), names.get(coco_id(category_id))
        if PureWindowsPath(theirs[0]).name != PureWindowsPath(file_name).name or theirs[1] != label:
            raise InputError(
                f"{predictions} numbers {file_name} or {label} otherwise than {truth} does. "
                f"Predict again with `soyops predict PHOTOS --format coco --out FILE --ids-from {truth}`."
            )


def _id_order(value: Id) -> tuple[bool, Id]:
    return isinstance(value, str), value


def _load(path: Path) -> Any:
    require_file(path)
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
                if coco_id(entry[key]) not in ids:
                    raise Unusable("unknown id", f"{key} {entry[key]!r} is not in the annotations. Use their ids.")
            score, ignore = (number(entry["score"]), False) if scored else (1.0, is_set(entry.get("iscrowd")))
            rows[coco_id(entry["image_id"])].append(
                (annotation_corners(entry), class_ids[coco_id(entry["category_id"])], score, ignore)
            )
        except (Unusable, *MALFORMED) as error:
            raise InputError(f"{path}, entry {place}: {as_unusable(error)}") from None
    return [Boxes(*zip(*rows[image_id], strict=True)) for image_id in image_ids]
