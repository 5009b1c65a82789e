"""Text for people: counts, lists and tables, in which users' own text stays text."""

import re
from collections.abc import Iterable, Sequence


def markdown_text(words: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~&$#\r\n]|\b_|_\b", lambda match: f"&#{ord(match[0])};", words)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(markdown_text, row) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def some(names: Iterable[str], limit: int = 3) -> str:
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "s")) else "s")


# What a terminal would obey: control characters other than tab and newline, and those that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With control characters spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def table(header: list[str], rows: list[list[str]]) -> str:
    from rich.cells import cell_len, set_cell_size  # Chinese characters are two cells wide

    header, *rows = (
        [harmless(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in [header, *rows]
    )
    widths = [max(cell_len(cell) for cell in column) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in [header, *rows])
