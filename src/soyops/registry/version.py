"""A model version, as its tags in MLflow describe it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from soyops.evaluation.verdict import Verdict
from soyops.inference.identity import Identity
from soyops.registry import layout

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from soyops.registry.store import Standing


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    created_ms: int
    tags: dict[str, str]

    @classmethod
    def of(cls, found: "ModelVersion") -> Self:
        return cls(
            found.name, int(found.version), found.source or "", found.run_id or "", found.creation_timestamp, found.tags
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
        return verdict if verdict.bundle_hash == self.bundle_hash else None

    @property
    def identity(self) -> Identity:
        named = Identity(bundle_hash=self.bundle_hash or "", model=self.name, version=self.number, field=self.field)
        verdict = self.verdict
        return named.model_copy(update={"roles": verdict.roles, "waived": verdict.waived}) if verdict else named

    @property
    def is_exempt(self) -> bool:
        return layout.WAS_CHAMPION_TAG in self.tags or bool(self.tags.get(layout.OVERRIDE_TAG, "").strip())

    def summary(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "version": self.number,
            "field": self.field,
            "created": datetime.fromtimestamp(self.created_ms / 1000, UTC).isoformat(timespec="seconds"),
            "metrics": self.metrics | (self.verdict.role_figures if self.verdict else {}),
            "gate": self.verdict.model_dump() if self.verdict else None,
            "was_champion": layout.WAS_CHAMPION_TAG in self.tags,
            "override": self.tags.get(layout.OVERRIDE_TAG),
            "rejected": self.tags.get(layout.REJECTED_TAG),
            "refused": self.tags.get(layout.REFUSED_TAG),
        }

    def objection(self, standing: "Standing") -> str | None:
        """Why it may not take over there, with what to do."""
        if self.is_exempt:
            return None
        verdict, override = self.verdict, f'`soyops models approve {self} --override "REASON"`'
        if verdict and not verdict.passed:
            rules = "; ".join(rule.name for rule in verdict.rules if rule.blocks)
            return f"{self} did not pass the gate ({rules}). See `soyops models show {self}`, or use {override}."
        if verdict and (verdict.champion, verdict.base_champion) == (standing.rival, standing.base_champion):
            return None
        unmet = standing.base_champion if verdict and verdict.champion == standing.rival else standing.rival
        against = f"the present champion, version {unmet}" if unmet else "the registry as it now stands"
        return f"{self} has no verdict against {against}. Run `soyops models gate {self}`, or use {override}."
