"""CSV that opens cleanly in Excel."""

import csv
import io
from collections.abc import Iterable, Sequence

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """With the byte-order mark that tells Excel it is UTF-8, and no text that it would run as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue().encode("utf-8-sig", errors="replace")
