"""Predictions saved as files."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from soyops.errors import InputError
from soyops.files import write_atomically
from soyops.images import decode_image
from soyops.inference.batch import Batch
from soyops.inference.prediction import Prediction
from soyops.reports.drawing import draw_boxes
from soyops.reports.spreadsheet import csv_bytes


def writer_for(path: Path) -> Callable[[Batch, dict[str, Any]], None]:
    """Refuses an unknown kind of file now, not after the work."""
    if path.suffix.lower() == ".json":
        return lambda _, document: write_atomically(path, json.dumps(document))
    if path.suffix.lower() == ".csv":
        return lambda batch, _: write_atomically(path, _counts_csv(batch))
    raise InputError(f"{path}: --out writes .csv or .json. End the name with one of those.")


def drawer(source: Path, folder: Path) -> Callable[[Path, Prediction], None]:
    """Keeps the photos' layout below `source`."""
    top = source if source.is_dir() else source.parent
    if folder.resolve() == top.resolve() or (source.is_dir() and folder.resolve().is_relative_to(top.resolve())):
        raise InputError(f"{folder} is among the photos, where drawings would replace or join them. Draw elsewhere.")

    def save(photo: Path, prediction: Prediction) -> None:
        target = folder / photo.relative_to(top)
        target = target.with_name(f"{target.name}.boxes.jpg")
        buffer = io.BytesIO()
        drawn = draw_boxes(decode_image(photo).pixels, prediction.boxes, prediction.classes)
        Image.fromarray(drawn).save(buffer, "JPEG", quality=90)
        write_atomically(target, buffer.getvalue())

    return save


def _counts_csv(batch: Batch) -> bytes:
    """A photo that failed has a row too, with empty counts, so that it is neither lost nor taken for zero."""
    classes = batch.predictions[0].classes
    return csv_bytes(
        [
            ["file", *classes, "total", "error"],
            *([one.file, *one.counts.values(), len(one.boxes), ""] for one in batch.predictions),
            *([file, *[""] * (len(classes) + 1), error] for file, error in batch.failures.items()),
        ]
    )
