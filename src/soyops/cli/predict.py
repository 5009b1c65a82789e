"""`soyops predict`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit, progress, table
from soyops.errors import InputError


def predict(
    path: Annotated[Path, typer.Argument(help="A photo, or a folder of them.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME[:VERSION]", help="Or a bundle's folder. The workspace's champion, if left out."),
    ] = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="Replaces the bundle's thresholds.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Counts as .csv, or everything as .json.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the photos with their boxes.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Detect and count. A photo that cannot be read is listed, the rest go on, and the exit code is 2."""
    from soyops.inference.batch import photos_at, predict_photos
    from soyops.inference.detector import Detector
    from soyops.reports.predictions import drawer, writer_for
    from soyops.workspace import Workspace

    photos = photos_at(path)
    write = writer_for(out) if out else None
    save_drawing = drawer(path, draw) if draw else None
    reference = model or Workspace.find().settings.name
    detector = Detector.load(reference, parallel=len(photos) > 1)
    batch = predict_photos(detector, photos, min_score, save_drawing)
    if not batch.predictions:
        raise InputError("\n".join(batch.failures.values()))
    document = {"model": reference.partition(":")[0] if detector.version else reference, "version": detector.version}
    document |= batch.to_dict()
    if write:
        write(batch, document)
    rows = [[str(one.file), *map(str, one.counts.values())] for one in batch.predictions]
    text = f"Wrote {len(rows)} photos to {out}" if out else table(["Photo", *detector.classes], rows)
    emit(document, text, as_json)
    if batch.failures:
        progress("\n".join([f"{len(batch.failures)} could not be read:", *batch.failures.values()]))
        raise typer.Exit(InputError.exit_code)
