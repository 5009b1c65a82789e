"""A model version, as its tags in MLflow describe it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from soyops.gate.verdict import Verdict
from soyops.inference.identity import Identity
from soyops.registry import layout

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    created_ms: int
    tags: dict[str, str]
    description: str = ""

    @classmethod
    def of(cls, found: "ModelVersion") -> Self:
        place = found.source or "", found.run_id or ""
        return cls(
            found.name, int(found.version), *place, found.creation_timestamp, found.tags, found.description or ""
        )

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def bundle_hash(self) -> str | None:
        return self.tags.get(layout.BUNDLE_TAG)

    @property
    def field(self) -> str | None:
        return self.tags.get(layout.FIELD_TAG)

    @property
    def data_pin(self) -> str:
        """The text of data.dvc when it was trained."""
        return self.tags[layout.DATA_TAG]

    @property
    def artifact_folder(self) -> str:
        """Within its run: the MLflow model, the training record and the report."""
        return self.source.split("/")[-2]

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads(self.tags.get(layout.METRICS_TAG, "{}"))

    @property
    def verdict(self) -> Verdict | None:
        """None unless it is readable and about this very bundle."""
        try:
            verdict = Verdict.model_validate_json(self.tags.get(layout.VERDICT_TAG, ""))
        except ValidationError:
            return None
        if verdict.field and not any(rule.id for rule in verdict.rules):  # up to 0.3.0 it had no mAP50 of its own
            verdict = verdict.model_copy(update={"map50": self.metrics.get("map50")})
        return verdict if verdict.bundle_hash == self.bundle_hash else None

    @property
    def blocking_rules(self) -> str:
        """Their names, in its latest verdict."""
        verdict = self.verdict
        return "; ".join(rule.name for rule in verdict.rules if rule.blocks) if verdict else ""

    @property
    def identity(self) -> Identity:
        named = Identity(bundle_hash=self.bundle_hash or "", model=self.name, version=self.number, field=self.field)
        if not (verdict := self.verdict):
            return named
        outlined = verdict.outlines.served if verdict.outlines else None
        return named.model_copy(update={"roles": verdict.roles, "waived": verdict.waived, "outlined": outlined})

    @property
    def override(self) -> str:
        return self.tags.get(layout.OVERRIDE_TAG, "").strip()

    @property
    def is_rejected(self) -> bool:
        return layout.REJECTED_TAG in self.tags

    @property
    def is_decided(self) -> bool:
        return self.is_rejected or layout.WAS_CHAMPION_TAG in self.tags

    @property
    def rejection(self) -> str:
        return self.tags.get(layout.REJECTED_TAG, "").strip() or "no reason given"

    @property
    def shadow_records(self) -> list[str]:
        """What each worker of a service has saved of this version's answers in shadow."""
        return [value for key, value in self.tags.items() if key.startswith(f"{layout.SHADOW_TAG}.")]

    def summary(self) -> dict[str, Any]:
        verdict = self.verdict
        return {
            "model": self.name,
            "version": self.number,
            "field": self.field,
            "created": datetime.fromtimestamp(self.created_ms / 1000, UTC).isoformat(timespec="seconds"),
            "map50": verdict and verdict.map50,
            "map50_95": verdict and verdict.map50_95,
            "metrics": self.metrics | (verdict.role_figures if verdict else {}),
            "gate": verdict and verdict.model_dump(),
            "was_champion": layout.WAS_CHAMPION_TAG in self.tags,
            "override": self.tags.get(layout.OVERRIDE_TAG),
            "rejected": self.rejection if self.is_rejected else None,
            "rejection_lifted": self.tags.get(layout.LIFTED_TAG),
            "refused": self.tags.get(layout.REFUSED_TAG),
        }
