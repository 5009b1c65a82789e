"""`soyops predict`, `evaluate` and `score`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from soyops.cli import options
from soyops.cli.options import reads_labels, workspace
from soyops.cli.output import JsonOption, emit_pieces, finish, progress
from soyops.core.errors import InputError
from soyops.core.text import counted, table


def predict(
    path: Annotated[str, typer.Argument(help="A photo, a video, a folder of them, or an orthomosaic.")],
    model: options.Model = None,
    min_score: options.MinScore = None,
    ground_width: options.GroundWidth = None,
    mm_per_pixel: options.MmPerPixel = None,
    marker: options.Marker = False,
    tile: Annotated[bool, typer.Option("--tile", help="It is a mosaic at the training photos' resolution.")] = False,
    tile_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="How many of the mosaic's pixels span one training photo.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help=options.OUT_HELP)] = None,
    kind: Annotated[
        str | None, typer.Option("--format", metavar="csv|objects|json|coco|label-studio", help="What --out writes.")
    ] = None,
    ids_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="COCO annotations whose ids the COCO results use.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the photos or videos with their boxes.")
    ] = None,
    field: Annotated[
        str | None,
        typer.Option(help="Use this field's model, and put the photos into its review queue."),
    ] = None,
    names: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Make columns of the names, as in '{genotype}_rep{rep}'.")
    ] = None,
    book: Annotated[Path | None, typer.Option(metavar="FILE", help="Join a field book, as CSV or xlsx.")] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Sum up by this column. Repeatable.")] = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add each count's bias and 90% interval.")] = False,
    outlines: Annotated[bool, typer.Option(help="Give outlines and sizes, if the model can. Counts need none.")] = True,
    plots: options.Plots = None,
    grid: options.Grid = None,
    model_mm_per_pixel: options.ModelMmPerPixel = None,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Count each frame of a video by itself, with no tracking.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Detect and count. A photo that cannot be read is listed, the rest go on, and the exit code is 2."""
    outputs: dict[str, Any] = {"out": out, "format": kind, "ids_from": ids_from, "draw": draw}
    tiling: dict[str, Any] = {"tile": tile, "tile_size": tile_size}
    scale: dict[str, Any] = {"ground_width": ground_width, "mm_per_pixel": mm_per_pixel, "marker": marker}
    outputs |= {"names": names, "book": book, "by": by or (), "intervals": intervals, "outlines": outlines}
    outputs |= {"plots": plots, "grid": grid, "model_mm_per_pixel": model_mm_per_pixel, "every_frame": every_frame}
    also = ["json"] if as_json else [] if out else ["csv"]
    with workspace().stream(
        path, model=model, field=field, min_score=min_score, also=also, **outputs, **scale, **tiling
    ) as results:
        if as_json:
            emit_pieces(results.render("json"))
        else:
            print(f"Wrote {counted(len(results), results.noun)} to {out}" if out else table(*results.table()))
        for line in results.warnings():
            progress(line)
    if results.failures:
        progress("\n".join([f"{len(results.failures)} could not be read:", *results.failures.values()]))
        raise typer.Exit(InputError.exit_code)


def sheet(
    out: Annotated[Path, typer.Argument(metavar="[FILE]", help="The PDF to write.")] = Path("marker-sheet.pdf"),
    paper: Annotated[Literal["a4", "letter", "a3"], typer.Option(help="The size of the paper.")] = "a4",
    as_json: JsonOption = False,
) -> None:
    """Write the sheet of markers that gives photos their scale, for `soyops predict --marker`."""
    finish(workspace().sheet(out, paper=paper), as_json)


@reads_labels
def evaluate(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="Labelled photos. They are not added.")],
    model: options.Model = None,
    group_by: options.GroupBy = None,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a model on any labelled folder, as the gate would."""
    finish(workspace().evaluate(source, model=model, group_by=group_by, **reading), as_json)


def score(
    truth: Annotated[Path, typer.Argument(help="Labels, as a COCO annotations file.")],
    predictions: Annotated[Path, typer.Argument(help="Detections, as a COCO results file.")],
    min_score: Annotated[float, typer.Option(min=0, max=1, help="The threshold for counts. AP ignores it.")] = 0.25,
    as_json: JsonOption = False,
) -> None:
    """Score any detector's results by the COCO method, with no cap on detections per photo."""
    finish(workspace().score(truth, predictions, min_score=min_score), as_json)
