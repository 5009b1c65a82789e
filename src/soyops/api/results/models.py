"""The results of training, gating, scoring and approving models."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from soyops.api.results.base import Done, Listing, Result, Row, Table
from soyops.core.errors import GateError
from soyops.core.text import counted
from soyops.evaluation.intervals import Interval
from soyops.evaluation.metrics import Metrics
from soyops.gate.verdict import OUTLINE_COLUMNS, RULE_COLUMNS, Verdict, figure, mask_scores, outline_rows, with_interval


class Scores(Metrics):
    """The figures over all classes. Where the roles make them known, `seed_error` and `weed_map50` are here too."""

    model_config = ConfigDict(extra="allow", defer_build=True)
    confusion: list[list[int]] = Field(default=[], exclude=True)


def _class_rows(metrics: Metrics | None) -> list[Row]:
    return [{"class": name, **one.model_dump()} for name, one in metrics.classes.items()] if metrics else []


def _class_table(metrics: Metrics | None) -> Table:
    keys = ("ap50", "ap50_95", "precision", "recall", "count_error")
    rows = [[row["class"], str(row["boxes"]), *(figure(row[key]) for key in keys)] for row in _class_rows(metrics)]
    return Table(["Class", "Boxes", "AP50", "AP50-95", "Precision", "Recall", "Count error"], rows)


def _outline_parts(metrics: Metrics | None) -> list[str | Table]:
    if not (metrics and (rows := outline_rows(metrics))):
        return []
    return [mask_scores(metrics.mask_map50, metrics.mask_map50_95, metrics.outlined_by), Table(OUTLINE_COLUMNS, rows)]


class ModelVersion(Result):
    """A registered version. Its DataFrame has a row per class."""

    model: str
    version: int
    field: str | None
    created: str
    map50: float | None  # this and the next are the gate's: over the classes that it judged
    map50_95: float | None
    metrics: Scores | None
    gate: Verdict | None
    status: list[str]
    was_champion: bool
    override: str | None
    rejected: str | None
    rejection_lifted: str | None
    refused: str | None

    @classmethod
    def of(cls, summary: Row, **more: Any) -> Self:
        return cls.model_validate(summary | {"metrics": summary["metrics"] or None} | more)

    @property
    def reference(self) -> str:
        """`NAME:VERSION`, as other methods take it."""
        return f"{self.model}:{self.version}"

    @property
    def passed(self) -> bool:
        return bool(self.gate and self.gate.passed)

    def _rows(self) -> list[Row]:
        return _class_rows(self.metrics)

    def _parts(self) -> Sequence[str | Table]:
        if not (self.gate and self.metrics):
            return [f"{self.reference} has no verdict. Run `soyops models gate {self.reference}`."]
        outcome, scores = "passed" if self.passed else "did not pass", self.gate.headline(self.metrics.model_dump())
        rules = Table(RULE_COLUMNS, [rule.cells for rule in self.gate.rules])
        advice = ["\n".join(self.gate.notes), *map(str, self.gate.causes)]
        return [f"{self.reference} {outcome} the gate: {scores}", rules, *advice]


class GatedVersion(ModelVersion):
    report: Path

    @property
    def exit_code(self) -> int:
        return 0 if self.passed else GateError.exit_code

    def _parts(self) -> Sequence[str | Table]:
        lines = [f"Report: {self.report}"]
        if self.rejected:
            lines.append(f"It was rejected ({self.rejected}), so it is never served.")
        elif self.passed and not self.was_champion:
            lines.append(f"To serve it: soyops models approve {self.reference}")
        return [*super()._parts(), "\n".join(lines)]


class Run(GatedVersion):
    """The version that a pipeline trained, gated and registered."""

    new: bool
    reused: list[str] = []  # the steps that did not have to run again

    def _parts(self) -> Sequence[str | Table]:
        return [*super()._parts(), "" if self.new else "This model was registered before, so there is no new version."]


class ImportedVersion(Run):
    """The version that was made of an ONNX file."""

    imported: str  # the file, and how it is read
    checked_photos: int
    checked_ap50: float  # on those photos, whatever the class
    notes: list[str]

    def _parts(self) -> Sequence[str | Table]:
        photos = counted(self.checked_photos, "validation photo")
        checked = f"Read so, it finds the objects in {photos} with AP50 {figure(self.checked_ap50)}."
        return ["\n".join([f"{self.imported}.", checked, *self.notes]), *super()._parts()]


def _training_of(lineage: Row) -> str:
    arch = lineage["settings"]["training"]["arch"]
    return f"{arch}, {lineage['steps']} steps, seed {lineage['seed']}, code {lineage['code_version']}"


class VersionDetails(ModelVersion):
    lineage: Row
    imported: str | None  # the file, and how it is read
    shadow: list[Row]
    parent: str | None
    reviews: int
    against_fields: list[Row]
    bundle: Path
    report: Path | None
    remarks: list[str | Table] = Field(exclude=True)

    def _parts(self) -> Sequence[str | Table]:
        lineage = self.lineage
        facts = {
            "Status": ", ".join(self.status),
            **{
                key.capitalize(): getattr(self, key)
                for key in ("field", "parent", "reviews", "override", "rejected", "refused")
            },
            "Rejection that was lifted": self.rejection_lifted,
            "Imported from": self.imported,
            "Training": "unknown" if self.imported else _training_of(lineage),
            "Thresholds chosen on data" if self.imported else "Data": lineage["data_hash"],
            "Bundle": self.bundle,
            "Report": self.report or f"none; `soyops models gate {self.reference}` writes one",
        }
        listed = "\n".join(f"{key}: {value}" for key, value in facts.items() if value)
        return [*super()._parts(), _class_table(self.metrics), *_outline_parts(self.metrics)[1:], *self.remarks, listed]


class Versions(Listing[ModelVersion]):
    def _rows(self) -> list[Row]:
        return [one.model_dump(exclude={"metrics", "gate"}) | {"passed": one.passed} for one in self]

    def _parts(self) -> Sequence[str | Table]:
        rows = [
            [
                one.reference,
                f"{datetime.fromisoformat(one.created).astimezone():%Y-%m-%d %H:%M}",
                figure(one.map50),
                "none" if not one.gate else "passed" if one.passed else "failed",
                ", ".join(one.status),
                one.field or "",
            ]
            for one in self
        ]
        header = ["Version", "Registered", "mAP50", "Gate", "Status", "Field" if any(one.field for one in self) else ""]
        return [Table(header, rows) if rows else "There are no versions yet. `soyops run` trains one."]


class Decision(Done):
    """A version that was approved, rejected or brought back."""

    model: str
    version: int
    field: str | None


class Approval(Decision):
    overridden: bool
    against_fields: list[Row]


class Export(Decision):
    folder: Path
    bento: str | None
    format: str | None  # this and the next are for a plain file
    gate: Verdict | None

    def _parts(self) -> Sequence[str | Table]:
        if not self.gate:
            return super()._parts()
        rules = Table(RULE_COLUMNS, [rule.cells for rule in self.gate.rules])
        return [f"As {self.format}, it passed the gate.", rules, "\n".join(self.gate.notes), *super()._parts()]


class Evaluation(Result):
    """A model's figures on a labelled folder. Its DataFrame has a row per class."""

    map50: float | None
    map50_95: float | None
    map50_interval: Interval | None  # this and the next: 95%, over the groups
    map50_95_interval: Interval | None
    metrics: Scores
    learned_photos: int  # those that the model has learned from, or that share a group with such photos
    warnings: list[dict[str, str]]

    def _rows(self) -> list[Row]:
        return _class_rows(self.metrics)

    def _parts(self) -> Sequence[str | Table]:
        headline = (
            f"mAP50 {with_interval(self.map50, self.map50_interval)}, "
            f"mAP50-95 {with_interval(self.map50_95, self.map50_95_interval)} "
            f"on {counted(self.metrics.photos, 'photo')}."
        )
        warnings = [f"Warning: {one['message']}" for one in self.warnings]
        return [
            headline,
            _class_table(self.metrics),
            *_outline_parts(self.metrics),
            *(warnings or ["The model has learned from none of them."]),
        ]


class Score(Result, Metrics):
    """Any detector's COCO results, scored. Its DataFrame has a row per class."""

    warnings: list[dict[str, str]]

    def _rows(self) -> list[Row]:
        return _class_rows(self)

    def _parts(self) -> Sequence[str | Table]:
        headline = f"mAP50 {self.map50:.4f}, mAP50-95 {self.map50_95:.4f} on {self.photos} photos."
        return [headline, _class_table(self), *_outline_parts(self)]


class NoNewVersion(Result):
    """A field that was not fine-tuned, and why."""

    model: str
    version: None = None
    field: str | None
    metrics: None = None
    gate: None = None
    reason: str
    link: str | None = None  # to a recurring run
    error: str | None = None
    error_code: int = Field(default=0, alias="exit_code")

    @property
    def exit_code(self) -> int:
        return self.error_code

    def to_dict(self) -> Row:
        unused = {key for key in ("link", "error", "error_code") if not getattr(self, key)}
        return self.model_dump(exclude=unused, by_alias=True)

    def _parts(self) -> Sequence[str | Table]:
        return [f"The recurring run: {self.link}" if self.link else self.reason]


class Evolution(Result):
    """What became of each field. `first` is the first new version or, if there is none, why not."""

    first: Run | NoNewVersion
    fields: list[Run | NoNewVersion] | None  # None when one field was named

    @property
    def exit_code(self) -> int:
        codes = [one.exit_code for one in self.fields or [self.first] if one.exit_code]
        return next((code for code in codes if code != GateError.exit_code), max(codes, default=0))

    def to_dict(self) -> Row:
        return self.first.to_dict() | (
            {} if self.fields is None else {"fields": [one.to_dict() for one in self.fields]}
        )

    def _rows(self) -> list[Row]:
        keys = ("model", "field", "version", "map50", "passed", "reason")
        return [{key: getattr(one, key, None) for key in keys} for one in self.fields or [self.first]]

    def _parts(self) -> Sequence[str | Table]:
        return [part for one in self.fields or [self.first] for part in one._parts()]


class Study(Result):
    """An ablation study. Its DataFrame has a row per variant, and `run` is its winner's version."""

    study: str
    test_photos: int
    test_groups: int
    rows: list[Row]
    leaks: bool
    winner: str | None
    tables: Path
    run: Run | None = Field(exclude=True)
    remarks: list[str | Table] = Field(exclude=True)

    @property
    def exit_code(self) -> int:
        return 1 if any(row["errors"] for row in self.rows) else self.run.exit_code if self.run else 0

    def to_dict(self) -> Row:
        return super().to_dict() | (self.run.to_dict() if self.run else {"version": None})

    def _rows(self) -> list[Row]:
        return self.rows

    def _parts(self) -> Sequence[str | Table]:
        return [*self.remarks, *(self.run._parts() if self.run else ())]


class Tuning(Result):
    """A search for settings. Its DataFrame has a row per trial, and `run` is its winner's version."""

    trials: list[Row]
    winner: int
    settings: Row  # the winner's, by their dotted keys
    study: Study = Field(exclude=True)  # the first trial and the winner, on the test split

    @property
    def run(self) -> Run | None:
        return self.study.run

    @property
    def exit_code(self) -> int:
        return self.study.exit_code

    def to_dict(self) -> Row:
        return self.study.to_dict() | super().to_dict()

    def _rows(self) -> list[Row]:
        return self.trials

    def _parts(self) -> Sequence[str | Table]:
        header = ["Trial", "Validation mAP50", *(key.partition(".")[2] for key in self.settings)]
        rows = [
            [
                str(one["number"]),
                "failed" if one["error"] else figure(one["validation_map50"]),
                *(f"{one['settings'][key]:g}" for key in self.settings),
            ]
            for one in self.trials
        ]
        lines = [f"Trial {one['number']} failed. {one['error']}" for one in self.trials if one["error"]]
        if len(self.trials) == 1:
            lines.append("There was time for only one trial. Give more --minutes, or fewer --steps.")
        elif self.winner == 1:
            lines.append("No trial beat the first, which has your present settings.")
        else:
            assignments = " ".join(f"--set {key}={value}" for key, value in self.settings.items())
            lines.append(f"Trial {self.winner} won. To use its settings, add this to `soyops run`: {assignments}")
        return [Table(header, rows), "\n".join(lines), *self.study._parts()]


class Architecture(BaseModel):
    name: str
    parameters: int
    gflops: float  # at 640 × 640


class Architectures(Listing[Architecture]):
    def _parts(self) -> Sequence[str | Table]:
        rows = [[one.name, f"{one.parameters:>10,}", f"{one.gflops:>6.2f}"] for one in self]
        return [Table(["Name", "Parameters", "GFLOPs"], rows)]
