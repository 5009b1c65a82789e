"""The results of adding, checking and versioning data."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict, Field

from soyops.api.results.base import Done, Result, Row, Table
from soyops.core.errors import InputError
from soyops.core.text import counted, some


class Converted(Result):
    images: int
    boxes: int
    classes: list[str]
    messages: list[str]

    def _parts(self) -> Sequence[str | Table]:
        return ["\n".join(self.messages)]


class DataChange(Converted):
    """The data set after photos were added or removed, or the split was applied."""

    changed: bool
    version: str
    added: int
    corrected: int
    removed: int


class DataOutlined(DataChange):
    """The data set after SAM proposed outlines."""

    outlined: int
    left: int  # boxes in which SAM saw nothing

    def _parts(self) -> Sequence[str | Table]:
        lines = [] if self.outlined or self.left else ["Every object has an outline already."]
        if self.outlined:
            lines.append(f"SAM outlined {counted(self.outlined, 'object')}. These outlines are model-labelled.")
            lines.append("To check or correct them, run `soyops label`.")
        if self.left:
            lines.append(f"Left {counted(self.left, 'box')} without an outline, since SAM saw nothing there.")
        return ["\n".join([*self.messages, *lines])]


class DataCheck(Result):
    """What a source holds, and what is wrong with it. Its DataFrame has a row per class."""

    model_config = ConfigDict(extra="allow")  # docs/data.md lists the other figures

    images: int
    boxes: int
    groups: int
    formats: list[str]
    class_counts: dict[str, int]
    outline_counts: dict[str, int]
    leaks: list[Row]
    problems: list[Row]
    warnings: list[str]
    report: Path
    source: Path = Field(exclude=True)
    is_usable: bool = Field(exclude=True)
    leak_lines: list[str] = Field(exclude=True)

    @property
    def exit_code(self) -> int:
        return 0 if self.is_usable else InputError.exit_code

    def _rows(self) -> list[Row]:
        return [{"class": name, "boxes": count} for name, count in self.class_counts.items()]

    def _parts(self) -> Sequence[str | Table]:
        leaks = f"Its split leaks in {counted(len(self.leaks), 'group')}. `soyops data add` splits by group."
        columns = {"boxes": self.class_counts} | (
            {"outlines": self.outline_counts} if any(self.outline_counts.values()) else {}
        )
        counts = [[name, *(f"{column[name]:,}" for column in columns.values())] for name in self.class_counts]
        return [
            f"{self.source}: {counted(self.images, 'usable photo')} in {counted(self.groups, 'group')}, "
            f"{counted(self.boxes, 'box')} ({', '.join(self.formats) or 'no labels read'}).",
            Table(["class", *columns], counts),
            "\n".join(self.warnings),
            "\n  ".join([leaks, *self.leak_lines[:20]]) if self.leaks else "",
            f"Report: {self.report}",
        ]


class Audit(Result):
    """Likely mistakes in the labels, the likeliest first."""

    suspects: list[Row]
    was_reviewed: bool = Field(default=False, exclude=True)

    def _rows(self) -> list[Row]:
        return self.suspects

    def _parts(self) -> Sequence[str | Table]:
        if self.was_reviewed and self.suspects:
            return [f"The page offered {counted(len(self.suspects), 'likely mistake')}."]
        rows = [
            [
                *(f"{one['score']:.2f}", one["kind"], one["label"] or "", one["suggested_label"]),
                " ".join(f"{value:.0f}" for value in one["xyxy"] or one["suggested_xyxy"]),
                one["photo"],
            ]
            for one in self.suspects
        ]
        header = ["score", "mistake", "labelled", "model sees", "box", "photo"]
        return [Table(header, rows) if rows else "The model agrees with every label."]


class Suggestions(Result):
    """Unlabelled photos, the most useful first."""

    model: str
    classes: list[str]  # those that the photos were ranked for
    ranked: int
    photos: list[Row]
    folder: Path = Field(exclude=True)

    def _rows(self) -> list[Row]:
        return self.photos

    def _parts(self) -> Sequence[str | Table]:
        rows = [
            [
                f"{one['score']:.2f}",
                some(f"{count:g} {name}" for name, count in one["likely"].items() if count),
                one["group"] + (" (held out)" if one["held_out"] else ""),
                str(one["path"].relative_to(self.folder)),
            ]
            for one in self.photos
        ]
        return [
            f"{self.model} ranked {counted(self.ranked, 'photo')} for {some(self.classes)}.",
            Table(["score", "model sees about", "group", "photo"], rows),
            f"To label them in this order: soyops label {shlex.join([str(self.folder), '--model', self.model])}",
        ]


class DataLog(Result):
    """The data versions, newest first."""

    versions: list[Row]

    def _rows(self) -> list[Row]:
        return self.versions

    def _parts(self) -> Sequence[str | Table]:
        rows = [
            [
                *(f"{one['number']}{' *' * one['current']}", one["hash"][:8], one["time"][:16].replace("T", " ")),
                *(f"{count:,}" for count in (one["photos"], one["boxes"], len(one["classes"]))),
                one["note"],
            ]
            for one in self.versions
        ]
        header = ["version", "hash", "time (UTC)", "photos", "boxes", "classes", "change"]
        return [Table(header, rows) if rows else "No versions are on record. `soyops data add` makes one."]


class DataDiff(Result):
    """How two data versions differ. Its DataFrame has a row per class."""

    photos_added: list[str]
    photos_removed: list[str]
    photos_relabelled: list[str]
    photos_moved: list[str]
    boxes_added: int
    boxes_removed: int
    classes_added: list[str]
    classes_removed: list[str]
    class_counts: dict[str, tuple[int, int]]

    def _rows(self) -> list[Row]:
        return [{"class": name, "before": was, "after": now} for name, (was, now) in self.class_counts.items()]

    def _parts(self) -> Sequence[str | Table]:
        lists = [
            ("photo", "added", self.photos_added),
            ("photo", "removed", self.photos_removed),
            ("photo", "relabelled", self.photos_relabelled),
            ("photo", "moved in the split", self.photos_moved),
            ("class", "added", self.classes_added),
            ("class", "removed", self.classes_removed),
        ]
        lines = [f"{counted(len(names), noun)} {verb}: {some(names)}" for noun, verb, names in lists if names]
        lines.append(f"{counted(self.boxes_added, 'box')} added, {self.boxes_removed:,} removed")
        rows = [[name, f"{was:,}", f"{now:,}", f"{now - was:+,}"] for name, (was, now) in self.class_counts.items()]
        return ["\n".join(lines), Table(["class", "before", "after", "change"], rows)]


class Checkout(Done):
    version: str
    folder: Path


class Pushed(Done):
    versions: int
    files: int
