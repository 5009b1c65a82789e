"""YOLO: one text file per photo, with class ids that a list elsewhere names. NDJSON holds the same in one file."""

import math
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from soyops.data.dataset import Dataset
from soyops.data.formats.documents import Records, parse_yaml
from soyops.data.formats.geometry import Figure, number, polygon
from soyops.data.formats.labels import MALFORMED, SHORT_SPLIT_NAMES, UNKNOWN_LAYOUT, Findings, Labels, as_unusable
from soyops.data.formats.listing import shared_length, split_named_in, stem_of, suffix_of
from soyops.data.formats.rings import bridged
from soyops.data.problems import Problem, Unusable

_CLASS_FILES = frozenset(
    {"classes", "_classes", "predefined_classes", "labels", "names", "obj", "class_names", "class_list"}
)
_ROW = re.compile(r"\s*[-+.\d][-+.\deE]*+([ \t,;]++[-+.\d][-+.\deE]*+){4}")
_WORD = re.compile(r"[^#]*?[^\W\d_]{2}")
_PHOTO_AND_NUMBERS = re.compile(r"\.(jpe?g|png|tiff?|bmp)\b.{0,80}?([\s,;]++[-.\d]++){4}", re.IGNORECASE)
_IGNORE_SUFFIX = ".ignore"  # YOLO has no ignore regions, so ours go in a file that other tools pass over
_MAX_SHARE = 1.5  # a coordinate past this is not a box slightly outside the photo


@dataclass(frozen=True)
class _ClassList:
    file: str
    names: dict[int, str]
    has_keypoints: bool = False


def read_yolo(files: list[str], findings: Findings) -> bool:
    """Reads whichever of the text and YAML files are YOLO's, and says whether any held labels."""
    listing = findings.listing
    label_files, list_files, name_lists = [], [], []
    for file in files:
        stem = stem_of(file)
        if suffix_of(file) != ".txt" or (stem.lower() in _CLASS_FILES and not listing.has_photo_named(stem)):
            list_files.append(file)
        elif listing.has_photo_named(stem) or listing.has_photo_named(stem_of(stem)):
            label_files.append(file)
        else:
            with suppress(Unusable):  # a read-me in any encoding
                if _ROW.match(text := listing.read_text(file)):
                    label_files.append(file)
                elif _PHOTO_AND_NUMBERS.search(text, 0, 2000):  # such as Roboflow's export for Keras
                    findings.passed_over[file] = UNKNOWN_LAYOUT
                elif stem.lower() in ("train", "val", "valid", "validation", "test"):
                    name_lists.append(file)
    for file in name_lists:
        _read_split_list(file, findings)
    if not label_files:
        return False
    class_lists = [found for file in list_files if (found := _read_class_list(file, findings))]
    if not class_lists and (with_words := [file for file in label_files if _has_words(file, findings)]):
        # KITTI and DOTA spell out each class. Their empty files are not YOLO's either.
        findings.passed_over |= dict.fromkeys(with_words, UNKNOWN_LAYOUT)
        folders = set(map(posixpath.dirname, with_words))
        label_files = [file for file in label_files if posixpath.dirname(file) not in folders]
    by_folder: dict[str, _ClassList | None] = {}
    with_regions = {file for file in listing.others if file.endswith(_IGNORE_SUFFIX)}
    for file in label_files:
        folder = posixpath.dirname(file)
        if folder not in by_folder:
            by_folder[folder] = _class_list_for(folder, class_lists, findings)
        labels = findings.start(file)
        labels.normalised, labels.spoiled = True, by_folder[folder] is None
        with findings.reading(labels):
            labels.photo = listing.photo_beside(file)
        _read_rows(file, labels, by_folder[folder], findings)
        if (regions := file[:-4] + _IGNORE_SUFFIX) in with_regions:
            _read_rows(regions, labels, by_folder[folder], findings)
    return bool(label_files)


def _has_words(file: str, findings: Findings) -> bool:
    with suppress(Unusable):
        rows = findings.listing.read_text(file).splitlines()
        return any(_WORD.match(row) for row in rows)
    return False


def is_ndjson(records: Records) -> bool:
    return any(isinstance(each, dict) and each.get("type") == "image" and "file" in each for _, each in records[:2])


def read_ndjson(records: Records, file: str, findings: Findings) -> None:
    """Only photos that are in the source are used. Their addresses are never fetched."""
    header: dict[str, Any] = next((each for _, each in records if each.get("type") == "dataset"), {})
    if not header.get("class_names"):
        raise Unusable("no class list", "it has no dataset record with class_names. Export it again.")
    class_list = _ClassList(file, _names_by_id(header["class_names"]))
    findings.declared_classes += class_list.names.values()
    images = [(line, each) for line, each in records if each.get("type") == "image"]
    if not any(findings.listing.has_photo_named(stem_of(each["file"])) for _, each in images):
        message = "its photos are not here, and SoyOps downloads nothing. Save each beside it, named as under `file`."
        raise Unusable("photos elsewhere", message)
    for line, image in images:
        if not (annotations := image.get("annotations")):  # nobody labelled it
            continue
        labels = findings.start(file, line)
        labels.normalised, labels.split = True, split_named_in(str(image.get("split")))
        with findings.reading(labels):
            labels.photo = findings.listing.find_photo(image["file"], file, labels.split)
            labels.record_size(image.get("width"), image.get("height"))
            kinds = [kind for kind in ("segments", "obb", "boxes", "bboxes", "pose") if annotations.get(kind)]
            if not kinds and any(annotations.values()):
                raise Unusable("shape without area", "the photo's labels have no boxes. Export a detection data set.")
            for row in annotations[kinds[0]] if kinds else ():
                corners, rings = _figure(_box_in_row(kinds[0], [*map(number, row[1:])], header.get("kpt_shape")))
                labels.add(_class_name(number(row[0]), class_list), corners, line, rings=rings)


def _box_in_row(kind: str, values: list[float], keypoint_shape: list[int] | None) -> list[float]:
    """Older exports have key points with no box before them, and turned boxes with an angle of unstated unit."""
    has_box = len(values) == 4 + math.prod(keypoint_shape) if keypoint_shape else len(values) % 3 == 1
    if (kind == "pose" and not has_box) or (kind == "obb" and len(values) != 8):
        raise Unusable("malformed label", f"its {kind} rows give neither a box nor corners. Export it as COCO.")
    return values[:4] if kind == "pose" else values


def _names_by_id(listed: dict[Any, Any] | list[Any]) -> dict[int, str]:
    names = {int(key): name for key, name in listed.items()} if isinstance(listed, dict) else dict(enumerate(listed))
    if not all(isinstance(name, str) for name in names.values()):
        raise Unusable("malformed label", "its list of classes holds something other than names. Give each a name.")
    return names


def _read_split_list(file: str, findings: Findings) -> None:
    """`train.txt` and the like, of YOLO or of VOC's ImageSets. They say only which split a photo was in."""
    if split := split_named_in(stem_of(file)):
        for line in findings.listing.read_text(file).splitlines():
            with suppress(Unusable):
                findings.splits[findings.listing.find_photo(line, file)] = split


def _read_class_list(file: str, findings: Findings) -> _ClassList | None:
    try:
        if suffix_of(file) in (".yaml", ".yml"):
            return _read_yaml(file, findings)
        lines = findings.listing.read_text(file).splitlines()
        return _ClassList(file, dict(enumerate(line.strip() for line in lines if line.strip())))
    except (Unusable, *MALFORMED) as error:
        findings.problems.append(as_unusable(error).at(file))
        return None


def _read_yaml(file: str, findings: Findings) -> _ClassList | None:
    document = parse_yaml(findings.listing.read_bytes(file))
    if not isinstance(document, dict) or not isinstance(listed := document.get("names"), list | dict):
        return None
    names = _names_by_id(listed)
    if number(document.get("nc") or len(names)) != len(names):
        message = f"nc is {document['nc']}, but {len(names)} names are listed. Make them agree."
        raise Unusable("class lists disagree", message)
    return _ClassList(file, names, "kpt_shape" in document)


def _class_list_for(folder: str, class_lists: list[_ClassList], findings: Findings) -> _ClassList | None:
    """Every list in or above a folder of labels speaks for it. With none there, the nearest beside it do."""

    def shared_depth(class_list: _ClassList) -> int:
        return shared_length(class_list.file.split("/")[:-1], folder.split("/"))

    lists = [each for each in class_lists if shared_depth(each) == each.file.count("/")]
    if not lists:
        depth = max(map(shared_depth, class_lists), default=0)
        lists = [each for each in class_lists if shared_depth(each) == depth]
    if not lists:
        message = "these YOLO labels have no class list. Add data.yaml, or classes.txt with one name per line."
        findings.problems.append(Problem("no class list", folder or ".", message))
        return None
    fullest = max(lists, key=lambda each: (len(each.names), each.has_keypoints))
    for other in lists:
        # A shorter list agrees as far as it goes: LabelImg's grows as classes are met.
        for class_id, name in other.names.items():
            if name != (known := fullest.names.get(class_id)):
                message = f"class {class_id} is '{name}' here and '{known}' in {fullest.file}. Remove the wrong list."
                line = None if suffix_of(other.file) in (".yaml", ".yml") else class_id + 1
                findings.problems.append(Problem("class lists disagree", other.file, message, line))
                return None
    findings.declared_classes += [fullest.names[class_id] for class_id in sorted(fullest.names)]
    return fullest


def _read_rows(file: str, labels: Labels, class_list: _ClassList | None, findings: Findings) -> None:
    rows: list[str] = []
    ignore = file.endswith(_IGNORE_SUFFIX)
    with findings.reading(labels):
        rows = findings.listing.read_text(file).splitlines()
    for line, row in enumerate(rows, 1):
        try:
            if not (values := _numbers(row)):
                continue
            has_track_id = len(values) == 6 and row.split()[-1].isdecimal()  # as CVAT exports tracks
            is_box = has_track_id or (class_list and class_list.has_keypoints)
            corners, rings = _figure(values[1:5] if is_box else values[1:])
            if class_list:
                labels.add(_class_name(values[0], class_list), corners, line, ignore, rings)
        except Unusable as error:
            findings.record(labels, error, line)


def _numbers(row: str) -> list[float]:
    with suppress(ValueError):
        values = list(map(float, row.split()))
        if math.isfinite(sum(values)):
            return values
    row = row.partition("#")[0].replace(";", " ")
    if len(row.split()) >= 9 and any(word[0].isalpha() and word.lower() not in ("nan", "inf") for word in row.split()):
        raise Unusable(
            "malformed label", "the row spells out a class, as KITTI and DOTA do. Export the labels as COCO."
        )
    # Commas separate the values, unless blanks already do: then they are decimal commas.
    has_decimal_commas = len(row.split()) >= 5 and not re.search(r"\.|,\s", row)
    return [number(word) for word in (row if has_decimal_commas else row.replace(",", " ")).split()]


def _class_name(class_id: float, class_list: _ClassList) -> str:
    if not class_id.is_integer() or (name := class_list.names.get(int(class_id))) is None:
        raise Unusable(
            "unknown class",
            f"class id {class_id:g} is not in {class_list.file}, which has {len(class_list.names)} names counted "
            "from 0. Fix the id or the list.",
        )
    return name


def _figure(values: list[float]) -> Figure:
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        hint = " A sixth value is a detector's score, and predictions are not labels." if len(values) == 5 else ""
        raise Unusable(
            "malformed label",
            f"the row has {len(values) + 1} values.{hint} Write a class id, then x, y, width and height or an outline.",
        )
    if max(values) > _MAX_SHARE:
        raise Unusable(
            "pixels in a normalised file",
            f"{max(values):g} looks like pixels, but YOLO's values are normalised, from 0 to 1. Divide them by the "
            "photo's width and height.",
        )
    if len(values) == 4:
        x, y, width, height = values
        return Figure((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return polygon(values[0::2], values[1::2])


def render_yolo(dataset: Dataset) -> dict[str, str]:
    files = {}
    for photo in dataset.photos:
        boxes = photo.boxes.scaled(1 / photo.size_wh[0], 1 / photo.size_wh[1])
        shares = np.hstack([boxes.xyxy[:, :2] + boxes.sizes_wh / 2, boxes.sizes_wh]).tolist()
        if boxes.has_outlines:  # other tools take all the rows of a file to be of one kind
            corners = boxes.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]]
            pairs = zip(boxes.all_outlines.rings(), corners, strict=True)
            shares = [(bridged(rings) if rings else box).ravel().tolist() for rings, box in pairs]
        stem = f"labels/{stem_of(photo.name)}"
        files[f"{stem}.txt"] = ""
        for class_id, values, ignore in zip(boxes.class_ids, shares, boxes.ignore, strict=True):
            file = stem + (_IGNORE_SUFFIX if ignore else ".txt")
            files[file] = files.get(file, "") + f"{class_id} {' '.join(f'{value:.9f}' for value in values)}\n"
    description: dict[str, Any] = {"train": "images"}
    for split, key in SHORT_SPLIT_NAMES.items():
        if photos := dataset.subset(split).photos:
            description[key] = f"{key}.txt"
            files[f"{key}.txt"] = "".join(f"./images/{photo.name}\n" for photo in photos)
    description |= {"nc": len(dataset.classes), "names": dict(enumerate(dataset.classes))}
    return files | {"data.yaml": yaml.safe_dump(description, sort_keys=False, allow_unicode=True)}
