"""Predictions saved as files."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from soyops.errors import InputError
from soyops.files import write_atomically
from soyops.images import ImageSource, decode_image, encode_jpeg
from soyops.inference.batch import Batch, OnPrediction
from soyops.inference.prediction import Prediction
from soyops.inference.video import is_video
from soyops.reports.drawing import draw_boxes
from soyops.reports.spreadsheet import csv_bytes

Writer = Callable[[Batch, dict[str, Any]], None]  # also given the JSON document
FORMATS = ("csv", "json", "coco", "label-studio")


def writer_for(path: Path, kind: str | None, source: Path, files: list[Path], ids_from: Path | None) -> Writer:
    """Refuses what it cannot write now, not after the work."""
    kind = kind or path.suffix.lower()[1:]
    if kind not in FORMATS:
        raise InputError(f"{path}: end the name with .csv or .json, or give --format {'|'.join(FORMATS)}.")
    if path.is_dir() or path.resolve() in {file.resolve() for file in (source, ids_from) if file}:
        raise InputError(f"{path} is a folder, or one of the inputs. Give --out a new file's name.")
    if kind == "csv":
        return lambda batch, _: write_atomically(path, csv_bytes(count_rows(batch)))
    if kind == "json":
        return lambda _, document: write_atomically(path, json.dumps(document))
    if is_video(files[0]):
        raise InputError(f"{kind} describes photos, and {files[0]} is a video. Write .csv or .json.")
    if kind == "label-studio":
        return partial(_write_pre_labels, path, _top(source))
    from soyops.reports.coco_results import CocoResults

    results = CocoResults([file.relative_to(_top(source)) for file in files], ids_from)
    return lambda batch, _: write_atomically(path, results.render(_by_relative_path(batch, _top(source))))


def drawer(source: Path, folder: Path) -> OnPrediction:
    """Keeps the photos' layout below `source`. A video gets a folder of frames."""
    top = _top(source)
    if folder.resolve() == top.resolve() or (source.is_dir() and folder.resolve().is_relative_to(top.resolve())):
        raise InputError(f"{folder} is among the photos, where drawings would replace or join them. Draw elsewhere.")

    def save(picture: ImageSource, prediction: Prediction) -> None:
        target = folder / Path(str(prediction.file)).relative_to(top)
        if prediction.frame is not None:
            target /= f"{prediction.frame:06}"
        drawn = draw_boxes(decode_image(picture).pixels, prediction.boxes, prediction.classes)
        write_atomically(target.with_name(f"{target.name}.boxes.jpg"), encode_jpeg(drawn, quality=90))

    return save


def count_rows(batch: Batch) -> list[list[Any]]:
    """A photo that failed has a row too, with empty counts, so that it is neither lost nor taken for zero."""
    first = batch.predictions[0]
    own = {*first.place, *_figures(first), "error"}
    header = [*first.place, *(f"{name} (class)" if name in own else name for name in first.classes), *_figures(first)]
    return [
        [*header, "error"],
        *([*one.place.values(), *one.counts.values(), *_figures(one).values(), ""] for one in batch.predictions),
        *([file, *[""] * (len(header) - 1), error] for file, error in batch.failures.items()),
    ]


def _figures(prediction: Prediction) -> dict[str, Any]:
    totals = prediction.totals
    densities = {f"{name} per m²": value for name, value in totals.pop("per_square_metre", {}).items()}
    return {"total": len(prediction.boxes), **totals, **densities}


def _write_pre_labels(path: Path, top: Path, batch: Batch, document: dict[str, Any]) -> None:
    from soyops.data.formats.label_studio import labelling_interface, pre_labelled_task

    version = ":".join(str(document[key]) for key in ("model", "version") if document[key])
    tasks = [
        pre_labelled_task(PurePath(top.resolve().name, name).as_posix(), one.boxes, one.size_wh, one.classes, version)
        for name, one in _by_relative_path(batch, top).items()
    ]
    write_atomically(path.with_suffix(".interface.xml"), labelling_interface(batch.predictions[0].classes))
    write_atomically(path, json.dumps(tasks))


def _by_relative_path(batch: Batch, top: Path) -> dict[PurePath, Prediction]:
    return {PurePath(str(one.file)).relative_to(top): one for one in batch.predictions}


def _top(source: Path) -> Path:
    return source if source.is_dir() else source.parent
