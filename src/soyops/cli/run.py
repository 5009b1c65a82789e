"""`soyops run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.verdicts import describe_version
from soyops.errors import GateError

if TYPE_CHECKING:
    from soyops.workspace import Workspace


def run(
    source: Annotated[Path | None, typer.Argument(metavar="[SRC]", help="Labelled photos to add first.")] = None,
    group_by: Annotated[str | None, typer.Option(metavar="REGEX", help="Finds a photo's group in its name.")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in the registry.")] = None,
    arch: Annotated[str | None, typer.Option(help="The network.")] = None,
    image_size: Annotated[int | None, typer.Option(help="A photo's longer side, a multiple of 32.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Train for this many epochs.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Train for this many minutes.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train for this many steps.")] = None,
    seed: Annotated[int | None, typer.Option(help="All randomness follows from it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Add SRC, then validate, train, export, evaluate, gate and register. Exit 3 means that the gate said no."""
    from soyops.workspace import Workspace

    workspace = Workspace.find()
    budget = {key: n for key, n in {"epochs": epochs, "minutes": minutes, "steps": steps}.items() if n is not None}
    changes = {
        "name": name,
        "training.arch": arch,
        "training.budget": budget or None,
        "training.seed": seed,
        "augmentation.image_size": image_size,
    }
    settings = workspace.settings.changed(changes, "The command's options")
    summary = add_and_train(Workspace(workspace.root, settings), source, group_by)
    emit(summary, describe_run(summary), as_json)
    if not summary["gate"]["passed"]:
        raise typer.Exit(GateError.exit_code)


def add_and_train(workspace: "Workspace", source: Path | None, group_by: str | None) -> dict[str, Any]:
    from soyops.cli.pipeline_display import PipelineDisplay
    from soyops.data.adding import add_source, update_dataset
    from soyops.data.versions import current_pin
    from soyops.pipelines.arguments import fingerprint, training_arguments
    from soyops.pipelines.local import require_shell, run_locally
    from soyops.pipelines.training import training_pipeline

    root, settings = workspace.root, workspace.settings
    # Whatever can be refused is refused before the workspace changes.
    require_shell()
    arguments = {**training_arguments(settings), "fingerprint": fingerprint(root, settings)}
    if source:
        data = add_source(root, source, settings.data, group_by=group_by, require_split=True)
    else:
        data = update_dataset(root, settings.data, group_by=group_by, require_split=True)
    for message in data.messages:
        progress(message)
    with PipelineDisplay() as display:
        outputs = run_locally(training_pipeline, {**arguments, "data_pin": current_pin(root)}, root, display)
    summary = json.loads(outputs["summary"])
    report = workspace.save_report(
        summary["model"], summary["version"], Path(outputs["report"].path).read_text("utf-8")
    )
    return {**summary, "report": str(report), "reused": display.reused}


def describe_run(summary: dict[str, Any]) -> str:
    lines = [describe_version(summary), ""]
    if not summary["new"]:
        lines.append("This model was registered before, so there is no new version.")
    lines.append(f"Report: {summary['report']}")
    if summary["gate"]["passed"] and not summary["was_champion"]:
        lines.append(f"To serve it: soyops models approve {summary['model']}:{summary['version']}")
    return "\n".join(lines)
