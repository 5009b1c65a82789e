"""Reading a field book: a CSV file or a spreadsheet with a row for each plot or photo."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from soyops.core.errors import InputError, optional_library
from soyops.core.files import require_file
from soyops.core.text import some

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_MAX_BYTES = 20_000_000
Sheet = list[list[str]]


def column_key(name: str) -> str:
    """Without case, spaces or punctuation, so that `Plot ID` is `plot_id`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class FieldBook:
    path: Path
    columns: list[str]
    rows: dict[int, dict[str, str]]  # by the number that a spreadsheet shows

    @classmethod
    def read(cls, path: Path, wanted: Collection[str], remedy: str) -> Self:
        """Its header is the row that names the most of the wanted columns, on whichever sheet."""
        keys, best, most = set(map(column_key, wanted)), None, (0, 0)
        for sheet in _sheets(path):
            for place, cells in enumerate(sheet[:_TITLE_ROWS]):
                fit = len(keys.intersection(map(column_key, cells))), min(2, sum(map(bool, cells)))
                if fit[0] and fit > most:
                    best, most = (sheet, place), fit
        if not best:
            raise InputError(f"{path} has no column called {' or '.join(wanted)}. {remedy}")
        sheet, place = best
        header = [" ".join(cell.split()) for cell in sheet[place]]
        columns = [name for name in header if name]
        if twice := [name for name, count in Counter(map(str.casefold, columns)).items() if count > 1]:
            raise InputError(f"{path} has two columns called {some(twice)}. Rename one.")
        rows = {}
        for number, cells in enumerate(sheet[place + 1 :], place + 2):
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}: row {number} has more cells than the header. Name every column, and put quotes around "
                    "text that holds the separator."
                )
            if any(cells) and cells != sheet[place]:
                named = dict(zip(header, cells, strict=False))
                rows[number] = {name: named.get(name, "") for name in columns}
        if not rows:
            raise InputError(f"{path} has no rows under its header. Check that it is the right file.")
        return cls(path, columns, rows)


def _sheets(path: Path) -> Iterator[Sheet]:
    """Those of a workbook, or a text file as each separator would cut it."""
    require_file(path)
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES // 10**6} MB. Save only the field book's sheet, as CSV.")
    content = path.read_bytes()
    if content.startswith(_WORKBOOK_STARTS):
        yield from _workbook_sheets(path, content)
        return
    try:
        text = content.decode("utf-8-sig")
        for delimiter in _DELIMITERS:
            rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            yield [[cell.strip() for cell in row] for row in rows]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not a table in UTF-8. Save it as xlsx, or as CSV UTF-8.") from None


def _workbook_sheets(path: Path, content: bytes) -> Iterator[Sheet]:
    calamine = optional_library("python_calamine")
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():  # a genotype beside its replicates
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            yield rows
    except calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read ({error}). Save it again as xlsx, without a password.") from None


def _as_text(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
