"""Predicting on files, and putting them into a field's queue."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from soyops.data.problems import counted
from soyops.evolution.capturing import Capturer, Shot
from soyops.images import ImageSource, file_name, upright_jpeg
from soyops.inference.batch import OnPrediction, folder_of
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.inference.question import Question
from soyops.workspace import find_settings, find_store

_FRAMES_A_CAPTURE = 15


@contextmanager
def capturing(
    detector: Detector,
    question: Question,
    field: str,
    source: Path,
    then: OnPrediction | None,
    notify: Callable[[str], None],
) -> Iterator[tuple[Callable[[ImageSource], Prediction], OnPrediction]]:
    """The two steps for `predict_each`. At the end, it says what was queued."""
    outcomes: list[str] = []
    capturer, latest = Capturer(find_store(), find_settings(), outcomes.append), threading.local()
    above = folder_of(source).absolute().parent

    def detect(picture: ImageSource) -> Prediction:
        latest.image = detector.decode(picture, question)
        return detector.detect(latest.image, question, file_name(picture), near_misses=True)

    def capture(picture: ImageSource, prediction: Prediction) -> Prediction:
        if then:
            then(picture, prediction)
        path, review_id = Path(str(prediction.file)), None
        name, frame = path.absolute().relative_to(above).as_posix(), prediction.frame
        if prediction.is_mosaic:  # too large to review as one photo
            return replace(prediction, review={"field": field, "review_id": None})
        if frame is None:
            review_id = capturer.offer(field, Shot(path.read_bytes(), name, latest.image, prediction, detector), True)
        elif frame % _FRAMES_A_CAPTURE == 0:
            content, name = upright_jpeg(picture, quality=95), f"{name}_frame{frame:06}.jpg"
            review_id = capturer.offer(field, Shot(content, name, latest.image, prediction, detector), True)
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
