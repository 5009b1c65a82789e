"""`soyops reviews`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress, table
from soyops.data.problems import counted
from soyops.errors import InputError

app = typer.Typer(help="The fields' review queues.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_queues(as_json: JsonOption = False) -> None:
    """Show each field's queue, and how far it is from its next fine-tuning."""
    from soyops.evolution.review_service import ReviewService
    from soyops.workspace import find_settings, find_store

    queues = ReviewService(find_store(), find_settings().evolution).summaries()
    rows = [
        [one.model, str(one.field), *map(str, (one.waiting, one.skipped, one.reviewed)), f"{one.new} of {one.needed}"]
        for one in queues
    ]
    text = table(["Model", "Field", "Waiting", "Skipped", "Reviewed", "New reviews"], rows)
    empty = "No field has photos yet. Send some with ?field=NAME, or with `soyops predict PHOTOS --field NAME`."
    emit([one.model_dump() for one in queues], text if rows else empty, as_json)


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
    import tempfile

    from soyops.data.conversion import write_dataset
    from soyops.evolution.exchange import export_queue
    from soyops.evolution.queue import Queue
    from soyops.evolution.ranking import rank_queue
    from soyops.evolution.reviewed import as_source, reviewed_photos
    from soyops.workspace import find_settings, find_store

    queue = Queue.of(find_store(), name or find_settings().name, field)
    contents = queue.contents()
    if to == "coco":
        with tempfile.TemporaryDirectory() as scratch:
            dataset = reviewed_photos(queue, queue.reviews(contents), Path(scratch))
            if count := len(dataset.photos):
                write_dataset(as_source(dataset, find_settings().data.classes), destination, "coco")
    else:
        count = export_queue(queue, rank_queue(queue, contents).waiting[:top], to, destination)
    if not count:
        raise InputError(f"{field} has no such photos. `soyops reviews list` shows the fields.")
    emit({"images": count, "folder": str(destination)}, f"Wrote {counted(count, 'photo')} to {destination}.", as_json)


@app.command("import")
def import_file(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="Label Studio's JSON, or CVAT's XML or zip.")],
    reviewer: Annotated[str, typer.Option(help="Kept with each review.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Replace reviews that were made meanwhile.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring back the corrections made in Label Studio or CVAT. Exit 2 means that some could not be saved."""
    from soyops.evolution.exchange import import_reviews
    from soyops.workspace import find_store

    imported = import_reviews(find_store(), source, reviewer, replace)
    outcomes = imported.outcomes
    emit(outcomes, "\n".join(f"{counted(count, 'photo')} {what}" for what, count in outcomes.items()), as_json)
    if imported.unsaved:
        progress("\n".join(imported.unsaved))
        raise typer.Exit(InputError.exit_code)


@app.command()
def reopen(
    reference: Annotated[str, typer.Argument(metavar="NAME:VERSION", help="A field's version.")],
    as_json: JsonOption = False,
) -> None:
    """Send the reviews that were new in a version back to the queue, as after a batch of wrong ones."""
    from soyops.evolution.queue import Queue
    from soyops.registry.names import parse_reference
    from soyops.workspace import find_store

    name, number = parse_reference(reference)
    queues = [queue for queue in Queue.every(find_store()) if queue.subject.model == name and number]
    counts = [count for queue in queues if (count := queue.reopen(number)) is not None]
    if not counts:
        raise InputError(f"{reference} is not a field's version. `soyops models list` shows them all.")
    emit({"reopened": counts[0]}, f"Sent {counted(counts[0], 'photo')} back to the queue.", as_json)
