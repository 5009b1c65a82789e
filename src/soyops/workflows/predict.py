"""Predicting on a photo, a video or a folder, from the checks before the work to the files after it."""

import hashlib
import itertools
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from soyops.core.errors import InputError
from soyops.core.files import file_stamp, write_atomically
from soyops.core.images import ImageSource, file_name, upright_jpeg
from soyops.core.provenance import source_hash
from soyops.core.text import counted, some
from soyops.inference.batch import OnPrediction, count_videos, files_at, folder_of, predict_each
from soyops.inference.detector import Detector
from soyops.inference.journal import UNFINISHED, Journal, journal_beside, resumable
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.processing import EVALUATION_MIN_SCORE
from soyops.inference.video import is_video
from soyops.inference.video_counts import VideoPrediction
from soyops.reports.coco_results import CocoResults
from soyops.reports.counts_table import for_screen
from soyops.reports.objects import ObjectsCsv
from soyops.reports.predictions import AnswersJson, CountsCsv, PredictionFormat, PreLabels, drawer
from soyops.reports.trial import Trial
from soyops.workspace.context import Context, is_bundle_path

FORMATS: dict[str, type[PredictionFormat]] = {
    "csv": CountsCsv,
    "objects": ObjectsCsv,
    "json": AnswersJson,
    "coco": CocoResults,
    "label-studio": PreLabels,
}
_EXAMPLES = 5
Notify = Callable[[str], None]
_FRAMES_PER_CAPTURE = 15


class Results:
    """A job's answers, which stay on disk until they are asked for."""

    def __init__(self, journal: Journal, formats: dict[str, PredictionFormat], noun: str, table: CountsCsv) -> None:
        self._journal, self._formats, self.noun, self._table = journal, formats, noun, table
        self.trial = table.trial
        self.failures: dict[str, str] = {}  # file: cause and remedy

    def __len__(self) -> int:
        return len(self._journal)

    def add(self, prediction: Prediction) -> dict[str, Any]:
        """Returns its entry in each format."""
        place = str(prediction.file) + ("" if prediction.frame is None else f" frame {prediction.frame}")
        entries = {name: form.entry(prediction) for name, form in self._formats.items()}
        warnings = [(place, warning.kind, warning.message) for warning in prediction.warnings]
        failure = prediction.failure if isinstance(prediction, VideoPrediction) else None
        record = entries | {"warnings": warnings, "failures": {prediction.file: failure} if failure else {}}
        self._journal.add(str(prediction.file), prediction.frame, record)
        return entries

    def entries(self, name: str) -> Iterator[Any]:
        return (record[name] for record in self._journal)

    def render(self, name: str) -> Iterator[bytes]:
        return self._formats[name].render(self.entries(name), self.failures)

    def rows(self) -> Iterator[dict[str, Any]]:
        """Those of the CSV. A file that failed has none of its own, but is noted in its sum."""
        return self._table.rows(self.entries("csv"), self.failures if self.trial.by else {})

    def table(self) -> tuple[list[str], list[list[str]]]:
        return for_screen(self.rows())

    def warnings(self) -> list[str]:
        """For each kind of warning: how many there are, and the first few. Then what the trial did not match."""
        counts: Counter[str] = Counter()
        examples: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for place, kind, message in itertools.chain.from_iterable(self.entries("warnings")):
            counts[kind] += 1
            if counts[kind] <= _EXAMPLES:
                examples[kind].setdefault(message, []).append(place)
        lines = []
        for kind, count in counts.items():
            rest = f", of which these are the first {_EXAMPLES}" if count > _EXAMPLES else ""
            lines.append(f"Warning ({kind}) for {counted(count, self.noun)}{rest}:")
            lines += [f"  {', '.join(places)}: {message}" for message, places in examples[kind].items()]
        return lines + self.trial.notes("video" if self.noun == "frame" else self.noun)


@dataclass(frozen=True)
class PredictionJob:
    context: Context
    source: Path
    model: str
    options: PredictOptions
    out: Path | None = None
    format: str | None = None  # by default, what the name of `out` ends in
    ids_from: Path | None = None
    draw: Path | None = None
    field: str | None = None
    names: str | None = None
    book: Path | None = None
    by: Sequence[str] = ()
    every_frame: bool = False  # a video's frames are taken for photos

    @contextmanager
    def run(self, notify: Notify, also: Iterable[str] = ()) -> Iterator[Results]:
        """Writes the outputs. Within the block, the results can `also` be had in those formats.

        With `out`, a job that is stopped goes on where it was when it is run again.
        """
        files, notes = files_at(self.source)
        for note in notes:
            notify(note)
        out_format = self._checked_format(files)
        trial = Trial.of_files(files, self.names, self.book, self.by)
        noun = "photo" if not is_video(files[0]) else "frame" if self.every_frame else "video"
        options = scoring = self.options.for_keyframes() if noun == "video" else self.options
        draw_video = self._video_drawer(files) if noun == "video" else None
        save_drawing = drawer(self.source, files, self.draw) if self.draw and not draw_video else None
        bundle, identity = self.context.open_model(self.model, self.field)
        detector = Detector(bundle, identity=identity, parallel=len(files) > 1 or is_video(files[0]))
        if waived := [name for name in detector.identity.waived if name in detector.classes]:
            notify(f"The gate waived {some(waived, len(waived))}, so their counts and totals may be far off.")
        names = sorted({*also, *filter(None, [out_format])})
        # mAP is the area under a curve that runs down to the lowest scores. Counts need the thresholds.
        if out_format == "coco" and options.min_score is None:
            scoring = options.model_copy(update={"min_score": EVALUATION_MIN_SCORE})
            options = scoring if names == ["coco"] and not (self.draw or self.field) else options
        again = None if options == scoring else partial(detector.answer, options=scoring)
        table = CountsCsv(trial, noun, detector.count_errors if options.intervals else None)
        if options.intervals and trial.by and not detector.count_errors.holds_for_sums:
            notify("Sums get no intervals, since all of this model's validation photos are from one group.")
        formats = {name: self._open_format(name, detector, files, table, again, notify) for name in names}

        with self._journal(detector, files, names, notify) as journal:
            results = Results(journal, formats, noun, table)
            with self._detecting(detector, options, save_drawing, notify) as (detect, then):
                if noun == "video":
                    for failures in results.entries("failures"):  # from before a stop
                        results.failures |= failures
                    left = [file for file in files if str(file) not in journal.next_frame]
                    predictions = _drawn(count_videos(detect, options, left, results.failures, then), draw_video)
                else:
                    predictions = predict_each(detect, files, results.failures, then, journal.next_frame)
                with closing(predictions):
                    self._collect(predictions, results, table if out_format == "csv" and not trial.by else None)
            results.failures = dict(sorted(results.failures.items()))
            if not results:
                raise InputError("\n".join(results.failures.values()))
            if self.out and out_format:
                formats[out_format].write(self.out, results.entries(out_format), results.failures)
            yield results

    def _video_drawer(self, files: list[Path]) -> Callable[[VideoPrediction], None] | None:
        if not self.draw:
            return None
        from soyops.reports.drawn_video import video_drawer

        return video_drawer(self.source, files, self.draw)

    def _checked_format(self, files: list[Path]) -> str | None:
        """Refuses now what could not be done after the work."""
        if (self.format and not self.out) or (self.ids_from and self.format != "coco"):
            raise InputError("--format needs --out, and --ids-from needs --format coco.")
        if self.field and is_bundle_path(self.model):
            raise InputError(
                "--field needs a registered model's name. To take a field's model along, export it with --field."
            )
        if not self.out:
            return None
        name = self.format or self.out.suffix.lower()[1:]
        if name not in FORMATS:
            raise InputError(f"{self.out}: end the name with .csv or .json, or give --format {'|'.join(FORMATS)}.")
        if is_video(files[0]) and name not in ("csv", "objects", "json"):
            raise InputError(f"{name} describes photos, and {files[0]} is a video. Write .csv or .json.")
        if name == "objects" and (self.by or self.options.intervals):
            raise InputError("A row per object has no place for --by or --intervals. Leave out --format.")
        if (self.names or self.book or self.options.intervals) and name not in ("csv", "objects", "json"):
            raise InputError(f"{name} has no place for --names, --book or --intervals. Write .csv or .json.")
        if self.book and os.path.realpath(self.book) == os.path.realpath(self.out):
            raise InputError(f"{self.out} is the field book. Give the output another name.")
        FORMATS[name].require_replaceable(self.out)
        UNFINISHED.require_replaceable(journal_beside(self.out))
        return name

    def _open_format(
        self,
        name: str,
        detector: Detector,
        files: list[Path],
        table: CountsCsv,
        again: Callable[[str], Prediction] | None,
        notify: Notify,
    ) -> PredictionFormat:
        model, top = detector.identity.model or self.model, folder_of(self.source)
        if name == "json":
            return AnswersJson(model, detector.version, table)
        if name == "objects":
            return ObjectsCsv(table.trial)
        if name == "label-studio":
            version = f"{model}:{detector.version}" if detector.version else model
            return PreLabels(top, detector.classes, version, self.options.outlines and detector.gives_outlines)
        if name == "coco":
            results = CocoResults(top, files, detector.classes, self.ids_from, again)
            if results.left_out:
                notify(f"{self.ids_from} has no category for {some(results.left_out)}, so those boxes are left out.")
            return results
        return table

    def _journal(
        self, detector: Detector, files: list[Path], formats: list[str], notify: Notify
    ) -> AbstractContextManager[Journal]:
        path, job = (journal_beside(self.out), self._fingerprint(detector, files, formats)) if self.out else (None, "")
        return resumable(path, job, {str(file): file_stamp(file) for file in files}, str(self.out), notify)

    def _fingerprint(self, detector: Detector, files: list[Path], formats: list[str]) -> str:
        """Of everything that shapes an answer, apart from the photo."""
        parts = [
            (source_hash([Path(__file__).parents[1]], []), detector.identity, detector.engine, detector.precision),
            (
                self.options,
                formats,
                bool(self.by),
                self.every_frame,
                self.field,
                self.draw and os.path.realpath(self.draw),
            ),
            (str(self.source), os.path.realpath(self.source), self.ids_from and file_stamp(self.ids_from)),
            files if "coco" in formats and not self.ids_from else None,  # their order gives the ids
        ]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    @contextmanager
    def _detecting(
        self, detector: Detector, options: PredictOptions, then: OnPrediction | None, notify: Notify
    ) -> Iterator[tuple[Callable[[ImageSource], Prediction], OnPrediction | None]]:
        if self.field and not options.is_mosaic:
            interval = _FRAMES_PER_CAPTURE if self.every_frame else 1  # keyframes are far enough apart
            with capturing(self.context, detector, options, self.field, self.source, interval, then, notify) as steps:
                yield steps
            return
        if self.field:
            notify("A mosaic is not queued for review.")
        yield partial(detector.answer, options=options), then

    def _collect(self, predictions: Iterable[Prediction], results: Results, table: CountsCsv | None) -> None:
        """A CSV is of use before it is complete, so it grows row by row. JSON and sums are not."""
        entries = map(results.add, predictions)
        if not (self.out and table):
            for _ in entries:
                pass
            return
        lines = table.render(itertools.chain(results.entries("csv"), (one["csv"] for one in entries)), {})
        if first := next(lines, None):
            write_atomically(self.out, first)
            with self.out.open("ab", buffering=0) as growing:
                growing.writelines(lines)


def _drawn(
    videos: Iterable[VideoPrediction], draw: Callable[[VideoPrediction], None] | None
) -> Generator[Prediction, None, None]:
    for video in videos:
        if draw:
            draw(video)
        yield video


@contextmanager
def capturing(
    context: Context,
    detector: Detector,
    options: PredictOptions,
    field: str,
    source: Path,
    frame_interval: int,
    then: OnPrediction | None,
    notify: Callable[[str], None],
) -> Iterator[tuple[Callable[[ImageSource], Prediction], OnPrediction]]:
    """The two steps for `predict_each`. At the end, it says what was queued."""
    from soyops.reviews.capture import Capturer, PredictedPhoto  # a field terminal lacks its libraries

    outcomes: list[str] = []
    settings, latest = context.settings, threading.local()
    capturer = Capturer(context.store, settings.evolution, settings.data.group_by, outcomes.append)
    above = folder_of(source).absolute().parent

    def detect(picture: ImageSource, options: PredictOptions = options) -> Prediction:
        latest.image = detector.decode(picture, options)
        return detector.detect(latest.image, options, file_name(picture), near_misses=True)

    def capture(picture: ImageSource, prediction: Prediction) -> Prediction:
        if then:
            then(picture, prediction)
        path, review_id = Path(str(prediction.file)), None
        name, frame = path.absolute().relative_to(above).as_posix(), prediction.frame
        if prediction.is_mosaic:  # too large to review as one photo
            return replace(prediction, review={"field": field, "review_id": None})
        if frame is None:
            review_id = capturer.offer(
                field, PredictedPhoto(path.read_bytes(), name, latest.image, prediction, detector), True
            )
        elif frame % frame_interval == 0:
            content, name = upright_jpeg(picture, quality=95), f"{name}_frame{frame:06}.jpg"
            review_id = capturer.offer(field, PredictedPhoto(content, name, latest.image, prediction, detector), True)
        return replace(prediction, review={"field": field, "review_id": review_id})

    try:
        yield detect, capture
    finally:
        capturer.close()
    counts = Counter(outcomes)
    note = f"Queued {counted(counts['kept'], 'photo')} for review in {field}."
    note += f" {counts['failed']:,} could not be kept." if counts["failed"] else ""
    note += f" The queues are full, so their last {counts['dropped']:,} were dropped." if counts["dropped"] else ""
    notify(note)
