"""The results of counting, of reviews, and of checks on the services."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, computed_field

from soyops.api.results.base import Done, Listing, Result, Row, Table
from soyops.core.errors import InputError
from soyops.core.text import counted


class Counts(Result):
    """A row per photo, video or sum, as in the CSV."""

    rows: list[Row]
    failures: dict[str, str]  # for each file that could not be read, the cause and the remedy
    unmatched: dict[str, list[Any]]  # `names` that fit no pattern, files `not_in_book`, and `book_rows` with no file
    shown: Table = Field(exclude=True)

    @property
    def exit_code(self) -> int:
        return InputError.exit_code if self.failures else 0

    def _rows(self) -> list[Row]:
        return [*self.rows, *({"file": file, "warnings": "", "error": error} for file, error in self.failures.items())]

    def _parts(self) -> Sequence[str | Table]:
        return [self.shown, "\n".join(self.failures.values())]


class ShardedCounts(Result):
    model: str
    version: int
    photos: int
    failed: int
    warnings: dict[str, int]  # how many photos have each kind
    out: str
    plots: int | None = Field(default=None, exclude_if=lambda plots: plots is None)  # for a mosaic

    @property
    def exit_code(self) -> int:
        return InputError.exit_code if self.failed else 0

    def _parts(self) -> Sequence[str | Table]:
        if self.plots is not None:
            return [f"Wrote {counted(self.plots, 'plot') if self.plots else '1 mosaic'} to {self.out}."]
        failed = f" {self.failed} could not be read, and are listed there." if self.failed else ""
        return [f"Wrote {counted(self.photos, 'photo')} to {self.out}.{failed}"]


class Sheet(Done):
    file: Path
    paper: str


class Queues(Listing[Row]):
    """Each field's review queue."""

    def _parts(self) -> Sequence[str | Table]:
        keys = ("model", "field", "waiting", "skipped", "reviewed")
        rows = [[*(str(one[key]) for key in keys), f"{one['new']} of {one['needed']}"] for one in self]
        empty = "No field has photos yet. Send some with ?field=NAME, or `soyops predict PHOTOS --field NAME`."
        return [Table([*map(str.capitalize, keys), "New reviews"], rows) if rows else empty]


class ReviewExport(Done):
    images: int
    folder: Path


class ReviewImport(Result):
    outcomes: dict[str, int]  # how many photos had each
    unsaved: list[str]  # the work that could not be saved, with the cause and the remedy

    @property
    def exit_code(self) -> int:
        return InputError.exit_code if self.unsaved else 0

    def to_dict(self) -> dict[str, int]:
        return self.outcomes

    def _parts(self) -> Sequence[str | Table]:
        return ["\n".join(f"{counted(count, 'photo')} {what}" for what, count in self.outcomes.items())]


class Reopened(Done):
    reopened: int


class CompiledPipelines(Done):
    files: list[Path]


class Removal(BaseModel):
    kind: str
    what: str
    bytes: int
    effect: str


class Cleanup(Result):
    """What was deleted or, if nothing was yet, what would be. Its DataFrame has a row per item."""

    deleted: bool
    items: list[Removal]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bytes(self) -> int:
        return sum(item.bytes for item in self.items)

    def _rows(self) -> list[Row]:
        return self.to_dict()["items"]

    def _parts(self) -> Sequence[str | Table]:
        if not self.items:
            return ["There is nothing to clean up. `soyops models delete NAME:VERSION` deletes a version."]
        rows, total = [[one.what, f"{one.bytes / 1e6:,.1f}", one.effect] for one in self.items], self.bytes / 1e6
        return [
            Table(["Deleted" if self.deleted else "Would go", "MB", "Effect"], rows),
            f"Freed {total:,.1f} MB."
            if self.deleted
            else f"Nothing was deleted. To free {total:,.1f} MB, run it again with --yes.",
        ]


class Renamed(Done):
    model: str
    versions: int


class Checkup(Result):
    ok: bool
    checks: list[Row]

    @property
    def exit_code(self) -> int:
        return int(not self.ok)

    def _rows(self) -> list[Row]:
        return self.checks

    def _parts(self) -> Sequence[str | Table]:
        rows = [[one["check"], "ok" if one["ok"] else "FAILED", one["detail"]] for one in self.checks]
        remedies = [f"{one['check']}: {one['remedy']}" for one in self.checks if one["remedy"]]
        return [Table(["Check", "Outcome", "Found"], rows), *remedies]
