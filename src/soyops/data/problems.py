"""What is wrong with a source, gathered so that one run lists all of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from soyops.core.text import some

_CAUSES_PER_KIND, _EXAMPLES = 5, 5
_PARTICULARS = re.compile(r"(?<!\S)(?=\S*?(?:\d|\w\.\w))\S+")  # numbers and file names


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str  # relative to the source
    message: str  # the cause and the remedy
    line: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class Unusable(Exception):
    """Raised by a reader about one row or file. Whoever catches it knows the file, and records a Problem."""

    def __init__(self, kind: str, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.line = kind, line

    def at(self, file: str, line: int | None = None) -> Problem:
        return Problem(self.kind, file, str(self), self.line or line)


def list_problems(problems: Sequence[Problem]) -> str:
    """A line for each cause, with a count and examples where it repeats, so that it cannot bury the others."""
    repeats: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    causes: Counter[str] = Counter()
    for problem in problems:
        key = (problem.kind, _PARTICULARS.sub("", problem.message))
        if key not in repeats:
            causes[problem.kind] += 1
            key = key if causes[problem.kind] <= _CAUSES_PER_KIND else (problem.kind, "the rest")
        repeats[key].append(problem)
    lines = []
    for first, *others in repeats.values():
        places = some(dict.fromkeys(one.place for one in others if one.place != first.place), _EXAMPLES)
        more = f" ({len(others):,} more like it, in {places or 'the same place'})" if others else ""
        lines.append(f"  {first}{more}")
    return "\n".join(lines)
