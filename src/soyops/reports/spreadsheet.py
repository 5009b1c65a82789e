"""CSV that opens cleanly in Excel."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"(?!-[0-9]+(?:[.,][0-9]+)?\Z)[-=+@\t\r]")  # a negative number is none


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """With the byte-order mark that tells Excel it is UTF-8."""
    return codecs.BOM_UTF8 + b"".join(map(csv_line, rows))


def cell_text(cell: object) -> str:
    return "" if cell is None else str(cell)


def merged_columns(headers: Iterable[Iterable[str]]) -> list[str]:
    """Every column once. One that only a later header has stands before the column that follows it there."""
    merged: list[str] = []
    for header in dict.fromkeys(map(tuple, headers)):
        place = len(merged)
        for column in reversed(header):
            if column in merged:
                place = merged.index(column)
            else:
                merged.insert(place, column)
    return merged


def csv_line(row: Iterable[object]) -> bytes:
    """With no text that Excel would run as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
    return buffer.getvalue().encode(errors="replace")
