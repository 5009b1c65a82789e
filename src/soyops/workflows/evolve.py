"""Evolving the fields that are due. It loads little, because most calls find nothing to do."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from soyops.core.errors import Stopped, explain
from soyops.core.files import STATE_FOLDER
from soyops.reviews.queue import Queue
from soyops.workspace.context import Context

if TYPE_CHECKING:
    from soyops.workflows.gate import FieldScores

_WATCH_SECONDS, _RETRY_SECONDS = 10, 1800

Result = dict[str, Any]  # a version's summary, or that of `no_version`
RunPipeline = Callable[[Context, str], Result]  # runs the evolution pipeline for the field with that name
Notify = Callable[[str], None]


def field_queues(context: Context, field: str | None) -> list[Queue]:
    store, name = context.store, context.settings.name
    if field:
        return [Queue.of(store, name, field)]
    return [queue for queue in Queue.every(store) if queue.subject.model == name and queue.subject.field]


def evolve_fields(
    context: Context, queues: list[Queue], run: RunPipeline, notify: Notify, goes_on: bool
) -> list[Result]:
    """With `goes_on`, one field's failure does not hold up the others."""
    name, results = context.settings.name, []
    if any(queue.batches(queue.contents()) for queue in queues):  # the base may have been approved in MLflow's UI
        for scores in compare_base_with_fields(context, name, notify):
            notify(str(scores))
    for queue in queues:
        try:
            results.append(_evolve(context, queue, run))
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
    open_context: Callable[[], Context], field: str | None, run: RunPipeline, notify: Notify
) -> Iterator[Result]:
    """Endless. It reads the settings afresh, and tries a field when its reviews change and again now and then."""
    tried: dict[str, tuple[int, float]] = {}
    told = None
    while True:
        try:
            context, changed = open_context(), []
            for queue in field_queues(context, field):
                count, (before, at) = sum(queue.contents().revisions.values()), tried.get(queue.key, (-1, 0.0))
                if count != before or time.monotonic() - at > _RETRY_SECONDS:
                    tried[queue.key] = count, time.monotonic()
                    changed.append(queue)
            yield from evolve_fields(context, changed, run, notify, goes_on=True)
        except Stopped:
            raise
        except Exception as error:
            if told != (told := explain(error)[0]):
                notify(told)
        time.sleep(_WATCH_SECONDS)


def compare_base_with_fields(context: Context, name: str, notify: Notify) -> list[FieldScores]:
    """A failure is told, and stops nothing."""
    try:
        if not context.registry.model(name).field_champions():
            return []
        from soyops.workflows.gate import compare_with_fields

        return compare_with_fields(
            context.registry, name, context.settings.gate, context.root, context.services.data_remote
        )
    except Exception as error:
        notify(f"The base champion could not be compared with the fields' models. {explain(error)[0]}")
        return []


def no_version(name: str, field: str | None, reason: str) -> Result:
    return {"model": name, "version": None, "field": field, "metrics": None, "gate": None, "reason": reason}


def _evolve(context: Context, queue: Queue, run: RunPipeline) -> Result:
    name, field = context.settings.name, str(queue.subject.field)
    if why_not := queue.why_not_due(context.settings.evolution.min_reviews):
        return no_version(name, field, why_not)
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(context.folder / STATE_FOLDER / f"evolving-{queue.key}.lock").acquire(blocking=False)
    except Timeout:
        return no_version(name, field, f"{field} is being evolved by another command.")
    with lock:
        if (result := run(context, field))["version"] is None:
            return result
    from soyops.registry.pages import copy_report
    from soyops.versioning.history import note_field_version

    version = context.registry.version(name, result["version"])
    note_field_version(context.folder, version.data_pin, result["field"], context.services.data_remote)
    return result | {"report": str(copy_report(context.registry, version, context.folder))}
