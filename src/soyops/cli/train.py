"""`soyops run`, `ablate`, `tune` and `evolve`."""

from typing import Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.options import workspace
from soyops.cli.output import JsonOption, emit, finish
from soyops.core.errors import InputError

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
    from soyops.api.pipelines import training_changes

    settings = options.parse_assignments(assignments)
    settings |= training_changes(minutes, epochs, steps, name, arch, backbone, init_from, teacher, image_size, seed)
    if not train_only:
        finish(
            workspace().run(source, group_by=group_by, recipe=recipe, settings=settings, host=host, **reading), as_json
        )
    elif source or group_by or host:
        raise InputError("--train-only takes the workspace's data as it is, and runs here. Drop SRC and --host.")
    else:
        workspace().train_only(recipe=recipe, settings=settings)


@options.reads_labels
def ablate(
    study_name: Annotated[str, typer.Argument(metavar="STUDY", help="A built-in study's name, or a YAML file.")],
    source: options.Source = None,
    group_by: options.GroupBy = None,
    name: options.Name = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=100, help="How many seeds for each variant.")] = None,
    image_size: options.ImageSize = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    host: options.Host = None,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train each variant with several seeds, compare them, and gate the best. Run it again to go on after a stop.

    Exit 3 means that the gate refused the winner, and exit 1 that a trial failed. The table is written either way.
    """
    budget: dict[str, Any] = {"minutes": minutes, "epochs": epochs, "steps": steps}
    settings = options.parse_assignments(assignments)
    study = workspace().ablate(
        study_name,
        source,
        seeds=seeds,
        name=name,
        image_size=image_size,
        group_by=group_by,
        settings=settings,
        host=host,
        **budget | reading,
    )
    finish(study, as_json)


def tune(
    minutes: Annotated[float, typer.Option(help="For the whole search.")] = 60,
    trials: Annotated[int, typer.Option(help="At most this many. They share the time.")] = 8,
    epochs: Annotated[float | None, typer.Option(help="Each trial's length, in place of a share of the time.")] = None,
    steps: Annotated[int | None, typer.Option(help="Each trial's length, in place of a share of the time.")] = None,
    assignments: options.Assignments = None,
    as_json: JsonOption = False,
) -> None:
    """Search settings on validation within a time budget, and gate the best. What --set names is not searched.

    Exit 3 means that the gate refused the winner.
    """
    settings = options.parse_assignments(assignments)
    finish(workspace().tune(minutes=minutes, trials=trials, epochs=epochs, steps=steps, settings=settings), as_json)


def evolve(
    field: options.Field = None,
    name: options.Name = None,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and evolve whenever a field is due.")] = False,
    host: options.Host = None,
    cron: Annotated[
        str | None, typer.Option(metavar="SCHEDULE", help="With --host: a recurring run, as in '0 2 * * *' (UTC).")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a field's model if it has enough new reviews, then gate it. Without --field, every field's.

    Exit 3 means that the gate said no.
    """
    changes: dict[str, Any] = {"name": name, "steps": steps, "settings": options.parse_assignments(assignments)}
    if cron:
        if watch or not host or not field:
            raise InputError("--cron needs --host and --field, and takes the place of --watch.")
        finish(workspace().schedule(field, cron=cron, host=host, **changes), as_json)
    elif watch:
        for version in workspace().watch(field, host=host, **changes):
            emit(version, as_json)
    else:
        finish(workspace().evolve(field, host=host, **changes), as_json)
