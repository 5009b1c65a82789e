"""A COCO annotations file and a COCO results file, read for scoring."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.files import require_file
from soyops.core.outlines import Outlines
from soyops.data.formats.coco import (
    Id,
    annotation_box,
    annotation_figure,
    category_names,
    coco_id,
    crowd_flags,
    is_coco,
)
from soyops.data.formats.documents import parse_json
from soyops.data.formats.geometry import Figure, number
from soyops.data.formats.labels import MALFORMED, as_unusable
from soyops.data.formats.listing import shared_length
from soyops.data.problems import Unusable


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
    own_names = _names_by_id(results, predictions) if is_coco(results) and "categories" in results else ({}, {})
    if isinstance(results, dict):
        results = results.get("annotations")
    if not isinstance(results, list):
        raise InputError(f"{predictions} is not a COCO results file: a list of image_id, category_id, bbox and score.")
    if fault := _other_numbering(results, own_names, file_names, names):
        raise InputError(
            f"The ids in {predictions} do not mean what they mean in {truth}: {fault}. Save the results with the ids "
            f"of the annotations. `soyops predict PHOTOS --format coco --out FILE --ids-from {truth}` does so."
        )
    image_ids, category_ids = sorted(file_names, key=_id_order), sorted(names, key=_id_order)
    return ScoringPair(
        tuple(names[category_id] for category_id in category_ids),
        [file_names[image_id] for image_id in image_ids],
        _boxes_by_image(truth, document["annotations"], image_ids, category_ids, scored=False),
        _boxes_by_image(predictions, results, image_ids, category_ids, scored=True),
    )


def _other_numbering(
    results: list[Any], own_names: tuple[dict[Id, str], dict[Id, str]], file_names: dict[Id, str], names: dict[Id, str]
) -> str | None:
    """Where results name a photo or a class beside its id, the annotations must give that name the same id."""
    entries = [entry for entry in results if isinstance(entry, dict)]
    # Another tool's names may be spelled otherwise, and then say nothing. Those of `soyops predict` must be found.
    is_ours = all("file_name" in entry and isinstance(entry.get("label"), str) for entry in entries)

    def named(id_key: str, *name_keys: str) -> list[tuple[Id, str]]:
        pairs = ((entry.get(id_key), entry.get(key)) for entry in entries for key in name_keys)
        return list(dict.fromkeys((coco_id(one), name) for one, name in pairs if isinstance(name, str)))

    by_stem = defaultdict(list)
    for image_id, file_name in file_names.items():
        by_stem[PureWindowsPath(file_name).stem].append((image_id, PureWindowsPath(file_name).parts[-2::-1]))
    for image_id, file_name in [*own_names[0].items(), *named("image_id", "file_name")]:
        path = PureWindowsPath(file_name)
        fits = {one: shared_length(path.parts[-2::-1], folders) for one, folders in by_stem[path.stem]}
        if (fits or is_ours) and fits.get(image_id, -1) < max(fits.values(), default=0):
            return (
                f"image {image_id} is {file_name} in the first and {file_names.get(image_id, 'missing')} in the other"
            )
    for category_id, name in [*own_names[1].items(), *named("category_id", "label", "category_name")]:
        if (name in names.values() or is_ours) and names.get(category_id) != name:
            return f"category {category_id} is {name} in the first and {names.get(category_id, 'missing')} in the other"
    return None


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
    crowds = [] if scored else crowd_flags([entry if isinstance(entry, dict) else {} for entry in entries])
    rows, outlines = defaultdict(list), defaultdict(list)
    for place, entry in enumerate(entries, 1):
        try:
            for key, ids in known.items():
                if coco_id(entry[key]) not in ids:
                    first, last = min(ids, key=_id_order, default=None), max(ids, key=_id_order, default=None)
                    raise Unusable(
                        "unknown id",
                        f"{key} {entry[key]!r} is not in the annotations, whose ids run from {first!r} to {last!r}. "
                        "The ids may be shifted by one, or taken from file names. Use those of the annotations.",
                    )
            score, ignore = (number(entry["score"]), False) if scored else (1.0, crowds[place - 1])
            image_id, (corners, rings) = coco_id(entry["image_id"]), _figure(entry)
            rows[image_id].append((corners, class_ids[coco_id(entry["category_id"])], score, ignore))
            outlines[image_id].append(rings)
        except (Unusable, *MALFORMED) as error:
            raise InputError(f"{path}, entry {place}: {as_unusable(error)}") from None
    boxes = {image_id: _as_boxes(rows[image_id]) for image_id in image_ids}
    if not any(map(any, outlines.values())):
        return list(boxes.values())
    return [one.replace(outlines=Outlines.of(outlines[image_id])) for image_id, one in boxes.items()]


def _as_boxes(rows: list[Any]) -> Boxes:
    columns: list[Any] = list(zip(*rows, strict=True))
    return Boxes(*columns)


def _figure(entry: dict[str, Any]) -> Figure:
    """A box is scored even if its outline cannot be."""
    try:
        return annotation_figure(entry)
    except (Unusable, *MALFORMED):
        if box := annotation_box(entry):
            return box
        raise
