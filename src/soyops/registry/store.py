"""Reading the registry, and keeping its `champion` alias honest."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mlflow.exceptions import MlflowException

from soyops.errors import InputError, SoyOpsError
from soyops.inference.bundle import Bundle
from soyops.registry.connection import Connection, is_absent
from soyops.registry.layout import (
    BUNDLE_IN_MODEL,
    CANDIDATE,
    CHAMPION,
    HISTORY_TAG,
    OVERRIDE_TAG,
    REFUSED_TAG,
    REJECTED_TAG,
    WAS_CHAMPION_TAG,
    for_field,
)
from soyops.registry.names import parse_reference
from soyops.registry.version import Version


@dataclass(frozen=True)
class Standing:
    """Of a model's base, or of one of its fields."""

    aliases: dict[str, int]
    history: list[int]  # approved champions, the latest last; a rollback removes it
    base_champion: int | None = None  # only for a field

    @property
    def last_champion(self) -> int | None:
        return self.history[-1] if self.history else None

    @property
    def rival(self) -> int | None:
        """The version that a candidate would replace."""
        if self.base_champion and CHAMPION not in self.aliases:
            return self.base_champion
        return self.last_champion or self.base_champion

    def status(self, version: Version) -> list[str]:
        named = self.aliases.get(CHAMPION)
        serving = named is not None and version.number == self.last_champion
        states = {
            CHAMPION: serving,
            "former champion": WAS_CHAMPION_TAG in version.tags and not serving,
            CANDIDATE: self.aliases.get(CANDIDATE) == version.number,
            "refused as champion": named == version.number and not serving,
            "overridden": OVERRIDE_TAG in version.tags,
            "rejected": REJECTED_TAG in version.tags,
        }
        return [state for state, holds in states.items() if holds]


class Registry:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.client = connection.client

    @classmethod
    def open(cls, root: Path | None = None) -> Self:
        return cls(Connection.open(root))

    def names(self) -> list[str]:
        found = self.client.search_registered_models(max_results=1000)
        return [model.name for model in found if HISTORY_TAG in model.tags]

    def versions(self, name: str) -> list[Version]:
        found = self.client.search_model_versions(f"name = '{parse_reference(name)[0]}'")
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def version(self, name: str, number: int) -> Version:
        try:
            return Version.of(self.client.get_model_version(name, str(number)))
        except MlflowException as error:
            if not is_absent(error):
                raise
            raise InputError(f"There is no version {name}:{number}. `soyops models list` shows them all.") from None

    def resolve(self, reference: str, field: str | None = None) -> Version:
        """A bare name means the champion: the field's own, where it has one."""
        name, number = parse_reference(reference)
        if number is not None:
            return self.version(name, number)
        if champion := (self.champion(name, field) if field else None) or self.champion(name):
            return champion
        if not (versions := self.versions(name)):
            raise InputError(f"There is no model called {name}. `soyops models list` shows them all.")
        raise InputError(
            f"{name} has no champion. Approve one, as in `soyops models approve {versions[-1]}`, or name a version."
        )

    def champion(self, name: str, field: str | None = None) -> Version | None:
        """The version to serve."""
        standing = self.standing(name, field)
        return self.version(name, standing.history[-1]) if standing.history and CHAMPION in standing.aliases else None

    def field_champions(self, name: str) -> list[Version]:
        aliases = self._model(name)[0]
        keys = [alias.removeprefix(f"{CHAMPION}-") for alias in aliases if alias.startswith(f"{CHAMPION}-")]
        return [champion for key in sorted(keys) if key and (champion := self.champion(name, key))]

    def standing(self, name: str, field: str | None = None) -> Standing:
        """An alias that was moved in MLflow's UI counts only if that version could have been approved here."""
        base = self.standing(name).last_champion if field else None
        standing = self._recorded_standing(name, field)
        if standing.aliases.get(CHAMPION, standing.last_champion) != standing.last_champion:
            with self.connection.lock:
                self._judge_alias(name, field, replace(self._recorded_standing(name, field), base_champion=base))
                standing = self._recorded_standing(name, field)
        return replace(standing, base_champion=base)

    def _judge_alias(self, name: str, field: str | None, standing: Standing) -> None:
        if (named := standing.aliases.get(CHAMPION)) is None or named == standing.last_champion:
            return
        version = self.version(name, named)
        alias = for_field(CHAMPION, version.field)
        misplaced = alias != for_field(CHAMPION, field)
        objection = f"{version} can only have the alias {alias}." if misplaced else version.objection(standing)
        if not objection:
            self.crown(version, standing.history)
        elif version.tags.get(REFUSED_TAG) != objection:
            self.set_tag(version, REFUSED_TAG, objection)

    def crown(self, version: Version, earlier: list[int]) -> None:
        """Hold the lock. After a kill at any point, `standing` finishes the change or never sees it."""
        name, field = version.name, version.field
        self.client.set_registered_model_alias(name, for_field(CHAMPION, field), str(version.number))
        self.set_tag(version, WAS_CHAMPION_TAG, "yes")
        self.client.set_registered_model_tag(
            name, for_field(HISTORY_TAG, field), json.dumps([*earlier, version.number])
        )
        self.withdraw_candidate(version)
        for tag in {REFUSED_TAG, REJECTED_TAG} & version.tags.keys():
            self.client.delete_model_version_tag(name, str(version.number), tag)

    def hand_back(self, name: str, field: str) -> None:
        """Hold the lock. The base champion then serves the field."""
        if CHAMPION in self._recorded_standing(name, field).aliases:
            self.client.delete_registered_model_alias(name, for_field(CHAMPION, field))
        self.client.set_registered_model_tag(name, for_field(HISTORY_TAG, field), "[]")

    def withdraw_candidate(self, version: Version) -> None:
        if self._recorded_standing(version.name, version.field).aliases.get(CANDIDATE) == version.number:
            self.client.delete_registered_model_alias(version.name, for_field(CANDIDATE, version.field))

    def set_tag(self, version: Version, key: str, value: str) -> None:
        self.client.set_model_version_tag(version.name, str(version.number), key, value)

    def download(self, version: Version, path: str, into: Path | None = None) -> Path:
        """A file or folder beside the version's MLflow model."""
        try:
            return self.connection.download(f"{version.source.rpartition('/')[0]}/{path}", into)
        except (MlflowException, OSError) as error:
            raise SoyOpsError(f"The files of {version} cannot be read ({error}). Restore them from a backup.") from None

    def bundle(self, version: Version, into: Path | None = None) -> Bundle:
        bundle = Bundle.open(self.download(version, f"model/{BUNDLE_IN_MODEL}", into))
        if bundle.sha256 != version.bundle_hash:
            raise SoyOpsError(f"{bundle.folder} is not the bundle that was registered as {version}. Restore it.")
        return bundle

    def _model(self, name: str) -> tuple[dict[str, int], dict[str, str]]:
        """Its aliases and tags."""
        try:
            model = self.client.get_registered_model(name)
        except MlflowException as error:
            if not is_absent(error):
                raise
            return {}, {}
        return {alias: int(number) for alias, number in model.aliases.items()}, model.tags

    def _recorded_standing(self, name: str, field: str | None) -> Standing:
        every, tags = self._model(name)
        aliases = {role: every[alias] for role in (CHAMPION, CANDIDATE) if (alias := for_field(role, field)) in every}
        history = json.loads(tags.get(for_field(HISTORY_TAG, field), "[]"))
        if history and aliases.get(CHAMPION) != history[-1]:  # the last champion may have been deleted in MLflow
            existing = {version.number for version in self.versions(name)}
            history = [number for number in history if number in existing]
        return Standing(aliases, history)
