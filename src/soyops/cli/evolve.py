"""`soyops evolve`."""

import functools
import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.running import describe_run, open_runner
from soyops.errors import GateError, InputError

if TYPE_CHECKING:
    from soyops.workspace import Workspace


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
    from soyops.workflows.evolve import evolve_fields, field_queues, no_version, watch_fields
    from soyops.workspace import Workspace

    if cron and (watch or not host or not field):
        raise InputError("--cron needs --host and --field, and takes the place of --watch.")
    changes = options.settings_changes(assignments, {}, {"name": name, "evolution.steps": steps})

    def workspace() -> "Workspace":
        found = Workspace.find()
        return Workspace(found.root, found.settings.changed(changes, "The options"))

    if cron and host and field:
        return _schedule(workspace(), host, field, cron, as_json)
    opened, run = workspace(), functools.partial(_run_pipeline, host)
    if watch:
        progress("Watching for reviews. Ctrl-C stops it.")
        for result in watch_fields(workspace, field, run, progress):
            if result["version"] is None:
                progress(result["reason"])
            else:
                emit(result, describe_run(result), as_json)
    results = evolve_fields(opened, field_queues(opened, field), run, progress, goes_on=not field)
    made = [one for one in results if one["version"] is not None]
    reason = "No field has photos yet. Send some with ?field=NAME, or with `soyops predict PHOTOS --field NAME`."
    nothing = no_version(opened.settings.name, field, reason)
    texts = [describe_run(one) if one in made else one["reason"] for one in results or [nothing]]
    emit((made or results or [nothing])[0] | ({} if field else {"fields": results}), "\n\n".join(texts), as_json)
    if exit_codes := [one["exit_code"] for one in results if "error" in one]:
        raise typer.Exit(exit_codes[0])
    if not all(one["gate"]["passed"] for one in made):
        raise typer.Exit(GateError.exit_code)


def _run_pipeline(host: str | None, workspace: "Workspace", field: str) -> dict[str, Any]:
    with open_runner(workspace, host) as runner:
        from soyops.cli.pipeline_display import PipelineDisplay
        from soyops.pipelines.arguments import evolution_arguments
        from soyops.pipelines.evolution import evolution_pipeline
        from soyops.workflows.evolve import no_version

        arguments = evolution_arguments(runner.shareable(workspace.settings, trains_afresh=False), field)
        with PipelineDisplay() as display:
            outputs = runner.run(evolution_pipeline, arguments, display)
    if summary := json.loads(outputs["summary"]):
        return summary | {"reused": display.reused}
    return no_version(workspace.settings.name, field, outputs["why_not"])


def _schedule(workspace: "Workspace", host: str, field: str, cron: str, as_json: bool) -> None:
    from soyops.pipelines.arguments import evolution_arguments
    from soyops.pipelines.evolution import evolution_pipeline
    from soyops.pipelines.remote import ClusterRunner
    from soyops.workflows.evolve import no_version

    runner = ClusterRunner(workspace, host)
    arguments = evolution_arguments(runner.shareable(workspace.settings, trains_afresh=False), field)
    title = f"evolve {arguments['name']} {arguments['field']}"
    link = runner.schedule(evolution_pipeline, arguments, title, cron, lambda event: progress(event["message"]))
    emit(
        no_version(workspace.settings.name, field, "scheduled") | {"link": link}, f"The recurring run: {link}", as_json
    )
