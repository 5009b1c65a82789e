"""Deleting versions that nothing needs."""

from collections.abc import Sequence

from soyops.registry.approval import changing
from soyops.registry.client import Registry, rejection_mark
from soyops.registry.layout import CANDIDATE, CHAMPION, WAS_CHAMPION_TAG, report_path
from soyops.registry.state import RegisteredModel
from soyops.registry.version import Version


def why_needed(registry: Registry, versions: Sequence[Version]) -> list[str]:
    """A sentence for each thing that stands in the way of deleting them all. Hold the lock."""
    models, going = [registry.model(name) for name in registry.names()], set(map(str, versions))
    by_name = {model.name: model for model in models}
    reasons = [reason for one in versions if (model := by_name.get(one.name)) and (reason := _role(model, one))]
    kept = [one for model in models for one in model.versions.values() if str(one) not in going]
    # A bundle that is also registered under another name stays.
    lost = {one.bundle_hash: one for one in versions if one.bundle_hash not in {other.bundle_hash for other in kept}}
    for version in kept:
        lineage = registry.manifest(version).lineage
        for bundle_hash, verb in ((lineage.parent, "started from"), (lineage.teacher, "was taught by")):
            if bundle_hash and bundle_hash in lost:
                reasons.append(f"{version} {verb} {lost[bundle_hash]}, and could not be rebuilt without it.")
    return reasons


def _role(model: RegisteredModel, version: Version) -> str | None:
    state = model.state(version.field)
    if version.number == state.champion:
        return f"{version} is the champion{f' of the field {version.field}' if version.field else ''}."
    if WAS_CHAMPION_TAG in model.versions[version.number].tags or version.number in state.history:
        return f"{version} was a champion, so it is kept for rollbacks and to trace its answers."
    for alias, number in model.aliases.items():
        if number == version.number and alias.partition("-")[0] not in (CHAMPION, CANDIDATE):
            return f"{version} has the alias {alias}, which you can remove in MLflow."
    return None


def delete_version(registry: Registry, version: Version) -> None:
    """The record goes first, so that no version is ever without its files. The run keeps its curves and settings."""
    connection = registry.connection
    with changing(registry, version.name):
        registry.client.delete_model_version(version.name, str(version.number))
        if not any(one.source == version.source for name in registry.names() for one in registry.versions(name)):
            connection.delete_files(version.run_id, version.artifact_folder)
        connection.store.delete(rejection_mark(version.identity))
    if connection.root:
        report_path(connection.root, version.name, version.number).unlink(missing_ok=True)
