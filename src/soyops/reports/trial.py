"""What a trial knows of each photo, video or plot: columns from its name, and from its row in the field book."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self

from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.reports.field_book import FieldBook, column_key
from soyops.reports.name_pattern import NamePattern
from soyops.reports.spreadsheet import cell_text

_FILE_COLUMNS = ("file", "filename", "photo", "image", "video")
_LISTED = 20
Cells = dict[str, str]


def without_padding(value: str) -> str:
    """Spreadsheets turn 007 into 7, and pandas turns 7 into 7.0."""
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", value)) else value


@dataclass(frozen=True)
class Trial:
    """Its units are files or plots, by name. It is made before any counting, so that a mistake costs no time."""

    columns: list[str] = field(default_factory=list)
    cells: dict[str, Cells] = field(default_factory=dict)  # of each unit
    by: list[str] = field(default_factory=list)  # the columns to sum up by
    unmatched_names: list[str] = field(default_factory=list)
    not_in_book: list[str] = field(default_factory=list)
    unused_rows: dict[int, Cells] = field(default_factory=dict)  # the book's rows that no unit has, with their keys

    @classmethod
    def of_files(cls, files: Sequence[Path], names: str | None, book: Path | None, by: Iterable[str]) -> Self:
        trial = cls()
        if names is not None:
            pattern = NamePattern(names)
            read = {str(file): pattern.read(PurePath(os.path.abspath(file))) for file in files}  # noqa: PTH100
            if not (cells := {file: values for file, values in read.items() if values}):
                raise InputError(
                    f"No name fits {names} in just one way. The names are {some(file.name for file in files)}. Change "
                    "the pattern: * stands for any text, and {rep:d} for digits only."
                )
            trial = cls(pattern.columns, cells, unmatched_names=[file for file in read if file not in cells])
        if book:
            remedy = "Rename a column, or let --names take one of its columns from the names, as in --names '{plot}'."
            read_book = FieldBook.read(book, [*trial.columns, *_FILE_COLUMNS], remedy)
            keys = trial._shared_with(read_book)
            trial = trial._joined(read_book, keys) if keys else trial._joined_by_file(read_book, files)
        return trial._summed_by(by)

    @classmethod
    def of_plots(cls, attributes: Mapping[str, Mapping[str, Any]], book: Path | None, by: Iterable[str]) -> Self:
        """From each plot's own attributes."""
        columns = list(dict.fromkeys(name for own in attributes.values() for name in own))
        cells = {plot: {name: cell_text(own.get(name)) for name in columns} for plot, own in attributes.items()}
        trial = cls(columns, cells)
        if book:
            read_book = FieldBook.read(book, columns, "Name its plots' column as the plots' file does.")
            trial = trial._joined(read_book, trial._shared_with(read_book))
        return trial._summed_by(by)

    def cells_of(self, unit: str) -> Cells:
        """Every column, which is empty where nothing is known."""
        return dict.fromkeys(self.columns, "") | self.cells.get(unit, {})

    @property
    def unmatched(self) -> dict[str, Any]:
        rows = [{"row": number, "columns": cells} for number, cells in self.unused_rows.items()]
        return {"names": self.unmatched_names, "not_in_book": self.not_in_book, "book_rows": rows}

    def notes(self, noun: str) -> list[str]:
        """What did not match, for a person."""
        rows = [f"row {number}: {_described(cells)}" for number, cells in self.unused_rows.items()]
        lines = []
        for items, counted_as, heading in (
            (self.unmatched_names, "name", "The pattern does not fit {}, or fits in two ways:"),
            (self.not_in_book, noun, "The field book has no row for {}:"),
            (rows, "row", f"There is no {noun} for {{}} of the field book:"),
        ):
            if items:
                lines += [heading.format(counted(len(items), counted_as)), *(f"  {item}" for item in items[:_LISTED])]
                lines += [f"  and {len(items) - _LISTED:,} more, which --json lists"] * (len(items) > _LISTED)
        return lines

    def _shared_with(self, book: FieldBook) -> dict[str, str]:
        """The book's name for each column that both have."""
        theirs = {column_key(name): name for name in book.columns}
        return {name: theirs[column_key(name)] for name in self.columns if column_key(name) in theirs}

    def _joined(self, book: FieldBook, keys: Mapping[str, str]) -> Self:
        asked = {unit: [[cells[name] for name in keys]] for unit, cells in self.cells.items()}
        return self._with_rows(book, keys, asked)

    def _joined_by_file(self, book: FieldBook, files: Sequence[Path]) -> Self:
        """A row names its file with or without its ending, and with as many of its folders as it likes."""
        column = next(name for wanted in _FILE_COLUMNS for name in book.columns if column_key(name) == wanted)
        asked = {}
        for file in files:
            parts = file.absolute().parts
            tails = (PurePath(*parts[start:]) for start in range(len(parts)))
            asked[str(file)] = [[name.as_posix()] for tail in tails for name in (tail, tail.with_suffix(""))]
        return self._with_rows(book, {"": column}, asked)

    def _with_rows(self, book: FieldBook, keys: Mapping[str, str], asked: Mapping[str, Sequence[list[str]]]) -> Self:
        """`asked` has the values that each unit's row may have in the book's key columns, the best first."""
        numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for number, row in book.rows.items():
            numbers[_comparable(row[name] for name in keys.values())].append(number)
        key_cells = {number: {name: row[name] for name in keys.values()} for number, row in book.rows.items()}
        added = [name for name in book.columns if name not in keys.values()]
        cells, missing, unused = dict(self.cells), [], dict(key_cells)
        for unit, choices in asked.items():
            if not (values := next((one for one in choices if _comparable(one) in numbers), None)):
                missing.append(unit)
                continue
            alike = numbers[_comparable(values)]
            first, *others = [number for number in alike if list(key_cells[number].values()) == values] or alike
            row = book.rows[first]
            if other := next((number for number in others if book.rows[number] != row), None):
                raise InputError(
                    f"{book.path}: rows {first} and {other} both have {_described(key_cells[first])}, so {unit} could "
                    "be either. Remove one, or match on another column too, under the name that the book gives it."
                )
            # The book's spelling wins, so that w82 and W82 are summed together.
            spelled = {own: row[theirs] for own, theirs in keys.items() if own}
            cells[unit] = self.cells.get(unit, {}) | spelled | {name: row[name] for name in added}
            for number in (first, *others):
                unused.pop(number, None)
        if len(missing) == len(asked):
            raise InputError(
                f"No row of {book.path} matches. Its first has {_described(next(iter(key_cells.values())))}, and "
                f"{missing[0]} would need {', '.join(asked[missing[0]][-1])}. Check that it is the right book."
            )
        return replace(self, columns=[*self.columns, *added], cells=cells, not_in_book=missing, unused_rows=unused)

    def _summed_by(self, wanted: Iterable[str]) -> Self:
        known, by = {column_key(name): name for name in self.columns}, []
        for name in (part for one in wanted for part in ([one] if one in self.columns else one.split(","))):
            if not (column := name if name in self.columns else known.get(column_key(name))):
                remedy = f"Choose from {', '.join(self.columns)}." if known else "Make it with --names or --book."
                raise InputError(f"There is no column called {name} to sum up by. {remedy}")
            by.append(column)
        return replace(self, by=list(dict.fromkeys(by)))


def _comparable(values: Iterable[str]) -> tuple[str, ...]:
    plain = (" ".join(unicodedata.normalize("NFKC", value).casefold().split()) for value in values)
    return tuple(without_padding(value.replace("\\", "/").removeprefix("./")) for value in plain)


def _described(cells: Cells) -> str:
    return ", ".join(f"{name} {value or '(empty)'}" for name, value in cells.items())
