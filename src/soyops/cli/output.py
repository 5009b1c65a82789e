"""Results go to stdout, as text or as one JSON document. Progress goes to stderr."""

import io
import json
import re
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
# What a terminal would obey: control characters other than tab and newline, and those that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With control characters spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


class _HarmlessStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(harmless(text) if isinstance(text, str) else text)
        return len(text)

    def isatty(self) -> bool:
        return False  # so that libraries send no colours, which would be spelled out


def guard_terminal() -> None:
    """File and class names may hold escape codes. From here on none gets out, whichever code prints or logs them."""
    sys.stdout, sys.stderr = (
        _HarmlessStream(stream.buffer, stream.encoding, "backslashreplace", line_buffering=True) if stream else stream
        for stream in (sys.stdout, sys.stderr)
    )


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def emit(document: Any, text: str, as_json: bool) -> None:
    print(json.dumps(document, allow_nan=False) if as_json else text, flush=True)


def emit_pieces(document: Iterable[bytes]) -> None:
    """For a JSON document that may be too large to hold."""
    for piece in document:
        sys.stdout.write(piece.decode())
    print(flush=True)


def table(header: list[str], rows: list[list[str]]) -> str:
    from rich.cells import cell_len, set_cell_size  # Chinese characters are two cells wide

    header, *rows = (
        [harmless(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in [header, *rows]
    )
    widths = [max(cell_len(cell) for cell in column) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in [header, *rows])
