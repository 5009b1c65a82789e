"""The gate's settings, and its answer."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from soyops.config import Frozen
from soyops.evaluation.roles import Roles

Outcome = Literal["passed", "failed", "not shown", "waived"]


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

    def floor_of(self, name: str, classes: Iterable[str], roles: Roles) -> float:
        weed_floor = self.min_weed_ap50 if name in (roles.weeds(classes) or []) else None
        return self.class_ap50.get(name, weed_floor or self.min_class_ap50)


class Rule(Frozen):
    name: str
    value: float | None
    bound: Literal["at least", "at most"]
    limit: float | None
    outcome: Outcome
    note: str = ""  # what to do next, or why it was waived

    @property
    def blocks(self) -> bool:
        return self.outcome in ("failed", "not shown")

    @property
    def cells(self) -> list[str]:
        """Under RULE_COLUMNS."""
        needs = "" if self.limit is None else f"{self.bound} {figure(self.limit)}"
        return [self.name, figure(self.value), needs, self.outcome]


RULE_COLUMNS = ["Rule", "Measured", "Needs", "Outcome"]


class Verdict(Frozen):
    passed: bool
    bundle_hash: str
    data_hash: str  # of the data that it was judged on
    champion: int | None  # the version that it met
    field: str | None = None
    base_champion: int | None = None  # that a field's version met on the base test set
    rules: list[Rule]
    roles: Roles = Roles()  # the version's answers use these
    role_figures: dict[str, float] = {}

    @property
    def waived(self) -> dict[str, str]:
        """The reason for each waived class."""
        rules = (rule for rule in self.rules if rule.outcome == "waived")
        return {rule.name.removeprefix("AP50 of "): rule.note.removeprefix("Waived: ") for rule in rules}

    @property
    def notes(self) -> list[str]:
        """Rules with the same remedy share a line."""
        names: dict[str, list[str]] = {}
        for rule in self.rules:
            names.setdefault(rule.note, []).append(rule.name)
        return [f"{', '.join(rules)}: {note}" for note, rules in names.items() if note]


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
