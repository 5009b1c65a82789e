"""`soyops reviews`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from soyops.cli import options
from soyops.cli.options import workspace
from soyops.cli.output import JsonOption, finish

app = typer.Typer(help="The fields' review queues.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_queues(as_json: JsonOption = False) -> None:
    """Show each field's queue, and how far it is from its next fine-tuning."""
    finish(workspace().reviews.queues(), as_json)


@app.command()
def export(
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new or empty folder.")],
    field: options.Field,
    to: Annotated[Literal["label-studio", "cvat", "coco"], typer.Option(help="coco writes the reviewed photos.")],
    top: Annotated[int, typer.Option(min=1, help="How many from the head of the queue.")] = 100,
    name: options.Name = None,
    as_json: JsonOption = False,
) -> None:
    """Write the waiting photos with their pre-labels for another tool, or the reviewed ones as a data set."""
    finish(workspace().reviews.export_queue(destination, field=str(field), to=to, top=top, name=name), as_json)


@app.command("import")
def import_file(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="Label Studio's JSON, or CVAT's XML or zip.")],
    reviewer: Annotated[str, typer.Option(help="Kept with each review.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Replace reviews that were made meanwhile.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring back the corrections made in Label Studio or CVAT. Exit 2 means that some could not be saved."""
    finish(workspace().reviews.import_file(source, reviewer=reviewer, replace=replace), as_json)


@app.command()
def reopen(
    reference: Annotated[str, typer.Argument(metavar="NAME:VERSION", help="A field's version.")],
    as_json: JsonOption = False,
) -> None:
    """Send the reviews that were new in a version back to the queue, as after a batch of wrong ones."""
    finish(workspace().reviews.reopen(reference), as_json)
