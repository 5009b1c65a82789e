"""From the labels in sources to the classes of a data set."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.data.dataset import Dataset
from soyops.data.formats.labels import Labels
from soyops.data.problems import Problem
from soyops.data.settings import ClassSettings


def map_labels(labelled: Dataset, settings: ClassSettings) -> dict[str, str | None]:
    """Each label's class. It is None where the settings drop it, or where the class has no boxes anywhere."""
    mapped = {label: settings.class_of(label) for label in labelled.classes}
    with_boxes = {mapped[label] for label, count in zip(labelled.classes, labelled.box_counts(), strict=True) if count}
    return {label: name if name in with_boxes else None for label, name in mapped.items()}


def find_misspellings(all_labels: Sequence[Labels], known: Sequence[str], settings: ClassSettings) -> list[Problem]:
    """Names that differ only by case or spaces. The known or commoner spelling stands, and the other is reported."""
    uses = Counter(name for labels in all_labels for name in labels.names)
    accepted: dict[str, str] = {}
    misspelled = {}
    for label in [*known, *sorted(uses, key=lambda name: (-uses[name], name != name.strip(), name))]:
        if (name := settings.class_of(label)) is None:
            continue
        first = accepted.setdefault(plain_spelling(name), name)
        is_only_padded = first == name.strip() and first not in uses  # as it was when an earlier source was added
        if first != name and not is_only_padded:
            misspelled[label] = first
    problems = []
    for labels in all_labels if misspelled else ():
        for label in sorted(misspelled.keys() & set(labels.names)):
            message = (
                f"class '{label}' differs from '{misspelled[label]}' only by case, spaces or the like. Fix the labels, "
                f"or merge them in soyops.yaml with data.classes.rename: {{'{label}': '{misspelled[label]}'}}."
            )
            problems.append(labels.problem("class spelling", message, labels.places[labels.names.index(label)]))
    return problems


def plain_spelling(name: str) -> str:
    """Without case, blanks, a closing full stop, or the wide letters of East Asian keyboards."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def same_boxes(first: Boxes, second: Boxes, tolerance: float = 0.05) -> bool:
    """Equal in any order, within the rounding of a file format. Both count classes by the same list."""
    if len(first) != len(second):
        return False
    if first == second:
        return True
    close = close_boxes(first, second, tolerance)
    return bool(close.any(axis=0).all() and close.any(axis=1).all())


def close_boxes(first: Boxes, second: Boxes, tolerance: float) -> NDArray[np.bool_]:
    """A row for each of `first`."""
    close = np.abs(first.xyxy[:, None] - second.xyxy).max(axis=2) <= tolerance
    return close & (first.class_ids[:, None] == second.class_ids) & (first.ignore[:, None] == second.ignore)


def labels_digest(boxes: Boxes, classes: Sequence[str]) -> str:
    """Stored in the data set, so it must never change."""
    tenths = np.floor(boxes.xyxy * 10 + 0.55).astype(int).tolist()  # rounds away from where tools' values fall
    rows = zip((classes[class_id] for class_id in boxes.class_ids), tenths, boxes.ignore.tolist(), strict=True)
    return hashlib.sha256(ascii(sorted(rows)).encode()).hexdigest()[:16]
