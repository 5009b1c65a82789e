"""What is wrong with a source, gathered so that one run lists all of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_SHOWN_OF_A_KIND = 20


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str  # relative to the source
    message: str  # the cause and the remedy
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Unusable(Exception):
    """Raised by a reader about one row or file. Whoever catches it knows the file, and records a Problem."""

    def __init__(self, kind: str, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.line = kind, line

    def at(self, file: str, line: int | None = None) -> Problem:
        return Problem(self.kind, file, str(self), self.line or line)


def list_problems(problems: Sequence[Problem]) -> str:
    """A line each. A kind that repeats many times is cut short, so that it cannot bury the others."""
    seen: Counter[str] = Counter()
    lines = []
    for problem in problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= _SHOWN_OF_A_KIND:
            lines.append(f"  {problem}")
    lines += [
        f"  and {count - _SHOWN_OF_A_KIND:,} more of the kind '{kind}' (`soyops data check` lists them all)"
        for kind, count in seen.items()
        if count > _SHOWN_OF_A_KIND
    ]
    return "\n".join(lines)


def some(names: Iterable[str], limit: int = 3) -> str:
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "s")) else "s")
