"""A detector over many files."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soyops.core.errors import InputError, optional_library
from soyops.core.files import PHOTO_SUFFIXES, expand_home, list_files, require_file, why_not_a_file
from soyops.core.images import ImageSource
from soyops.core.threads import map_in_threads
from soyops.inference.prediction import Prediction
from soyops.inference.video import Frame, is_video, read_frames

if TYPE_CHECKING:
    import pandas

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

    def to_pandas(self) -> "pandas.DataFrame":
        """A row per object, with its file."""
        library, tables = optional_library("pandas"), [prediction.to_pandas() for prediction in self.predictions]
        return library.concat(tables, ignore_index=True) if tables else library.DataFrame()


def files_at(path: Path) -> tuple[list[Path], list[str]]:
    """The files to read, and notes on what is left out."""
    if not path.is_dir():
        require_file(path)
        return [path], []
    photos, videos, notes = [], [], []
    for file in sorted(path / name for name in list_files(path)):
        if file.suffix.lower() in PHOTO_SUFFIXES:
            photos.append(file)
        elif is_video(file):
            videos.append(file)
        elif file.is_symlink() and not file.exists():  # perhaps to a folder on a drive that is not plugged in
            notes.append(f"{file} {why_not_a_file(file)}")
    if not (photos or videos):
        ends = ", ".join(sorted(PHOTO_SUFFIXES))
        raise InputError("\n".join([*notes, f"{path} holds no photos. Their names must end in {ends}."]))
    if photos and videos:  # mostly a phone's live-photo clips
        notes.append(f"Videos among photos are left out: {len(videos)} here. To count {videos[0]}, name it by itself.")
    return photos or videos, notes


def files_named(paths: object) -> list[Path]:
    """By one path or by several. Among several, a missing file is kept, to fail by itself."""
    if isinstance(paths, str | os.PathLike):
        return files_at(Path(expand_home(paths)))[0]
    files = []
    for one in paths if isinstance(paths, Iterable) else [paths]:
        if not isinstance(one, str | os.PathLike):
            raise InputError("batch takes a path or a list of paths. For photos in memory, call the detector itself.")
        path = Path(expand_home(one))
        files += files_at(path)[0] if path.is_dir() else [path]
    return files


def folder_of(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def predict_files(detect: Callable[[ImageSource], Prediction], files: Iterable[Path]) -> Batch:
    failures: dict[str, str] = {}
    predictions = list(predict_each(detect, files, failures))
    return Batch(predictions, dict(sorted(failures.items())))


def predict_each(
    detect: Callable[[ImageSource], Prediction],
    files: Iterable[Path],
    failures: dict[str, str],
    on_prediction: OnPrediction | None = None,
    next_frame: Mapping[str, int] | None = None,
) -> Generator[Prediction, None, None]:
    """In order. A file that cannot be read joins `failures`.

    `next_frame` names the files that were begun before: a photo is passed over, and a video goes on from there.
    """
    begun = dict(next_frame or {})

    def pictures() -> Iterator[tuple[Path, Frame | None]]:
        for file in files:
            if is_video(file):
                try:
                    yield from ((file, frame) for frame in read_frames(file, begun.get(str(file), 0)))
                except InputError as error:
                    failures[str(file)] = str(error)
            elif str(file) not in begun:
                yield file, None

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

    with closing(map_in_threads(attempt, pictures())) as predictions:
        yield from filter(None, predictions)
