"""Deleting model versions."""

from collections.abc import Sequence
from contextlib import suppress

from soyops.core.errors import InputError
from soyops.registry.deletion import delete_version, why_needed
from soyops.registry.version import Version
from soyops.workspace.context import Context, is_bundle_path


def delete_versions(context: Context, versions: Sequence[Version], confirmed: bool) -> dict[str, int]:
    """All of them or none. Returns each one's size in bytes; unless it is `confirmed`, that is all it does."""
    registry = context.registry
    with context.no_pipeline_running(), registry.connection.lock:
        if reasons := [*why_needed(registry, versions), *_named_in_settings(context, versions)]:
            raise InputError("\n".join([*reasons, "Nothing was deleted. Leave out the versions that are needed."]))
        sizes = {str(one): registry.connection.size_of(one.run_id, one.artifact_folder) for one in versions}
        for version in versions if confirmed else ():
            delete_version(registry, version)
    return sizes


def _named_in_settings(context: Context, versions: Sequence[Version]) -> list[str]:
    reasons = []
    for key in ("init_from", "teacher"):
        if (model := getattr(context.settings.training, key)) and not is_bundle_path(model):
            with suppress(InputError):
                if (named := str(context.registry.resolve(model))) in map(str, versions):
                    reasons.append(f"{named} is training.{key} in soyops.yaml.")
    return reasons
