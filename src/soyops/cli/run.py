"""`soyops run`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.running import describe_run, open_runner, save_registered_report
from soyops.errors import GateError, InputError

if TYPE_CHECKING:
    from soyops.data.adding import AddResult
    from soyops.workspace import Workspace

_MODEL = "NAME[:VERSION]"


@options.reads_labels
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
    host: options.Host = None,
    train_only: Annotated[
        bool, typer.Option("--train-only", help="For torchrun. The same command without it then does the rest.")
    ] = False,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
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
    workspace = Workspace(workspace.root, settings.changed(changes | reading, "The options"))
    if train_only:
        if source or group_by or host:
            raise InputError("--train-only takes the workspace's data as it is, and runs here. Drop SRC and --host.")
        return _train_only(workspace)
    if os.environ.get("TORCHELASTIC_RUN_ID"):
        raise InputError("Under torchrun, add --train-only. Afterwards run the same command once, without either.")
    summary = add_and_train(workspace, source, group_by, host)
    emit(summary, describe_run(summary), as_json)
    if not summary["gate"]["passed"]:
        raise typer.Exit(GateError.exit_code)


def add_and_train(
    workspace: "Workspace", source: Path | None, group_by: str | None, host: str | None = None
) -> dict[str, Any]:
    root = workspace.root
    with open_runner(workspace, host) as runner:
        from soyops.cli.pipeline_display import PipelineDisplay
        from soyops.data.versions import current_pin
        from soyops.files import write_atomically
        from soyops.pipelines.arguments import fingerprint, training_arguments
        from soyops.pipelines.training import training_pipeline
        from soyops.registry.layout import report_path

        # Whatever can be refused is refused before the workspace changes.
        settings = runner.shareable(workspace.settings)
        arguments = {**training_arguments(settings), "fingerprint": fingerprint(root, settings)}
        prepare_data(workspace, source, group_by)
        with PipelineDisplay() as display:
            outputs = runner.run(training_pipeline, {**arguments, "data_pin": current_pin(root)}, display)
    summary = json.loads(outputs["summary"])
    if "report" in outputs:
        report = report_path(root, summary["model"], summary["version"])
        write_atomically(report, Path(outputs["report"].path).read_bytes())
    else:
        report = save_registered_report(workspace, summary)
    return {**summary, "report": str(report), "reused": display.reused}


def _train_only(workspace: "Workspace") -> None:
    """Its result is the last checkpoint, from which the pipeline's own training step then goes on."""
    import contextlib
    import tempfile

    from soyops.cli.pipeline_display import PipelineDisplay
    from soyops.data.splitting import require_sound_split
    from soyops.data.store import load_dataset
    from soyops.data.versions import DATA_FOLDER, current_pin
    from soyops.events import heard_by
    from soyops.training.plan import plan_training
    from soyops.workflows.train import TrainingJob, train_tracked

    current_pin(workspace.root)
    settings, data = workspace.settings, workspace.root / DATA_FOLDER
    require_sound_split(dataset := load_dataset(data))
    plan = plan_training(dataset, settings.augmentation)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(workspace.root), PipelineDisplay() as display:
        job = TrainingJob(
            name=settings.name,
            data=data,
            plan=plan,
            settings=settings.training,
            suppression=settings.suppression,
            folder=Path(scratch),
            root=workspace.root,
        )
        with heard_by(display if os.environ.get("RANK", "0") == "0" else lambda event: None):
            train_tracked(job)
    if os.environ.get("RANK", "0") == "0":
        progress("Trained. To export, gate and register it, run the same command without torchrun and --train-only.")


def prepare_data(workspace: "Workspace", source: Path | None, group_by: str | None) -> "AddResult":
    from soyops.data.adding import add_source, update_dataset
    from soyops.evolution.labelling import save_labels

    for message in save_labels(workspace):
        progress(message)
    if source:
        data = add_source(workspace.root, source, workspace.settings.data, group_by=group_by, require_split=True)
    else:
        data = update_dataset(workspace.root, workspace.settings.data, group_by=group_by, require_split=True)
    for message in data.messages:
        progress(message)
    return data


def _from_here(model: str | None) -> str | None:
    """Steps run in the workspace's folder, which need not be the current one."""
    from soyops.registry.sources import is_folder

    return str(Path(model).resolve()) if model and is_folder(model) else model
