"""Reading the registry, which never changes it, and the single writes that changes are made of."""

import tempfile
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from soyops.core.errors import InputError, SoyOpsError
from soyops.core.files import write_atomically
from soyops.core.names import parse_reference
from soyops.core.text import some
from soyops.inference.bundle import MANIFEST_FILE, Bundle, Manifest
from soyops.inference.identity import Identity
from soyops.registry.connection import Connection, is_absent
from soyops.registry.layout import BUNDLE_IN_MODEL, HISTORY_TAG
from soyops.registry.state import ApprovalState, RegisteredModel
from soyops.registry.version import Version


class Registry:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.client = connection.client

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
        model = self.model(name)
        if champion := model.champion(field) or model.champion():
            return champion
        if not (versions := list(model.versions.values())):
            others = f", only {some(names)}" if (names := [one for one in self.names() if one != name]) else ""
            raise InputError(f"There is no model called {name}{others}. `soyops models list` shows them all.")
        raise InputError(
            f"{name} has no champion. Approve one, as in `soyops models approve {versions[-1]}`, or name a version."
        )

    def model(self, name: str) -> RegisteredModel:
        """An empty one if there is none of that name."""
        try:
            found = self.client.get_registered_model(name)
        except MlflowException as error:
            if not is_absent(error):
                raise
            return RegisteredModel(name, {}, {}, {})
        aliases = {alias: int(number) for alias, number in found.aliases.items()}
        return RegisteredModel(name, aliases, found.tags, {one.number: one for one in self.versions(name)})

    def summary(self, version: Version) -> dict[str, Any]:
        """As it is now."""
        return self.model(version.name).summary(version.number)

    def state(self, name: str, field: str | None = None) -> ApprovalState:
        return self.model(name).state(field)

    def champion(self, name: str, field: str | None = None) -> Version | None:
        """The version to serve."""
        return self.model(name).champion(field)

    def remove_alias(self, name: str, alias: str) -> None:
        self.client.delete_registered_model_alias(name, alias)

    def set_tag(self, version: Version, key: str, value: str) -> None:
        self.client.set_model_version_tag(version.name, str(version.number), key, value)

    def delete_tag(self, version: Version, key: str) -> None:
        if key in version.tags:
            self.client.delete_model_version_tag(version.name, str(version.number), key)

    def mark_rejection(self, version: Version) -> None:
        """Outside MLflow, for a service that starts from its cached models while MLflow is away."""
        if version.is_rejected:
            self.connection.store.write(rejection_mark(version.identity), b"")
        else:
            self.connection.store.delete(rejection_mark(version.identity))

    def upload(self, version: Version, file: str, text: str) -> None:
        """Beside the version's MLflow model. A run that has been deleted takes no more files."""
        if self.client.get_run(version.run_id).info.lifecycle_stage == "active":
            with tempfile.TemporaryDirectory() as scratch:
                write_atomically(Path(scratch, file), text)
                self.connection.upload(version.run_id, Path(scratch), version.artifact_folder)

    def download(self, version: Version, path: str, into: Path | None = None) -> Path:
        """A file or folder beside the version's MLflow model."""
        try:
            return self.connection.download(f"{version.source.rpartition('/')[0]}/{path}", into)
        except (MlflowException, OSError) as error:
            raise SoyOpsError(f"The files of {version} cannot be read ({error}). Restore them from a backup.") from None

    def manifest(self, version: Version) -> Manifest:
        """Without fetching or checking the rest of its bundle."""
        path = self.download(version, f"model/{BUNDLE_IN_MODEL}/{MANIFEST_FILE}")
        return Manifest.model_validate_json(path.read_bytes())

    def bundle(self, version: Version, into: Path | None = None) -> Bundle:
        bundle = Bundle.open(self.download(version, f"model/{BUNDLE_IN_MODEL}", into))
        if bundle.sha256 != version.bundle_hash:
            raise SoyOpsError(f"{bundle.folder} is not the bundle that was registered as {version}. Restore it.")
        return bundle


def rejection_mark(identity: Identity) -> str:
    """Its key in the registry's store."""
    return f"rejected/{identity.model}-{identity.version}-{identity.bundle_hash[:12]}"
