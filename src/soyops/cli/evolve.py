"""`soyops evolve`."""

import json
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.running import describe_run, open_runner, save_registered_report
from soyops.errors import GateError, InputError, Stopped, explain

if TYPE_CHECKING:
    from soyops.evolution.queue import Queue
    from soyops.workspace import Workspace

_WATCH_SECONDS, _SECONDS_AFTER_A_FAILURE = 10, 600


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
        progress("Watching for reviews. Ctrl-C stops it.")
    while watch:
        try:
            results = _evolve_fields(workspace(), field, host)
        except Stopped:
            raise
        except Exception as error:
            progress(explain(error)[0])
            results = [{"version": None, "error": True}]
        for result in results:
            if result["version"] is not None:
                emit(result, describe_run(result), as_json)
        time.sleep(_SECONDS_AFTER_A_FAILURE if any("error" in one for one in results) else _WATCH_SECONDS)

    results = _evolve_fields(workspace(), field, host)
    made = [one for one in results if one["version"] is not None]
    nothing = _nothing(workspace().settings.name, field, "No field has photos yet. Name one with ?field= or --field.")
    texts = [describe_run(one) if one in made else one["reason"] for one in results or [nothing]]
    emit((made or results or [nothing])[0] | ({} if field else {"fields": results}), "\n\n".join(texts), as_json)
    if exit_codes := [one["exit_code"] for one in results if "error" in one]:
        raise typer.Exit(exit_codes[0])
    if not all(one["gate"]["passed"] for one in made):
        raise typer.Exit(GateError.exit_code)


def _evolve_fields(workspace: "Workspace", field: str | None, host: str | None) -> list[dict[str, Any]]:
    """One field's failure does not hold up the others."""
    from soyops.evolution.queue import Queue
    from soyops.workspace import find_store

    store, name = find_store(workspace.root), workspace.settings.name
    if field:
        return [_evolve(workspace, Queue.of(store, name, field), host)]
    results = []
    for queue in (one for one in Queue.every(store) if one.subject.model == name and one.subject.field):
        try:
            results.append(_evolve(workspace, queue, host))
        except Stopped:
            raise
        except Exception as error:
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
    link = runner.schedule(evolution_pipeline, arguments, f"evolve {arguments['name']} {arguments['field']}", cron)
    emit(_nothing(workspace.settings.name, field, "scheduled") | {"link": link}, f"The recurring run: {link}", as_json)


def _nothing(name: str, field: str | None, reason: str) -> dict[str, Any]:
    return {"model": name, "version": None, "field": field, "metrics": None, "gate": None, "reason": reason}
