"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence


def markdown_text(words: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~&$#\r\n]|\b_|_\b", lambda match: f"&#{ord(match[0])};", words)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(markdown_text, row) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
