"""Giving a model's versions, champions and review queues the name that soyops.yaml now has."""

from soyops.core.errors import InputError
from soyops.core.text import some
from soyops.registry import layout
from soyops.registry.approval import changing
from soyops.registry.client import Registry
from soyops.reviews.queue import Queue
from soyops.reviews.renaming import move_queue, require_movable
from soyops.workspace.context import Context


def rename_model(context: Context, old: str) -> int:
    """Returns how many versions it has. The registry's name changes last, so a second call finishes a broken one."""
    registry, new = context.registry, context.model_name
    with context.no_pipeline_running(), registry.connection.lock:
        names = registry.names()
        if old not in names:
            raise InputError(f"There is no model called {old}. `soyops models list` shows them all.")
        if old == new:
            raise InputError(f"soyops.yaml still has `name: {old}`. Write the new name there first.")
        if registry.versions(new):
            raise InputError(
                f"{new} already has versions of its own ({some(map(str, registry.versions(new)))}). Delete them with "
                "`soyops models delete NAME:VERSION`, or choose another name in soyops.yaml."
            )
        queues = [queue for queue in Queue.every(context.store) if queue.subject.model == old and queue.subject.field]
        for queue in queues:
            require_movable(queue, new)
        for queue in queues:
            move_queue(queue, new)
        if new in names:  # its versions were deleted
            registry.client.delete_registered_model(new)
        return _rename_in_registry(context, registry, old, new)


def _rename_in_registry(context: Context, registry: Registry, old: str, new: str) -> int:
    client, versions = registry.client, registry.versions(old)
    for version in versions:
        if parent := version.tags.get(layout.PARENT_TAG):
            registry.set_tag(version, layout.PARENT_TAG, f"{new}:{parent.rpartition(':')[2]}")
        if (report := layout.report_path(context.folder, old, version.number)).exists():
            report.replace(layout.report_path(context.folder, new, version.number))
    if (experiment := client.get_experiment_by_name(old)) and not client.get_experiment_by_name(new):
        client.rename_experiment(experiment.experiment_id, new)
    client.rename_registered_model(old, new)
    with changing(registry, new) as model:
        for version in model.versions.values():
            registry.mark_rejection(version)
    return len(versions)
