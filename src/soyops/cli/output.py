"""Results go to stdout, as text or as one JSON document. Progress goes to stderr."""

import json
import sys
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def emit(document: Any, text: str, as_json: bool) -> None:
    print(json.dumps(document, allow_nan=False) if as_json else text, flush=True)


def table(header: list[str], rows: list[list[str]]) -> str:
    from rich.cells import cell_len, set_cell_size  # Chinese characters are two cells wide

    widths = [max(cell_len(cell) for cell in column) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in [header, *rows])
