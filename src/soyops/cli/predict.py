"""`soyops predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress, table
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
    from soyops.inference.batch import files_at, predict_files
    from soyops.inference.detector import Detector
    from soyops.inference.question import Question
    from soyops.inference.video import is_video
    from soyops.registry.sources import is_folder
    from soyops.reports.predictions import count_rows, drawer, writer_for
    from soyops.workspace import Workspace

    if (kind and not out) or (ids_from and kind != "coco"):
        raise InputError("--format needs --out, and --ids-from needs --format coco.")
    question = Question.parse(min_score=min_score, ground_width=ground_width, tile=tile, tile_size=tile_size)
    files, videos = files_at(path)
    if videos:
        progress(f"Videos among photos are left out: {len(videos)} here. To count {videos[0]}, name it by itself.")
    write = writer_for(out, kind, path, files, ids_from) if out else None
    save_drawing = drawer(path, draw) if draw else None
    reference = model or Workspace.find().settings.name
    if field and is_folder(reference):
        raise InputError(
            "--field needs a registered model's name. To take a field's model along, export it with --field."
        )
    detector = Detector.load(reference, field=field, parallel=len(files) > 1 or is_video(files[0]))
    if field and not question.is_mosaic:
        from soyops.evolution.field_batch import predict_and_capture

        batch, note = predict_and_capture(detector, question, field, path, files, save_drawing)
        progress(note)
    else:
        batch = predict_files(partial(detector.answer, question=question), files, save_drawing)
        if field:
            progress("A mosaic is not queued for review.")
    if not batch.predictions:
        raise InputError("\n".join(batch.failures.values()))

    document = {"model": detector.identity.model or reference, "version": detector.version}
    if as_json or write:
        document |= batch.to_dict()
    if write:
        write(batch, document)
    text = f"Wrote {len(batch.predictions)} {'frames' if is_video(files[0]) else 'photos'} to {out}"
    if not (write or as_json):
        rows = count_rows(batch)[: 1 + len(batch.predictions)]
        header, *cells = (["" if cell is None else str(cell) for cell in row[:-1]] for row in rows)
        text = table(header, cells)
    emit(document, text, as_json)
    if batch.failures:
        progress("\n".join([f"{len(batch.failures)} could not be read:", *batch.failures.values()]))
        raise typer.Exit(InputError.exit_code)
