"""`soyops predict`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit_pieces, progress, table
from soyops.data.problems import counted
from soyops.errors import InputError


def predict(
    path: Annotated[Path, typer.Argument(help="A photo, a video, or a folder of them.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME[:VERSION]", help="Or a bundle's folder. The workspace's champion, if left out."),
    ] = None,
    min_score: options.MinScore = None,
    ground_width: options.GroundWidth = None,
    tile: Annotated[bool, typer.Option("--tile", help="For a mosaic at the training photos' resolution.")] = False,
    tile_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="Tile, with this many showing as much as a training photo.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Counts as .csv, or everything as .json.")] = None,
    kind: Annotated[
        str | None, typer.Option("--format", metavar="csv|json|coco|label-studio", help="What --out writes.")
    ] = None,
    ids_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="COCO annotations whose ids the COCO results use.")
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the photos with their boxes.")] = None,
    field: Annotated[
        str | None,
        typer.Option(
            callback=options.field_name, help="Use this field's model, and put the photos into its review queue."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Detect and count. A photo that cannot be read is listed, the rest go on, and the exit code is 2."""
    from soyops.inference.job import PredictionJob
    from soyops.inference.question import Question
    from soyops.workspace import Workspace

    question = Question.parse(min_score=min_score, ground_width=ground_width, tile=tile, tile_size=tile_size)
    job = PredictionJob(path, model or Workspace.find().settings.name, question, out, kind, ids_from, draw, field)
    with job.run(progress, also=["json"] if as_json else [] if out else ["csv"]) as results:
        if as_json:
            emit_pieces(results.render("json"))
        else:
            print(f"Wrote {counted(len(results), results.noun)} to {out}" if out else table(*results.table()))
        for line in results.warnings():
            progress(line)
    if results.failures:
        progress("\n".join([f"{len(results.failures)} could not be read:", *results.failures.values()]))
        raise typer.Exit(InputError.exit_code)
