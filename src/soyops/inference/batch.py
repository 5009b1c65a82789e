"""A detector over many files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soyops.errors import InputError
from soyops.files import list_files, require_file
from soyops.images import PHOTO_SUFFIXES, ImageSource
from soyops.inference.prediction import Prediction
from soyops.inference.threads import map_in_threads
from soyops.inference.video import VIDEO_SUFFIXES, Frame, is_video, read_frames

OnPrediction = Callable[[ImageSource, Prediction], Prediction | None]  # it may give a fuller one


@dataclass(frozen=True)
class Batch:
    predictions: list[Prediction]
    failures: dict[str, str]  # file: cause and remedy

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": [prediction.to_dict() for prediction in self.predictions],
            "failed": [{"file": file, "error": error} for file, error in self.failures.items()],
        }


def files_at(path: Path) -> tuple[list[Path], list[Path]]:
    """Those to read, and the videos that are left out: among photos, they are mostly a phone's live-photo clips."""
    if not path.is_dir():
        require_file(path)
        return [path], []
    listed = sorted(path / file for file in list_files(path))
    if not (files := [file for file in listed if file.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES]):
        raise InputError(f"{path} holds no photos. Their names must end in {', '.join(sorted(PHOTO_SUFFIXES))}.")
    photos, videos = [file for file in files if not is_video(file)], [file for file in files if is_video(file)]
    return (photos, videos) if photos else (videos, [])


def predict_files(
    detect: Callable[[ImageSource], Prediction], files: Iterable[Path], on_prediction: OnPrediction | None = None
) -> Batch:
    failures: dict[str, str] = {}

    def pictures() -> Iterator[tuple[Path, Frame | None]]:
        for file in files:
            try:
                yield from ((file, frame) for frame in read_frames(file)) if is_video(file) else [(file, None)]
            except InputError as error:
                failures[str(file)] = str(error)

    def attempt(picture: tuple[Path, Frame | None]) -> Prediction | None:
        file, frame = picture
        source = frame.pixels if frame else file
        try:
            prediction = detect(source)
        except InputError as error:
            failures[str(file)] = str(error)
            return None
        if frame:
            prediction = replace(prediction, file=str(file), frame=frame.number, seconds=frame.seconds)
        return (on_prediction and on_prediction(source, prediction)) or prediction

    predictions = [prediction for prediction in map_in_threads(attempt, pictures()) if prediction]
    return Batch(predictions, dict(sorted(failures.items())))
