"""Results go to stdout, as text or as one JSON document. Progress goes to stderr."""

import io
import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from soyops.core.text import harmless

if TYPE_CHECKING:
    from soyops.api.results.base import Result

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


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


def emit(result: "Result", as_json: bool) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result, flush=True)


def finish(result: "Result", as_json: bool) -> None:
    emit(result, as_json)
    if result.exit_code:
        raise typer.Exit(result.exit_code)


def emit_pieces(document: Iterable[bytes]) -> None:
    """For a JSON document that may be too large to hold."""
    for piece in document:
        sys.stdout.write(piece.decode())
    print(flush=True)
