"""`soyops evolve`."""

import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.fields import compare_base_with_fields
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.running import describe_run, open_runner, save_registered_report
from soyops.errors import GateError, InputError, Stopped, explain

if TYPE_CHECKING:
    from soyops.evolution.queue import Queue
    from soyops.workspace import Workspace

_WATCH_SECONDS, _RETRY_SECONDS = 10, 1800


def evolve(
    field: options.Field = None,
    name: options.Name = None,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and evolve whenever a field is due.")] = False,
    host: options.Host = None,
    cron: Annotated[
        str | None, typer.Option(metavar="SCHEDULE", help="With --host: a recurring run, as in '0 2 * * *'.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a field's model if it has enough new reviews, then gate it. Without --field, every field's.

    Exit 3 means that the gate said no.
    """
    from soyops.workspace import Workspace

    if cron and (watch or not host or not field):
        raise InputError("--cron needs --host and --field, and takes the place of --watch.")
    changes = options.settings_changes(assignments, {}, {"name": name, "evolution.steps": steps})

    def workspace() -> "Workspace":
        found = Workspace.find()
        return Workspace(found.root, found.settings.changed(changes, "The options"))

    if cron and host and field:
        return _schedule(workspace(), host, field, cron, as_json)
    if watch:
        workspace()
        _watch(workspace, field, host, as_json)
    results = _evolve_fields(workspace(), _queues(workspace(), field), host, goes_on=not field)
    made = [one for one in results if one["version"] is not None]
    reason = "No field has photos yet. Send some with ?field=NAME, or with `soyops predict PHOTOS --field NAME`."
    nothing = _nothing(workspace().settings.name, field, reason)
    texts = [describe_run(one) if one in made else one["reason"] for one in results or [nothing]]
    emit((made or results or [nothing])[0] | ({} if field else {"fields": results}), "\n\n".join(texts), as_json)
    if exit_codes := [one["exit_code"] for one in results if "error" in one]:
        raise typer.Exit(exit_codes[0])
    if not all(one["gate"]["passed"] for one in made):
        raise typer.Exit(GateError.exit_code)


def _watch(workspace: Callable[[], "Workspace"], field: str | None, host: str | None, as_json: bool) -> None:
    """It reads the settings afresh each time. A field is tried when its reviews change, and again now and then."""
    progress("Watching for reviews. Ctrl-C stops it.")
    tried: dict[str, tuple[int, float]] = {}
    told = None
    while True:
        try:
            changed = []
            for queue in _queues(workspace(), field):
                count, (before, at) = sum(queue.contents().revisions.values()), tried.get(queue.key, (-1, 0.0))
                if count != before or time.monotonic() - at > _RETRY_SECONDS:
                    tried[queue.key] = count, time.monotonic()
                    changed.append(queue)
            for result in _evolve_fields(workspace(), changed, host, goes_on=True):
                if result["version"] is not None:
                    emit(result, describe_run(result), as_json)
                else:
                    progress(result["reason"])
        except Stopped:
            raise
        except Exception as error:
            if told != (told := explain(error)[0]):
                progress(told)
        time.sleep(_WATCH_SECONDS)


def _queues(workspace: "Workspace", field: str | None) -> list["Queue"]:
    from soyops.evolution.queue import Queue
    from soyops.workspace import find_store

    store, name = find_store(workspace.root), workspace.settings.name
    if field:
        return [Queue.of(store, name, field)]
    return [queue for queue in Queue.every(store) if queue.subject.model == name and queue.subject.field]


def _evolve_fields(
    workspace: "Workspace", queues: list["Queue"], host: str | None, goes_on: bool
) -> list[dict[str, Any]]:
    """With `goes_on`, one field's failure does not hold up the others."""
    name, results = workspace.settings.name, []
    if any(queue.batches(queue.contents()) for queue in queues):  # the base may have been approved in MLflow's UI
        from soyops.registry.store import Registry

        for comparison in compare_base_with_fields(Registry.open(workspace.root), name):
            progress(str(comparison))
    for queue in queues:
        try:
            results.append(_evolve(workspace, queue, host))
        except Stopped:
            raise
        except Exception as error:
            if not goes_on:
                raise
            message, exit_code = explain(error)
            progress(f"{queue.subject.field}: {message}")
            failed = _nothing(name, queue.subject.field, f"{queue.subject.field} failed.")
            results.append(failed | {"error": message, "exit_code": exit_code})
    return results


def _evolve(workspace: "Workspace", queue: "Queue", host: str | None) -> dict[str, Any]:
    from filelock import FileLock, Timeout

    name, field = workspace.settings.name, str(queue.subject.field)
    if why_not := queue.why_not_due(workspace.settings.evolution.min_reviews):
        return _nothing(name, field, why_not)
    try:
        lock = FileLock(workspace.state / f"evolving-{queue.key}.lock").acquire(blocking=False)
    except Timeout:
        return _nothing(name, field, f"{field} is being evolved by another command.")
    with lock, open_runner(workspace, host) as runner:
        from soyops.cli.pipeline_display import PipelineDisplay
        from soyops.pipelines.arguments import evolution_arguments
        from soyops.pipelines.evolution import evolution_pipeline

        arguments = evolution_arguments(runner.shareable(workspace.settings, trains_afresh=False), field)
        with PipelineDisplay() as display:
            outputs = runner.run(evolution_pipeline, arguments, display)
    if not (summary := json.loads(outputs["summary"])):
        return _nothing(name, field, outputs["why_not"])
    _note_data_version(workspace, summary)
    return {**summary, "report": str(save_registered_report(workspace, summary)), "reused": display.reused}


def _note_data_version(workspace: "Workspace", summary: dict[str, Any]) -> None:
    from soyops.data.history import note_field_version
    from soyops.registry.store import Registry

    version = Registry.open(workspace.root).version(summary["model"], summary["version"])
    note_field_version(workspace.root, version.data_pin, summary["field"])


def _schedule(workspace: "Workspace", host: str, field: str, cron: str, as_json: bool) -> None:
    from soyops.pipelines.arguments import evolution_arguments
    from soyops.pipelines.evolution import evolution_pipeline
    from soyops.pipelines.remote import ClusterRunner

    runner = ClusterRunner(workspace, host)
    arguments = evolution_arguments(runner.shareable(workspace.settings, trains_afresh=False), field)
    title = f"evolve {arguments['name']} {arguments['field']}"
    link = runner.schedule(evolution_pipeline, arguments, title, cron, lambda event: progress(event["message"]))
    emit(_nothing(workspace.settings.name, field, "scheduled") | {"link": link}, f"The recurring run: {link}", as_json)


def _nothing(name: str, field: str | None, reason: str) -> dict[str, Any]:
    return {"model": name, "version": None, "field": field, "metrics": None, "gate": None, "reason": reason}
