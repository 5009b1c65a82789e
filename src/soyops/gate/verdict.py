"""The gate's settings, and its answer."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, model_validator

from soyops.core.roles import Roles
from soyops.core.schema import Frozen
from soyops.core.text import counted, some
from soyops.evaluation.breakdown import Breakdown
from soyops.evaluation.intervals import Interval
from soyops.evaluation.metrics import Metrics

Outcome = Literal["passed", "failed", "not shown", "waived", "off"]
Bound = Literal["at least", "at most"]
CauseId = Literal["wrong-labels", "unlike-training", "few-examples", "small-objects", "little-training"]

UNKNOWN_TRAINING = "Its training data is unknown: if it learned from these photos, the figures are too good."


class GateSettings(Frozen):
    min_map50: float = Field(default=0.5, gt=0, le=1)
    min_class_ap50: float = Field(default=0.3, gt=0, le=1)
    class_ap50: dict[str, float] = {}  # floors for single classes, in place of min_class_ap50
    max_count_error: float = Field(default=0.35, ge=0)
    max_seed_error: float | None = Field(default=None, ge=0)
    min_weed_ap50: float | None = Field(default=None, gt=0, le=1)
    min_test_boxes: int = Field(default=10, ge=1)
    champion_margin: float = Field(default=0.01, ge=0, lt=1)
    max_megabytes: float | None = Field(default=None, gt=0)
    max_latency_ms: float | None = Field(default=None, gt=0)
    waive: dict[str, str] = {}  # class name: the reason
    outlines: bool = True  # otherwise a model that learned them is judged, and served, without them
    min_mask_map50: float = Field(default=0.5, gt=0, le=1)
    max_cover_error: float = Field(default=0.35, ge=0)
    max_length_error: float = Field(default=0.25, ge=0)


class FieldGateSettings(Frozen):
    """The part of the `evolution:` section that the gate reads."""

    base_margin: float = Field(default=0.02, ge=0, lt=1)
    class_margin: float = Field(default=0.1, ge=0, lt=1)
    min_agreement: float = Field(default=0.65, ge=0, le=1)
    waive: dict[str, str] = {}  # beside gate.waive, for classes that only fields have


class Rule(Frozen):
    """How one rule came out."""

    id: str | None = None  # never changes between releases; verdicts stored by 0.3.0 and earlier have none
    label: str | None = None  # the class, where the rule holds for each class
    name: str
    value: float | None = None
    interval: Interval | None = None  # 95%, over the test groups
    bound: Bound = "at least"
    limit: float | None = None
    outcome: Outcome
    note: str = ""  # what to do next, or why it is waived or off
    causes: list[CauseId] = []  # `Verdict.causes` has their evidence and next steps

    @property
    def blocks(self) -> bool:
        return self.outcome in ("failed", "not shown")

    @property
    def cells(self) -> list[str]:
        """Under RULE_COLUMNS."""
        needs = "" if self.limit is None else f"{self.bound} {figure(self.limit)}"
        return [self.name, figure(self.value), span(self.interval), needs, self.outcome, self.id or ""]


RULE_COLUMNS = ["Rule", "Measured", "95% interval", "Needs", "Outcome", "Id"]


class Cause(Frozen):
    """A likely reason why rules failed."""

    id: CauseId
    title: str
    labels: list[str]  # the classes that it holds for
    evidence: list[str]
    next_step: str

    def __str__(self) -> str:
        return "\n  ".join([self.title.capitalize(), *self.evidence, f"Next: {self.next_step}"])


class OutlineVerdict(Frozen):
    """Of a model that learned outlines."""

    served: list[str]  # the classes whose outlines it gives
    withheld: str = ""  # why it gives none for the others
    mask_map50: float | None = None  # this and the next: over the judged classes, in the worst precision
    mask_map50_95: float | None = None
    outlined_by: list[str] = []  # the models that proposed any of the test outlines

    def __str__(self) -> str:
        scores = "" if self.mask_map50 is None else mask_scores(self.mask_map50, self.mask_map50_95, self.outlined_by)
        return f"{scores} {self.withheld}".strip()


class Verdict(Frozen):
    passed: bool
    bundle_hash: str
    data_hash: str  # of the data that it was judged on
    champion: int | None  # the version that it was compared with
    field: str | None = None
    base_champion: int | None = None  # that a field's version was compared with on the base test set
    map50: float | None = None  # this and the next: over the judged classes, in the precision with the worst mAP50
    map50_95: float | None = None
    map50_interval: Interval | None = None
    map50_95_interval: Interval | None = None
    outlines: OutlineVerdict | None = None
    rules: list[Rule]
    rules_off: list[Rule] = []  # those that have no limit set, or nothing to compare with
    waived: dict[str, str] = {}  # class name: the reason
    roles: Roles = Roles()  # the version's answers use these
    role_figures: dict[str, float] = {}
    training_data_known: bool = True  # not for an imported model
    breakdown: Breakdown | None = None
    weak_classes: list[str] = []  # those behind the failed rules, weakest first
    causes: list[Cause] = []

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Up to 0.3.0, the waivers and the gate's mAP50 were only in the rules."""
        if not isinstance(stored, dict) or "waived" in stored or not isinstance(stored.get("rules"), list):
            return stored
        rules = [Rule.model_validate(rule) for rule in stored["rules"]]
        waived = {
            rule.name.removeprefix("AP50 of "): rule.note.removeprefix("Waived: ")
            for rule in rules
            if rule.outcome == "waived"
        }
        return {"waived": waived, "map50": next((rule.value for rule in rules if rule.name == "mAP50"), None), **stored}

    @property
    def notes(self) -> list[str]:
        """Rules with the same remedy share a line."""
        names: dict[str, list[str]] = {}
        for rule in self.rules:
            names.setdefault(rule.note, []).append(rule.name)
        return [f"{', '.join(rules)}: {note}" for note, rules in names.items() if note]

    def headline(self, metrics: dict[str, Any]) -> str:
        """The gate's own figures. `metrics` has those of all classes, which follow where the gate left any out."""
        scores = f"mAP50 {with_interval(self.map50, self.map50_interval)}"
        scores += f", mAP50-95 {with_interval(self.map50_95, self.map50_95_interval)}" if self.map50_95 else ""
        groups = f" in {counted(self.breakdown.group_count, 'group')}" if self.breakdown else ""
        field = f" of the field {self.field}" if self.field else ""
        text = f"{scores} on {metrics['photos']} test photos{groups}{field}."
        if self.breakdown and self.breakdown.group_count <= 2:
            text += " That is too few groups to show how much the figures vary."
        text += "" if self.training_data_known else f" {UNKNOWN_TRAINING}"
        if figure(metrics["map50"]) != figure(self.map50):
            text += f" Waived: {', '.join(self.waived)}." if self.waived else ""
            text += f" Over all classes, in the precision that is served, it is {figure(metrics['map50'])}."
        return f"{text} {self.outlines or ''}".strip()


OUTLINE_COLUMNS = ["Class", "Outlines", "Mask AP50", "Mask AP50-95", "Cover error", "Length error"]


def outline_rows(metrics: Metrics) -> list[list[str]]:
    """Under OUTLINE_COLUMNS, with all classes last. There are none unless outlines were scored."""
    rows = [
        (name, one.outlines, one.mask_ap50, one.mask_ap50_95, one.cover_error, one.length_error)
        for name, one in metrics.classes.items()
        if one.outlines
    ]
    overall = metrics.mask_map50, metrics.mask_map50_95, metrics.cover_error, metrics.length_error
    rows += [("All classes", sum(row[1] for row in rows), *overall)] if rows else []
    origin = " (model-labelled)" if metrics.outlined_by else ""
    return [[name, f"{count}{origin}", *map(figure, values)] for name, count, *values in rows]


def mask_scores(map50: float | None, map50_95: float | None, outlined_by: Sequence[str]) -> str:
    scores = f"Mask mAP50 {figure(map50)}, mAP50-95 {figure(map50_95)}"
    if not outlined_by:
        return f"{scores}."
    return f"{scores} against model-labelled outlines. That shows agreement with {some(outlined_by)}, not with people."


def span(interval: Interval | None) -> str:
    return f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else ""


def with_interval(value: float | None, interval: Interval | None) -> str:
    return figure(value) + (f" ({span(interval)})" if interval else "")


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
