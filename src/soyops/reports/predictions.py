"""Predictions as files. Each prediction becomes one small entry, so that no format needs all the boxes at once."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, ClassVar

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.images import ImageSource, decode_image, encode_jpeg
from soyops.core.outputs import OutputKind
from soyops.inference.batch import OnPrediction, folder_of
from soyops.inference.count_errors import CountErrors
from soyops.inference.prediction import Prediction
from soyops.inference.video import is_video
from soyops.inference.video_counts import VideoPrediction
from soyops.reports.counts_table import Row, count_row, sum_up, with_columns
from soyops.reports.spreadsheet import csv_bytes, csv_line, merged_columns
from soyops.reports.trial import Trial

_DRAWING_SUFFIX = ".boxes.jpg"
# A camera's JPEG has metadata between these two segments.
_DRAWING = OutputKind("a drawing", rb"\xff\xd8\xff\xe0\x00\x10JFIF\x00.{9}\xff\xdb")
_INTERFACE = OutputKind(
    "a labelling interface",
    rb'<View>\s*<Image name="image" value="\$image" zoom="true"/>\s*<RectangleLabels name="label" toName="image">'
    rb'(\s*<Label value="[^"]*"/>)*\s*</RectangleLabels>\s*'
    rb'(<PolygonLabels name="outline" toName="image">(\s*<Label value="[^"]*"/>)*\s*</PolygonLabels>\s*)?</View>\s*$',
)


class PredictionFormat(ABC):
    kind: ClassVar[OutputKind]

    @classmethod
    def require_replaceable(cls, path: Path) -> None:
        cls.kind.require_replaceable(path)

    @abstractmethod
    def entry(self, prediction: Prediction) -> Any:
        """All that the file needs of one prediction, as a value that JSON can hold."""

    @abstractmethod
    def render(self, entries: Iterable[Any], failures: Mapping[str, str]) -> Iterator[bytes]:
        """The file, piece by piece. There is at least one entry."""

    def write(self, path: Path, entries: Iterable[Any], failures: Mapping[str, str]) -> None:
        self.require_replaceable(path)  # again, since hours may have passed
        write_atomically(path, self.render(entries, failures))


class CountsCsv(PredictionFormat):
    kind = OutputKind(
        "a table of counts",
        rb"\xef\xbb\xbf(?:file|[^\r]*,(?:plot|photo|video|frame)s),[^\r]*,total,(?:[^\r]*,)?error\r\n",
    )

    def __init__(self, trial: Trial | None = None, noun: str = "photo", errors: CountErrors | None = None) -> None:
        self.trial, self._noun, self._errors = trial or Trial(), noun, errors

    def entry(self, prediction: Prediction) -> Row:
        return count_row(prediction)

    def rows(self, entries: Iterable[Row], failures: Mapping[str, str]) -> Iterator[Row]:
        """A photo that failed has a row too, with empty counts, so that it is neither lost nor taken for zero.

        A video that broke off has its error in its own row.
        """
        if self.trial.by:
            yield from sum_up(((row["file"], row) for row in entries), self.trial, self._noun, self._errors, failures)
            return
        row: Row = {}
        broken_off = set[str]()
        for row in entries:
            if row.get("error"):
                broken_off.add(row["file"])
            yield with_columns(row, self.trial.cells_of(row["file"]))
        for file, error in failures.items():
            if file not in broken_off:
                yield with_columns(dict.fromkeys(row) | {"file": file, "error": error}, self.trial.cells_of(file))

    def render(self, entries: Iterable[Row], failures: Mapping[str, str]) -> Iterator[bytes]:
        for place, row in enumerate(self.rows(entries, failures)):
            yield csv_line(row.values()) if place else csv_bytes([list(row), list(row.values())])

    def render_mixed(self, rows: Sequence[Mapping[str, Any]]) -> bytes:
        """For photos that differ in their settings or their model's version, and so in their columns."""
        empty = dict.fromkeys(merged_columns(rows), "")
        return b"".join(self.render((empty | dict(row) for row in rows), {}))


class AnswersJson(PredictionFormat):
    kind = OutputKind("a file of predictions", rb'\{"model": ".{,4096}?", "version": \w+, "images": \[\{"file": ')

    def __init__(self, model: str, version: int | None, table: CountsCsv | None = None) -> None:
        self._named, self._table = json.dumps({"model": model, "version": version}), table or CountsCsv()

    def entry(self, prediction: Prediction) -> dict[str, Any]:
        frames = prediction.frames if isinstance(prediction, VideoPrediction) else ()
        return {
            "file": prediction.file,
            "frames": ", ".join(json.dumps(frame.to_dict(), allow_nan=False) for frame in frames),
            "answer": json.dumps(prediction.to_dict(), allow_nan=False),
            "row": count_row(prediction) if self._table.trial.by else None,
        }

    def render(self, entries: Iterable[dict[str, Any]], failures: Mapping[str, str]) -> Iterator[bytes]:
        trial, rows, videos = self._table.trial, list[Row](), []

        def image(entry: dict[str, Any]) -> str:
            rows.extend(filter(None, [entry["row"]]))
            answer = self._with_columns(entry["answer"], entry["file"])
            if entry["frames"]:
                videos.append(json.loads(answer))
            return entry["frames"] or answer

        yield f'{self._named[:-1]}, "images": '.encode()
        yield from json_list(map(image, entries))
        rest: dict[str, Any] = {"videos": videos} if videos else {}
        rest |= {"failed": [{"file": file, "error": error} for file, error in failures.items()]}
        rest |= {"unmatched": trial.unmatched} if trial.columns else {}
        rest |= {"sums": list(self._table.rows(rows, failures))} if trial.by else {}
        yield f", {json.dumps(rest)[1:]}".encode()

    def _with_columns(self, answer: str, file: str) -> str:
        cells = self._table.trial.cells_of(file)
        return f'{answer[:-1]}, "columns": {json.dumps(cells)}}}' if cells else answer


class PreLabels(PredictionFormat):
    """Label Studio's tasks. Tasks that hold people's annotations are labels, and are never replaced."""

    kind = OutputKind(
        "a file of pre-labels",
        rb'(?!.*"annotations":)\[\{"data": \{"image": "/data/local-files/[^"]*"\}, "predictions": \[\{"model_version"',
    )

    def __init__(self, top: Path, classes: Sequence[str], model_version: str, outlined: bool = False) -> None:
        self._top, self._classes, self._model_version = top, classes, model_version
        self._outlined = outlined

    @classmethod
    def require_replaceable(cls, path: Path) -> None:
        super().require_replaceable(path)
        _INTERFACE.require_replaceable(path.with_suffix(".interface.xml"))

    def entry(self, prediction: Prediction) -> str:
        from soyops.data.formats.label_studio import pre_labelled_task

        name = PurePath(self._top.resolve().name, PurePath(str(prediction.file)).relative_to(self._top)).as_posix()
        return json.dumps(
            pre_labelled_task(name, prediction.boxes, prediction.size_wh, self._classes, self._model_version)
        )

    def render(self, entries: Iterable[str], failures: Mapping[str, str]) -> Iterator[bytes]:
        return json_list(entries)

    def write(self, path: Path, entries: Iterable[str], failures: Mapping[str, str]) -> None:
        from soyops.data.formats.label_studio import labelling_interface

        super().write(path, entries, failures)
        write_atomically(path.with_suffix(".interface.xml"), labelling_interface(self._classes, self._outlined))


def json_list(items: Iterable[str]) -> Iterator[bytes]:
    """From items that are JSON already. Empty ones are passed over."""
    yield b"["
    for place, item in enumerate(filter(None, items)):
        yield f"{', ' if place else ''}{item}".encode()
    yield b"]"


def require_apart(source: Path, files: Sequence[Path], folder: Path) -> None:
    real = Path(os.path.realpath(folder))
    homes = {Path(os.path.realpath(home)) for home in {folder_of(source), *(file.parent for file in files)}}
    if real in homes or (source.is_dir() and not homes.isdisjoint(real.parents)):
        raise InputError(f"{folder} is among the photos, where drawings would replace or join them. Draw elsewhere.")


def drawer(source: Path, files: Sequence[Path], folder: Path) -> OnPrediction:
    """Keeps the photos' layout below `source`. A video whose frames are taken for photos gets a folder of them."""
    from soyops.core.drawing import draw_boxes

    require_apart(source, files, folder)
    top = folder_of(source)

    def target(file: Path, frame: int | None) -> Path:
        name = f"{file.relative_to(top)}" + ("" if frame is None else f".frames/{frame:06}")
        return folder / f"{name}{_DRAWING_SUFFIX}"

    for file in files:
        first = target(file, 0 if is_video(file) else None)
        for path in [first, *(first.parent.glob(f"*{_DRAWING_SUFFIX}") if is_video(file) else ())]:
            _DRAWING.require_replaceable(path)

    def save(picture: ImageSource, prediction: Prediction) -> None:
        drawn = draw_boxes(decode_image(picture).pixels, prediction.boxes, prediction.classes)
        write_atomically(target(Path(str(prediction.file)), prediction.frame), encode_jpeg(drawn, quality=90))

    return save
