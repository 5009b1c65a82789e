"""`soyops run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.verdicts import describe_version
from soyops.errors import GateError

if TYPE_CHECKING:
    from soyops.data.adding import AddResult
    from soyops.workspace import Workspace

_MODEL = "NAME[:VERSION]"


def run(
    source: options.Source = None,
    group_by: options.GroupBy = None,
    name: options.Name = None,
    arch: Annotated[str | None, typer.Option(help="The network; `soyops architectures` lists them.")] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm model for sprout, as in resnet18.a1_in1k.")] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="fei-yolo|swim", help="A paper's model, trained its way.")
    ] = None,
    init_from: Annotated[str | None, typer.Option(metavar=_MODEL, help="Start from this model or bundle.")] = None,
    teacher: Annotated[str | None, typer.Option(metavar=_MODEL, help="Distil from this model or bundle.")] = None,
    image_size: options.ImageSize = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: Annotated[int | None, typer.Option(help="All randomness follows from it.")] = None,
    assignments: options.Assignments = None,
    as_json: JsonOption = False,
) -> None:
    """Add SRC, then validate, train, export, evaluate, gate and register. Exit 3 means that the gate said no."""
    from soyops.presets import RECIPES, look_up
    from soyops.workspace import Workspace

    workspace = Workspace.find()
    changes = options.settings_changes(
        assignments,
        {"epochs": epochs, "minutes": minutes, "steps": steps},
        {
            "name": name,
            "training.arch": arch,
            "training.backbone": backbone,
            "training.init_from": _from_here(init_from),
            "training.teacher": _from_here(teacher),
            "training.seed": seed,
            "augmentation.image_size": image_size,
        },
    )
    settings = workspace.settings.changed(look_up("recipe", RECIPES, recipe), "The recipe")
    summary = add_and_train(Workspace(workspace.root, settings.changed(changes, "The options")), source, group_by)
    emit(summary, describe_run(summary), as_json)
    if not summary["gate"]["passed"]:
        raise typer.Exit(GateError.exit_code)


def add_and_train(workspace: "Workspace", source: Path | None, group_by: str | None) -> dict[str, Any]:
    from soyops.pipelines.local import LocalRunner

    root, settings = workspace.root, workspace.settings
    with LocalRunner(root) as runner:
        from soyops.cli.pipeline_display import PipelineDisplay
        from soyops.data.versions import current_pin
        from soyops.pipelines.arguments import fingerprint, training_arguments
        from soyops.pipelines.training import training_pipeline

        # Whatever can be refused is refused before the workspace changes.
        arguments = {**training_arguments(settings), "fingerprint": fingerprint(root, settings)}
        prepare_data(workspace, source, group_by)
        with PipelineDisplay() as display:
            outputs = runner.run(training_pipeline, {**arguments, "data_pin": current_pin(root)}, display)
    summary, page = json.loads(outputs["summary"]), Path(outputs["report"].path).read_text("utf-8")
    report = workspace.save_report(summary["model"], summary["version"], page)
    return {**summary, "report": str(report), "reused": display.reused}


def prepare_data(workspace: "Workspace", source: Path | None, group_by: str | None) -> "AddResult":
    from soyops.data.adding import add_source, update_dataset

    if source:
        data = add_source(workspace.root, source, workspace.settings.data, group_by=group_by, require_split=True)
    else:
        data = update_dataset(workspace.root, workspace.settings.data, group_by=group_by, require_split=True)
    for message in data.messages:
        progress(message)
    return data


def describe_run(summary: dict[str, Any]) -> str:
    lines = [describe_version(summary), ""]
    if not summary["new"]:
        lines.append("This model was registered before, so there is no new version.")
    lines.append(f"Report: {summary['report']}")
    if summary["gate"]["passed"] and not summary["was_champion"]:
        lines.append(f"To serve it: soyops models approve {summary['model']}:{summary['version']}")
    return "\n".join(lines)


def _from_here(model: str | None) -> str | None:
    """Steps run in the workspace's folder, which need not be the current one."""
    from soyops.registry.sources import is_folder

    return str(Path(model).resolve()) if model and is_folder(model) else model
