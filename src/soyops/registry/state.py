"""Which versions of a model are approved and served, worked out from its aliases and tags. Nothing here writes."""

import json
from dataclasses import dataclass, replace
from typing import Any

from soyops.registry.layout import CANDIDATE, CHAMPION, HISTORY_TAG, PARENT_TAG, WAS_CHAMPION_TAG, for_field
from soyops.registry.version import Version


@dataclass(frozen=True)
class ApprovalState:
    """Of a model's base, or of one of its fields."""

    aliases: dict[str, int]  # `champion` and `candidate` as MLflow has them, whether or not they count
    history: list[int]  # approved versions, the latest last, without those that were rejected or deleted since
    base_champion: int | None = None  # only for a field
    refusal: str | None = None  # why the version with the alias `champion` is not the one that is served

    @property
    def last_champion(self) -> int | None:
        return self.history[-1] if self.history else None

    @property
    def champion(self) -> int | None:
        """The version to serve."""
        return self.last_champion if CHAMPION in self.aliases else None

    @property
    def earlier(self) -> list[int]:
        """The history that a rollback leaves."""
        earlier = self.history[:-1]
        while earlier[-1:] == [self.last_champion]:  # all that lay between has been rejected or deleted
            earlier.pop()
        return earlier

    @property
    def baseline(self) -> int | None:
        """The version that a candidate would replace."""
        return self.champion or self.base_champion or self.last_champion

    def objection(self, version: Version) -> str | None:
        """Why it may not become the champion here, with what to do."""
        verdict, override = version.verdict, f'`soyops models approve {version} --override "REASON"`'
        if version.is_rejected:
            return f"{version} was rejected ({version.rejection}). To lift the rejection, use {override}."
        if WAS_CHAMPION_TAG in version.tags or version.override:
            return None
        if verdict and not verdict.passed:
            rules = version.blocking_rules
            return f"{version} did not pass the gate ({rules}). See `soyops models show {version}`, or use {override}."
        if verdict and (verdict.champion, verdict.base_champion) == (self.baseline, self.base_champion):
            return None
        unmet = self.base_champion if verdict and verdict.champion == self.baseline else self.baseline
        against = f"the present champion, version {unmet}" if unmet else "the registry as it now stands"
        return f"{version} has no verdict against {against}. Run `soyops models gate {version}`, or use {override}."


@dataclass(frozen=True)
class RegisteredModel:
    """As it was read at one moment."""

    name: str
    aliases: dict[str, int]
    tags: dict[str, str]
    versions: dict[int, Version]

    @property
    def field_keys(self) -> list[str]:
        """Of the fields that have an alias."""
        parts = (alias.partition("-") for alias in self.aliases)
        return sorted({key for role, _, key in parts if key and role in (CHAMPION, CANDIDATE)})

    def recorded_history(self, field: str | None) -> list[int]:
        return json.loads(self.tags.get(for_field(HISTORY_TAG, field), "[]"))

    def state(self, field: str | None = None) -> ApprovalState:
        """An alias that was moved in MLflow counts only if that version could have been approved here."""
        named = {role: self.aliases.get(for_field(role, field), 0) for role in (CHAMPION, CANDIDATE)}
        aliases = {role: number for role, number in named.items() if number in self.versions}
        history = [
            one for one in self.recorded_history(field) if one in self.versions and not self.versions[one].is_rejected
        ]
        state = ApprovalState(aliases, history, self.state().last_champion if field else None)
        if aliases.get(CHAMPION, state.last_champion) == state.last_champion:
            return state
        version = self.versions[aliases[CHAMPION]]
        if (alias := for_field(CHAMPION, version.field)) != for_field(CHAMPION, field):
            return replace(state, refusal=f"{version} can only have the alias {alias}.")
        if objection := state.objection(version):
            return replace(state, refusal=objection)
        return replace(state, history=[*history, version.number])

    def champion(self, field: str | None = None) -> Version | None:
        return self.versions.get(self.state(field).champion or 0)

    def candidate(self, field: str | None = None) -> Version | None:
        state = self.state(field)
        version = self.versions.get(state.aliases.get(CANDIDATE, 0))
        return version if version and not version.is_rejected and version.number != state.champion else None

    def field_champions(self) -> list[Version]:
        return [champion for key in self.field_keys if (champion := self.champion(key))]

    def is_approved(self, version: Version) -> bool:
        """Now or earlier, and not rejected since."""
        was_champion = WAS_CHAMPION_TAG in version.tags or version.number == self.state(version.field).champion
        return was_champion and not version.is_rejected

    def descends_from(self, version: Version, base: Version) -> bool:
        """Through the field's own versions alone."""
        by_name = {str(one): one for one in self.versions.values()}
        ancestor: Version | None = version
        while ancestor and ancestor.field:
            ancestor = by_name.get(ancestor.tags.get(PARENT_TAG, ""))
        return ancestor is not None and ancestor.number == base.number

    def summary(self, number: int) -> dict[str, Any]:
        version = self.versions[number]
        state, summary = self.state(version.field), version.summary()
        is_served, is_refused = state.champion == number, state.refusal and state.aliases[CHAMPION] == number
        status = {
            CHAMPION: is_served,
            "former champion": summary["was_champion"] and not is_served,
            CANDIDATE: self.candidate(version.field) is version,
            "refused as champion": is_refused,
            "overridden": version.override,
            "rejected": version.is_rejected,
        }
        return summary | {
            "was_champion": summary["was_champion"] or is_served,
            "refused": state.refusal if is_refused else None if is_served else summary["refused"],
            "status": [word for word, holds in status.items() if holds],
        }
