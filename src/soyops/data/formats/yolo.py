"""YOLO: one text file a photo, with class ids that a list elsewhere names."""

import math
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from soyops.data.dataset import Split
from soyops.data.formats.labels import MALFORMED, Findings, as_unusable, number
from soyops.data.listing import split_named_in, stem_of, suffix_of
from soyops.data.problems import Problem, Unusable

_CLASS_FILES = frozenset({"classes", "predefined_classes", "labels", "names", "obj", "class_names", "class_list"})
_ROW = re.compile(r"\s*[-+.\d][-+.,\deE]*([\s,;]+[-+.\d][-+.,\deE]*){4}")
_MAX_SHARE = 1.5  # a coordinate past this is not a box slightly outside the photo
_SIDES: dict[str, Split] = {"train": "train", "val": "validation", "valid": "validation", "test": "test"}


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
                if _ROW.match(listing.read_text(file)):
                    label_files.append(file)
                elif stem.lower() in _SIDES or stem.lower() == "validation":
                    name_lists.append(file)
    for file in name_lists:
        _read_split_list(file, findings)
    if not label_files:
        return False
    class_lists = [found for file in list_files if (found := _read_class_list(file, findings))]
    by_folder: dict[str, _ClassList | None] = {}
    for file in label_files:
        folder = posixpath.dirname(file)
        if folder not in by_folder:
            by_folder[folder] = _class_list_for(folder, class_lists, findings)
        _read_labels(file, by_folder[folder], findings)
    return True


def _read_split_list(file: str, findings: Findings) -> None:
    """`train.txt` and the like, of YOLO or of VOC's ImageSets. They say only which side a photo was on."""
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
    content = findings.listing.read_bytes(file)
    try:
        # The base loader keeps a class called `no` or `01` as text.
        document: Any = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        message = f"is not valid YAML ({getattr(error, 'problem', None) or 'not UTF-8'}). Mend it."
        raise Unusable("unreadable file", message, mark.line + 1 if mark else None) from None
    if not isinstance(document, dict) or not isinstance(listed := document.get("names"), list | dict):
        return None
    names = {int(key): name for key, name in listed.items()} if isinstance(listed, dict) else dict(enumerate(listed))
    if not all(isinstance(name, str) for name in names.values()):
        raise Unusable("malformed label", "`names` holds something other than names. Write one name a class.")
    if number(document.get("nc") or len(names)) != len(names):
        message = f"nc is {document['nc']}, but {len(names)} names are listed. Make them agree."
        raise Unusable("class lists disagree", message)
    return _ClassList(file, names, "kpt_shape" in document)


def _class_list_for(folder: str, class_lists: list[_ClassList], findings: Findings) -> _ClassList | None:
    """Every list in or above a folder of labels speaks for it. With none there, the nearest beside it do."""

    def shared_depth(class_list: _ClassList) -> int:
        return len(posixpath.commonprefix([class_list.file.split("/")[:-1], folder.split("/")]))  # type: ignore[list-item]

    lists = [each for each in class_lists if shared_depth(each) == each.file.count("/")]
    if not lists:
        depth = max(map(shared_depth, class_lists), default=0)
        lists = [each for each in class_lists if shared_depth(each) == depth]
    if not lists:
        message = "no class list names the ids in these YOLO labels. Add classes.txt, a name a line, or data.yaml."
        findings.problems.append(Problem("no class list", folder or ".", message))
        return None
    fullest = max(lists, key=lambda each: (len(each.names), each.has_keypoints))
    for other in lists:
        # A shorter list agrees as far as it goes: LabelImg's grows as classes are met.
        for class_id, name in other.names.items():
            if name != (rival := fullest.names.get(class_id)):
                message = f"class {class_id} is '{name}' here and '{rival}' in {fullest.file}. Remove the wrong list."
                line = None if suffix_of(other.file) in (".yaml", ".yml") else class_id + 1
                findings.problems.append(Problem("class lists disagree", other.file, message, line))
                return None
    findings.declared_classes += [fullest.names[class_id] for class_id in sorted(fullest.names)]
    return fullest


def _read_labels(file: str, class_list: _ClassList | None, findings: Findings) -> None:
    labels = findings.start(file)
    labels.normalised, labels.spoiled = True, class_list is None
    rows: list[str] = []
    with findings.reading(labels):
        labels.photo = findings.listing.photo_beside(file)
    with findings.reading(labels):
        rows = findings.listing.read_text(file).splitlines()
    for line, row in enumerate(rows, 1):
        try:
            if not (values := _numbers(row)):
                continue
            corners = _corners(values[1:5] if class_list and class_list.has_keypoints else values[1:])
            if class_list:
                labels.add(_class_name(values[0], class_list), corners, line)
        except Unusable as error:
            findings.record(labels, error, line)


def _numbers(row: str) -> list[float]:
    with suppress(ValueError):
        values = list(map(float, row.split()))
        if math.isfinite(sum(values)):
            return values
    row = row.partition("#")[0].replace(";", " ")
    # Commas separate the values, unless blanks already do: then they are decimal commas.
    has_decimal_commas = len(row.split()) >= 5 and not re.search(r"\.|,\s", row)
    return [number(word) for word in (row if has_decimal_commas else row.replace(",", " ")).split()]


def _class_name(class_id: float, class_list: _ClassList) -> str:
    if not class_id.is_integer() or (name := class_list.names.get(int(class_id))) is None:
        raise Unusable(
            "unknown class",
            f"class id {class_id:g} is not in {class_list.file}, which has {len(class_list.names)} names counted "
            "from 0. Mend the id or the list.",
        )
    return name


def _corners(values: list[float]) -> tuple[float, float, float, float]:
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
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
