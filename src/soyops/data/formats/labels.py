"""What every reader produces: one photo's labels as its file gives them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from soyops.core.outlines import Rings
from soyops.data import BoxFormat
from soyops.data.dataset import Split
from soyops.data.formats.geometry import Figure, around, number
from soyops.data.formats.listing import Listing
from soyops.data.formats.rings import is_upright_rectangle, united
from soyops.data.problems import Problem, Unusable
from soyops.data.settings import ClassSettings

SHORT_SPLIT_NAMES: dict[Split, str] = {"train": "train", "validation": "val", "test": "test"}
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
IGNORE_FLAGS = ("difficult", "iscrowd", "is_crowd", "ignore")
UNKNOWN_LAYOUT = "it has no boxes in a format that SoyOps reads. If it holds labels, export them as COCO."
_OUTLINES = ("polygon", "mask")
_NO_EXTENT = 1e-6  # in pixels or as a share of the photo


class Shape(NamedTuple):
    kind: str  # in the tool's own word
    name: object
    figure: Figure | None  # a point or a line has none
    place: int | str | None
    ignore: bool = False
    group: object = None


@dataclass(slots=True)
class Labels:
    file: str
    line: int | None = None
    photo: str | None = None  # None where it was not found
    recorded_wh: tuple[float, float] | None = None
    normalised: bool = False  # corners are shares of the width and height
    split: Split | None = None  # the source's own
    spoiled: bool = False  # a row could not be read, and a partly labelled photo would teach the rest as background
    outlined_by: str | None = None  # the model that proposed any of the outlines
    names: list[str] = field(default_factory=list)
    corners: list[float] = field(default_factory=list)  # four per box
    outlines: list[Rings] = field(default_factory=list)  # in the units of the corners
    ignore: list[bool] = field(default_factory=list)
    places: list[int | str | None] = field(default_factory=list)  # a line, or words such as "annotation 7"
    without_area: list[tuple[str, int | str | None]] = field(default_factory=list)  # each one's name and place

    def add(
        self, name: object, corners: Sequence[float], place: int | str | None, ignore: bool = False, rings: Rings = ()
    ) -> None:
        text = str(name) if isinstance(name, str | int | float) else ""
        if abs(corners[2] - corners[0]) < _NO_EXTENT or abs(corners[3] - corners[1]) < _NO_EXTENT:
            self.without_area.append((text, place))
            return
        self.names.append(class_name(text))
        self.corners += corners
        self.outlines.append(() if is_upright_rectangle(rings) else rings)
        self.ignore.append(ignore)
        self.places.append(place)

    def record_size(self, width: Any, height: Any) -> None:
        """Tools write 0, or nothing, where they did not know."""
        size = (number(width or 0), number(height or 0))
        self.recorded_wh = size if min(size) > 0 else None

    def problem(self, kind: str, message: str, place: int | str | None = None) -> Problem:
        self.spoiled = True
        if isinstance(place, str):
            return Problem(kind, self.file, f"{place}: {message}", self.line)
        return Problem(kind, self.file, message, place or self.line)


@dataclass
class Findings:
    """What the readers have found in one source so far."""

    listing: Listing
    classes: ClassSettings
    box_format: BoxFormat | None = None
    labels: list[Labels] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    declared_classes: list[str] = field(default_factory=list)  # in the source's order, used or not
    splits: dict[str, Split] = field(default_factory=dict)  # by photo, from lists of names
    frame_in_doubt: list[str] = field(default_factory=list)  # turned photos
    unread_files: list[str] = field(default_factory=list)  # may hold the labels of photos that seem to have none
    passed_over: dict[str, str] = field(default_factory=dict)  # by file: why, and what to do if it holds labels
    unread_outlines: list[str] = field(default_factory=list)  # for each, the photo
    only_listed: set[str] = field(default_factory=set)  # photos that a label file names, and that are left unlabelled

    def start(self, file: str, line: int | None = None) -> Labels:
        labels = Labels(file, line)
        self.labels.append(labels)
        return labels

    @contextmanager
    def reading(self, labels: Labels, place: int | str | None = None) -> Iterator[None]:
        """Records a fault in one row, and goes on to the next."""
        try:
            yield
        except (Unusable, *MALFORMED) as error:
            self.record(labels, error, place)

    @contextmanager
    def reading_outline(self, labels: Labels) -> Iterator[None]:
        """Of a box that is sound without it."""
        try:
            yield
        except (Unusable, *MALFORMED):
            self.unread_outlines.append(labels.photo or labels.file)

    def has_folder(self, folder: str) -> bool:
        return (self.listing.root / folder).is_dir()

    def find_listed_photo(self, reference: str, file: str, required: bool) -> str | None:
        """A photo that is only listed, with nothing drawn on it, need not be there."""
        try:
            return self.listing.find_photo(reference, file)
        except Unusable:
            if required:
                raise
            return None

    def take_as_unlabelled(self, file: str, is_untouched: Callable[[Labels], bool]) -> None:
        """For the file that was just read, where its tool lists photos that nobody opened."""
        kept = []
        while self.labels and self.labels[-1].file == file:
            if (labels := self.labels.pop()).spoiled or not is_untouched(labels):
                kept.append(labels)
            elif labels.photo:
                self.only_listed.add(labels.photo)
        self.labels += reversed(kept)

    def unnamed_class(self, file: str) -> str:
        self.warnings.append(f"No box in {file} has a class, so all are 'object'. data.classes.rename can name them.")
        return "object"

    def add_shapes(self, labels: Labels, shapes: Sequence[Shape]) -> None:
        """One photo's shapes. Points in a group with a box or an outline are that object's key points."""
        with_area = {shape.group for shape in shapes if shape.figure and shape.group is not None}
        for shape in _joined(shapes) if with_area else shapes:
            try:
                if shape.figure:
                    labels.add(shape.name, shape.figure.corners, shape.place, shape.ignore, shape.figure.rings)
                elif shape.group not in with_area:
                    self.refuse_shape(shape.kind, shape.name)
            except Unusable as error:
                self.record(labels, error, shape.place)

    def refuse_shape(self, kind: str, name: object) -> None:
        """A point or a line marks something that would otherwise be learned as background."""
        if self.classes.class_of(str(name)) is not None:
            message = f"'{name}' is drawn as a {kind}, which gives no box. Redraw it, or list it in data.classes.drop."
            raise Unusable("shape without area", message)

    def record(self, labels: Labels, error: Exception, place: int | str | None = None) -> None:
        fault = as_unusable(error)
        self.problems.append(labels.problem(fault.kind, str(fault), place))


def _joined(shapes: Sequence[Shape]) -> Iterable[Shape]:
    """Outlines of one group and class are the visible parts of one object, and a single box among them is its box.

    Several boxes in a group are several objects, such as the pods of one plant.
    """
    groups: dict[object, list[Shape]] = defaultdict(list)
    for place, shape in enumerate(shapes):
        groups[(shape.group, str(shape.name)) if shape.figure and shape.group is not None else place].append(shape)
    for members in groups.values():
        boxes = [shape for shape in members if shape.kind not in _OUTLINES]
        if len(boxes) > 1 or len(members) == 1:
            yield from members
        else:
            values = [value for shape in members if shape.figure for value in shape.figure.corners]
            ignore = any(shape.ignore for shape in members)
            parts = [shape.figure.rings for shape in members if shape.figure and shape.kind in _OUTLINES]
            figure = Figure(around(values[0::2], values[1::2]), united(parts) if all(parts) else ())
            yield members[0]._replace(figure=figure, ignore=ignore)


@lru_cache(maxsize=4096)
def class_name(text: str) -> str:
    """Accents and blanks that look alike are alike."""
    name = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    if not name.strip():
        raise Unusable("box without class", "a box has no class. Give it one.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise Unusable("malformed label", f"the class {name!a} has a control character in it. Remove it.")
    return name


def as_unusable(error: Exception) -> Unusable:
    if isinstance(error, Unusable):
        return error
    cause = f"{error} is missing" if isinstance(error, KeyError) else f"it is not laid out as expected ({error})"
    return Unusable("malformed label", f"{cause}. Fix it, or export the labels again.")


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def marks_ignore(attributes: Mapping[Any, Any]) -> bool:
    return any(is_set(attributes[flag]) for flag in IGNORE_FLAGS if flag in attributes)
