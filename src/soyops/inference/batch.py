"""A detector over many files."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soyops.core.errors import InputError, optional_library
from soyops.core.files import PHOTO_SUFFIXES, expand_home, list_files, require_file, why_not_a_file
from soyops.core.images import ImageSource
from soyops.core.threads import map_in_threads
from soyops.inference.options import KeyframeOptions, PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.video import Frame, is_video, read_frames
from soyops.inference.video_counts import VideoPrediction, count_video

if TYPE_CHECKING:
    import pandas

Detect = Callable[..., Prediction]  # it takes a picture and, for a keyframe, `options`
OnPrediction = Callable[[ImageSource, Prediction], Prediction | None]  # it may give a fuller one


@dataclass(frozen=True)
class Batch:
    predictions: list[Prediction]  # of photos, and of videos' keyframes
    failures: dict[str, str]  # file: cause and remedy
    videos: list[VideoPrediction] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": [prediction.to_dict() for prediction in self.predictions],
            **({"videos": [video.to_dict() for video in self.videos]} if self.videos else {}),
            "failed": [{"file": file, "error": error} for file, error in self.failures.items()],
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A row per object, with its file."""
        photos = [prediction for prediction in self.predictions if prediction.boxes.tracks is None]
        library, tables = optional_library("pandas"), [one.to_pandas() for one in (*photos, *self.videos)]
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


def predict_files(detect: Detect, files: Iterable[Path], tracking: KeyframeOptions | None = None) -> Batch:
    """Without `tracking`, a video's frames are taken for photos."""
    failures: dict[str, str] = {}
    predictions, videos = list[Prediction](), list[VideoPrediction]()
    for are_videos, group in itertools.groupby(files, is_video):
        if are_videos and tracking:
            videos += (counted := list(count_videos(detect, tracking, group, failures)))
            predictions += [frame for video in counted for frame in video.frames]
        else:
            predictions += predict_each(detect, group, failures)
    return Batch(predictions, dict(sorted(failures.items())), videos)


def count_videos(
    detect: Detect,
    options: PredictOptions,
    files: Iterable[Path],
    failures: dict[str, str],
    on_prediction: OnPrediction | None = None,
) -> Generator[VideoPrediction, None, None]:
    """A video that cannot be read, or only in part, joins `failures`."""
    for file in files:
        try:
            with closing(read_frames(file)) as frames:
                video = count_video(frames, keyframe_answerer(detect, options, str(file), on_prediction))
        except InputError as error:
            failures[str(file)] = str(error)
            continue
        if video.failure:
            failures[str(file)] = video.failure
        yield video


def keyframe_answerer(
    detect: Detect, options: PredictOptions, file: str | None, on_prediction: OnPrediction | None = None
) -> Callable[[Frame, int | None], Prediction]:
    def at_scale(pixels: ImageSource, tile_size: int | None) -> Prediction:
        """Where that size no longer fits, the scale is searched for again."""
        if tile_size and not options.is_mosaic:
            with suppress(InputError):
                found = detect(pixels, options=options.model_copy(update={"tile_size": tile_size}))
                if not found.warnings:
                    return found
        return detect(pixels, options=options)

    return lambda frame, size: _answer_frame(partial(at_scale, tile_size=size), file, frame, on_prediction)


def _answer_frame(detect: Detect, file: str | None, frame: Frame, on_prediction: OnPrediction | None) -> Prediction:
    prediction = replace(detect(frame.pixels), file=file, frame=frame.number, seconds=frame.seconds)
    return (on_prediction and on_prediction(frame.pixels, prediction)) or prediction


def predict_each(
    detect: Callable[[ImageSource], Prediction],
    files: Iterable[Path],
    failures: dict[str, str],
    on_prediction: OnPrediction | None = None,
    next_frame: Mapping[str, int] | None = None,
) -> Generator[Prediction, None, None]:
    """Each photo and each frame by itself, in order. A file that cannot be read joins `failures`.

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
        try:
            if frame:
                return _answer_frame(detect, str(file), frame, on_prediction)
            prediction = detect(file)
        except InputError as error:
            failures[str(file)] = str(error)
            return None
        return (on_prediction and on_prediction(file, prediction)) or prediction

    with closing(map_in_threads(attempt, pictures())) as predictions:
        yield from filter(None, predictions)
