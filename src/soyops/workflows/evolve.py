"""Evolving the fields that are due. It loads little, because most calls find nothing to do."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from soyops.errors import Stopped, explain
from soyops.evolution.queue import Queue
from soyops.settings import Settings
from soyops.workspace import Workspace, find_store

if TYPE_CHECKING:
    from soyops.registry.store import Registry
    from soyops.workflows.gate import FieldScores

_WATCH_SECONDS, _RETRY_SECONDS = 10, 1800

Result = dict[str, Any]  # a version's summary, or that of `no_version`
RunPipeline = Callable[[Workspace, str], Result]  # runs the evolution pipeline for the field with that name
Notify = Callable[[str], None]


def field_queues(workspace: Workspace, field: str | None) -> list[Queue]:
    store, name = find_store(workspace.root), workspace.settings.name
    if field:
        return [Queue.of(store, name, field)]
    return [queue for queue in Queue.every(store) if queue.subject.model == name and queue.subject.field]


def evolve_fields(
    workspace: Workspace, queues: list[Queue], run: RunPipeline, notify: Notify, goes_on: bool
) -> list[Result]:
    """With `goes_on`, one field's failure does not hold up the others."""
    name, results = workspace.settings.name, []
    if any(queue.batches(queue.contents()) for queue in queues):  # the base may have been approved in MLflow's UI
        from soyops.registry.store import Registry

        registry = Registry.open(workspace.root)
        for scores in compare_base_with_fields(registry, name, workspace.settings, workspace.root, notify):
            notify(str(scores))
    for queue in queues:
        try:
            results.append(_evolve(workspace, queue, run))
        except Stopped:
            raise
        except Exception as error:
            if not goes_on:
                raise
            message, exit_code = explain(error)
            notify(f"{queue.subject.field}: {message}")
            failed = no_version(name, queue.subject.field, f"{queue.subject.field} failed.")
            results.append(failed | {"error": message, "exit_code": exit_code})
    return results


def watch_fields(
    open_workspace: Callable[[], Workspace], field: str | None, run: RunPipeline, notify: Notify
) -> Iterator[Result]:
    """Endless. It reads the settings afresh, and tries a field when its reviews change and again now and then."""
    tried: dict[str, tuple[int, float]] = {}
    told = None
    while True:
        try:
            workspace, changed = open_workspace(), []
            for queue in field_queues(workspace, field):
                count, (before, at) = sum(queue.contents().revisions.values()), tried.get(queue.key, (-1, 0.0))
                if count != before or time.monotonic() - at > _RETRY_SECONDS:
                    tried[queue.key] = count, time.monotonic()
                    changed.append(queue)
            yield from evolve_fields(workspace, changed, run, notify, goes_on=True)
        except Stopped:
            raise
        except Exception as error:
            if told != (told := explain(error)[0]):
                notify(told)
        time.sleep(_WATCH_SECONDS)


def compare_base_with_fields(
    registry: "Registry", name: str, settings: Settings, root: Path | None, notify: Notify
) -> list["FieldScores"]:
    """A failure is told, and stops nothing."""
    try:
        if not registry.model(name).field_champions():
            return []
        from soyops.workflows.gate import compare_with_fields

        return compare_with_fields(
            registry, name, settings.gate, root, settings.services.under_environment().data_remote
        )
    except Exception as error:
        notify(f"The base champion could not be compared with the fields' models. {explain(error)[0]}")
        return []


def no_version(name: str, field: str | None, reason: str) -> Result:
    return {"model": name, "version": None, "field": field, "metrics": None, "gate": None, "reason": reason}


def _evolve(workspace: Workspace, queue: Queue, run: RunPipeline) -> Result:
    name, field = workspace.settings.name, str(queue.subject.field)
    if why_not := queue.why_not_due(workspace.settings.evolution.min_reviews):
        return no_version(name, field, why_not)
    try:
        lock = FileLock(workspace.state / f"evolving-{queue.key}.lock").acquire(blocking=False)
    except Timeout:
        return no_version(name, field, f"{field} is being evolved by another command.")
    with lock:
        if (result := run(workspace, field))["version"] is None:
            return result
    from soyops.data.history import note_field_version
    from soyops.registry.pages import copy_report
    from soyops.registry.store import Registry

    registry = Registry.open(workspace.root)
    version = registry.version(name, result["version"])
    note_field_version(workspace.root, version.data_pin, result["field"])
    return result | {"report": str(copy_report(registry, version, workspace.root))}
