"""What every result can do."""

import html
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, RootModel

from soyops.core.text import table

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Result(BaseModel):
    """Shows itself in a terminal and in a notebook, and converts to a dict or a DataFrame."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @property
    def exit_code(self) -> int:
        """That of the command."""
        return 0

    def to_dict(self) -> Any:
        """What the command prints with `--json`."""
        return self.model_dump(mode="json")

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.json_normalize(self._rows())

    def _rows(self) -> list[Row]:
        return [self.to_dict()]

    def _parts(self) -> Sequence[str | Table]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n\n".join(table(*part) if isinstance(part, Table) else part for part in self._parts() if part)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(_as_html(part) for part in self._parts() if part)


def _as_html(part: str | Table) -> str:
    if not isinstance(part, Table):
        return f"<p>{'<br>'.join(map(html.escape, part.splitlines()))}</p>"
    lines = [("th", part.header), *(("td", row) for row in part.rows)]
    rows = ("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) for tag, cells in lines)
    return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"


class Listing[Item](Result, RootModel[list[Item]]):
    """A result that is a list."""

    def __iter__(self) -> Iterator[Item]:  # type: ignore[override]
        return iter(self.root)

    def __getitem__(self, index: int) -> Item:
        return self.root[index]

    def __len__(self) -> int:
        return len(self.root)

    def _rows(self) -> list[Row]:
        return self.to_dict()


class Done(Result):
    """A result that is said in a sentence or two."""

    message: str = Field(exclude=True)

    def _parts(self) -> Sequence[str | Table]:
        return [self.message]
