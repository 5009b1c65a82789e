"""Reading a trial's columns from file names, by a pattern such as `{genotype}_rep{rep}`."""

import re
import string
import unicodedata
from pathlib import PurePath

from soyops.core.errors import InputError

_EXAMPLE = "as in --names '{genotype}_rep{rep}'"
_MAX_PARTS = 12


class NamePattern:
    """`{name}` is a column, `{name:d}` one of digits, and `*` anything. With slashes, it also reads folders."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        try:
            parts = list(string.Formatter().parse(unicodedata.normalize("NFC", pattern).replace("*", "{}")))
        except ValueError:
            raise InputError(f"The braces in {pattern} do not pair up. Write it {_EXAMPLE}.") from None
        self.columns = [name for _, name, _, _ in parts if name]
        if not self.columns or len(set(self.columns)) < len(self.columns) or len(parts) > _MAX_PARTS:
            raise InputError(f"{pattern} must name 1 to {_MAX_PARTS - 1} different columns in braces, {_EXAMPLE}.")
        expression, follows_text = "", False
        for literal, name, kind, conversion in parts:
            if conversion or kind not in (None, "", "d"):
                raise InputError(f"In {pattern}, a column is {{name}}, or {{name:d}} if it holds only digits.")
            if follows_text and not literal and not kind:
                raise InputError(f"In {pattern}, nothing says where a column ends. Put what parts them in between.")
            expression += re.escape(literal)
            if name is not None:
                characters = r"\d" if kind else "[^/]"
                expression += f"({characters}+?)" if name else f"{characters}*?"
            follows_text = name is not None and not kind
        self._shortest, self._longest = (re.compile(one, re.I) for one in (expression, expression.replace("+?)", "+)")))
        self._separators = set(re.findall(r"[\W_]", "".join(literal for literal, *_ in parts)))
        self._depth = pattern.count("/") + 1

    def read(self, file: PurePath) -> dict[str, str] | None:
        """None if the name does not fit, or could be cut in two ways, as `W_82_1` by `{genotype}_{rep}`."""
        path = PurePath(*file.parts[-self._depth :])
        for name in (path.with_suffix(""), path):
            text = unicodedata.normalize("NFC", name.as_posix())
            if (shortest := self._shortest.fullmatch(text)) and (longest := self._longest.fullmatch(text)):
                values = shortest.groups()
                is_clear = values == longest.groups() or self._separators.isdisjoint("".join(values))
                return dict(zip(self.columns, values, strict=True)) if is_clear else None
        return None
