"""CSV with named columns: a row for each box."""

import ast
import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from soyops.core.files import PHOTO_SUFFIXES
from soyops.data.formats.documents import parse_text
from soyops.data.formats.geometry import Corners, around, from_centre, from_corner, number
from soyops.data.formats.labels import Findings, Labels, is_set
from soyops.data.formats.listing import split_named_in, stem_of, suffix_of
from soyops.data.problems import Unusable

# In order of preference, without case, spaces or punctuation.
_SPELLINGS = {
    "photo": "filename file imagefilename imagename imagefile imagepath filepath image img photo path imageid filelist",
    "class": "classname labelname categoryname class label category species name type categories labels",
    "left": "xmin x1 left xtl minx bboxx bboxleft bboxxmin",
    "top": "ymin y1 top ytl miny bboxy bboxtop bboxymin",
    "right": "xmax x2 right xbr maxx bboxxmax",
    "bottom": "ymax y2 bottom ybr maxy bboxymax",
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "width": "bboxwidth boxwidth bboxw w width",
    "height": "bboxheight boxheight bboxh h height",
    "photo_width": "imagewidth imgwidth photowidth",
    "photo_height": "imageheight imgheight photoheight",
    "ignore": "iscrowd difficult ignore isgroupof",
    "split": "split subset set",
    "unclear": "x",
    "boxes": "objects bbox bboxes boxes box",
    "studio_annotation": "annotationid",
    "via3_shape": "spatialcoordinates",
    "via3_time": "temporalcoordinates",
    "via3_values": "metadata",
    "via_shape": "regionshapeattributes",
    "via_attributes": "regionattributes",
}
_LAYOUTS = [
    ("left", "top", "right", "bottom"),
    ("left", "top", "width", "height"),
    ("centre_x", "centre_y", "width", "height"),
]
_SIGNS_OF_BOXES = {"left", "right", "centre_x", "unclear", "boxes", "via_shape", "via3_shape", "studio_annotation"}
_NO_VALUE = frozenset({"", "0", "0.0", "0,0", "nan", "na", "none", "null"})
csv.field_size_limit(2**31 - 1)  # one cell may hold all of a photo's outlines
_DELIMITERS = ",;\t|"
# Of the tools that write no header: by the number of columns and the place of the photo's name.
_MISSING_HEADERS = {
    (8, 5): ("makesense.ai", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height"),
    (6, 0): ("RetinaNet's format", "filename,xmin,ymin,xmax,ymax,class"),
}
_TITLE_ROWS = 30
_THOUSANDS = {mark: re.compile(rf"-?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}") for mark in ".,"}
Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    text: str
    delimiter: str
    header_line: int
    header: list[str]
    columns: dict[str, int]  # empty where no header was found

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self.text), delimiter=self.delimiter, skipinitialspace=True)
        for cells in reader:
            if reader.line_num > self.header_line and any(map(str.strip, cells)) and cells != self.header:
                # A spreadsheet that expected another separator saves the whole row as one cell.
                is_one_cell = self.delimiter in cells[0] and not any(cells[1:])
                yield reader.line_num, _split(cells[0], self.delimiter) if is_one_cell else cells

    def rows(self) -> Iterator[tuple[int, Row, bool]]:
        """Each row's line and cells, and whether it has cells beyond the header's."""
        for line, cells in self.cells():
            row = {role: cells[place].strip() if place < len(cells) else "" for role, place in self.columns.items()}
            yield line, row, any(map(str.strip, cells[len(self.header) :]))


def _split(row: str, delimiter: str) -> list[str]:
    return next(csv.reader([row], delimiter=delimiter, skipinitialspace=True), [])


def parse_table(content: bytes) -> Table:
    """The table under the first row that names a photo's column and a box's."""
    text = io.StringIO(parse_text(content), newline=None).read()
    for line, row in enumerate(islice(io.StringIO(text), _TITLE_ROWS), 1):
        for delimiter in _DELIMITERS:
            header = _split(row[:10_000], delimiter)
            keys = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.casefold()) for cell in header]
            columns = {}
            for role, spellings in _SPELLINGS.items():
                if found := next((spelling for spelling in spellings.split() if spelling in keys), None):
                    columns[role] = keys.index(found)
            if {"left", "centre_x", "unclear", "boxes"} & columns.keys():  # other tables number their rows too
                columns.pop("studio_annotation", None)
            if "photo" in columns and _SIGNS_OF_BOXES & columns.keys():
                if twice := [header[place] for place in columns.values() if keys.count(keys[place]) > 1]:
                    raise Unusable("ambiguous columns", f"two columns are called {twice[0]}. Remove one.", line)
                if {"score", "confidence", "conf"} & set(keys) and "labelname" not in keys:  # Open Images has one
                    message = (
                        "it has a column of scores, and predictions are not labels. Remove the file or the column."
                    )
                    raise Unusable("predictions", message, line)
                return Table(text, delimiter, line, header, columns)
    return Table(text, ",", 0, [], {})


def header_advice(table: Table) -> str | None:
    """What to do about a table whose header was not found, if its rows look like boxes."""
    for line, row in enumerate(islice(filter(str.strip, io.StringIO(table.text)), _TITLE_ROWS)):
        for delimiter in _DELIMITERS:
            cells = [cell.strip() for cell in _split(row[:10_000], delimiter)]
            photo = next((place for place, cell in enumerate(cells) if suffix_of(cell) in PHOTO_SUFFIXES), None)
            is_number = [bool(re.fullmatch(r"-?[\d.,]+", cell)) for cell in cells]
            if photo is None or sum(is_number) < 4:
                continue
            if not line and all(is_number[1:5]) and (known := _MISSING_HEADERS.get((len(cells), photo))):
                header = known[1].replace(",", delimiter)
                return f"it has no header. If it is from {known[0]}, add this as its first line: {header}"
            cause = "its header does not name the columns of a box" if line else "it has no header"
            return (
                f"{cause}. If it holds labels, give it a first line that names its columns in their order, with "
                "filename, class, xmin, ymin, and either xmax and ymax or width and height."
            )
    return None


def parse_cell(text: str, line: int | None = None) -> Any:
    """A list or a mapping in one cell, as JSON or as pandas prints it. None for an empty cell."""
    while re.match(r'[\[{]+\s*""[^,:\]]', text):  # each careless save doubles the quotes again
        text = text.replace('""', '"')
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text) if text else None
    raise Unusable("malformed label", "a cell that should hold JSON does not. Export the labels again.", line)


def read_table(table: Table, file: str, findings: Findings) -> None:
    layout = next((roles for roles in _LAYOUTS if set(roles) <= table.columns.keys()), None)
    if layout is None or "class" not in table.columns:
        cause = (
            "no column holds the class. Name it 'class'"
            if layout
            else "the columns do not say whether a box is given by its corners or its centre. Name them xmin, ymin, "
            "xmax, ymax; or xmin, ymin, width, height; or x_center, y_center, width, height"
        )
        raise Unusable("ambiguous columns", f"{cause}.", table.header_line)
    decimal_mark = _decimal_mark(table, layout)
    # Beside four corners, `width` and `height` could be the box's or the photo's.
    size_roles = ("photo_width", "photo_height") if "photo_width" in table.columns else ("width", "height")
    first = len(findings.labels)
    for labels, line, row in rows_by_photo(table, file, findings):
        if _is_of_nothing([row[role].lower() for role in layout], row["class"].lower()):
            continue
        with findings.reading(labels, line):
            corners = _corners(layout, [_number(row[role], decimal_mark) for role in layout])
            labels.add(row["class"], corners, line, is_set(row.get("ignore")))
            if size_roles[0] not in layout and all(row.get(role) for role in size_roles):
                width, height = (_number(row[role], decimal_mark) for role in size_roles)
                if abs(width - corners[2] + corners[0]) > 1 or abs(height - corners[3] + corners[1]) > 1:
                    labels.record_size(width, height)
    if all(value <= 1.5 for labels in findings.labels[first:] for value in labels.corners):
        for labels in findings.labels[first:]:
            labels.normalised = True


def _is_of_nothing(box: list[str], name: str) -> bool:
    """A photo with no objects has a row of blanks or, from DeepForest, a box of zeros under any class."""
    return _NO_VALUE.issuperset(box) and (name in _NO_VALUE or all(value.startswith("0") for value in box))


def rows_by_photo(
    table: Table, file: str, findings: Findings, needs_photo: Callable[[Row], bool] | None = None
) -> Iterator[tuple[Labels, int, Row]]:
    by_reference: dict[tuple[str, str], Labels] = {}
    by_photo: dict[str, Labels] = {}
    labels = None
    for line, row, is_too_long in table.rows():
        if not row["photo"]:
            if any(re.fullmatch(r"[-\d].*|\{.*", value) for value in row.values()):  # not a row of units
                # It may continue the photo above, as merged cells do, so that photo is in doubt too.
                fault = Unusable("malformed label", "the row names no photo. Fill it in, or remove the row.")
                findings.record(labels or Labels(file), fault, line)
            continue
        if needs_photo and not needs_photo(row) and not findings.find_listed_photo(row["photo"], file, required=False):
            continue
        key = (row["photo"], row.get("split", ""))
        if key not in by_reference:
            labels = Labels(file, line, split=split_named_in(key[1]) or split_named_in(stem_of(file)))
            with findings.reading(labels):
                labels.photo = findings.listing.find_photo(row["photo"], file, labels.split)
            by_reference[key] = by_photo.setdefault(labels.photo, labels) if labels.photo else labels
            if by_reference[key] is labels:
                findings.labels.append(labels)
        labels = by_reference[key]
        if is_too_long:
            message = "the row has more cells than the header. Put quotes around any value with a comma in it."
            findings.record(labels, Unusable("malformed label", message), line)
        else:
            yield labels, line, row


def _decimal_mark(table: Table, layout: tuple[str, ...]) -> str | None:
    """The mark that some value shows to be the decimal one, as 12,5 does and 1,250 does not."""
    for _, row, _ in table.rows():
        for value in (unicodedata.normalize("NFKC", row[role]) for role in layout):
            mark = max(".,", key=value.rfind)
            if mark in value and not _THOUSANDS[mark].fullmatch(value):
                return mark
    return "." if table.delimiter == "," and not re.search(r'"-?\d+,\d{3}"', table.text) else None


def _number(value: str, decimal_mark: str | None) -> float:
    value = unicodedata.normalize("NFKC", value)
    if decimal_mark is None:
        if any(pattern.fullmatch(value) for pattern in _THOUSANDS.values()):
            message = f"{value} could hold a decimal mark or a thousands mark. Save it without thousands marks."
            raise Unusable("ambiguous number", message)
        return number(value)
    grouping = "," if decimal_mark == "." else "."
    return number(re.sub(rf"(?<=[0-9])(?<!^0)[{grouping}\s'](?=\d{{3}}(?!\d))", "", value))


def _corners(layout: tuple[str, ...], values: list[float]) -> Corners:
    if layout[2] == "right":
        return around(values[0::2], values[1::2])
    return from_corner(*values) if layout[0] == "left" else from_centre(*values)
