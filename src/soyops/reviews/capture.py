"""Putting photos and their predictions into a field's queue, in a thread that no answer waits for."""

import hashlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from soyops.core.files import PHOTO_SUFFIXES
from soyops.core.images import DecodedImage
from soyops.data.formats.listing import suffix_of
from soyops.data.inspection import facts_of
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.reviews.field_split import split_of_named, split_of_upload
from soyops.reviews.queue import Queue
from soyops.reviews.quota import MAX_WAITING, trim
from soyops.reviews.ranking import informativeness_of
from soyops.reviews.records import Capture, Labelled, Subject, now
from soyops.reviews.settings import EvolutionSettings
from soyops.reviews.uploads import UploadSequences, is_unnamed
from soyops.storage.base import Store

MAX_FIELDS = 500
_MAX_UNSAVED_BYTES = 200_000_000
_TRIMS_PER_QUOTA = 50
_MAX_NAME = 240
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictedPhoto:
    content: bytes
    file: str | None
    image: DecodedImage
    prediction: Prediction
    detector: Detector

    @property
    def held_bytes(self) -> int:
        return len(self.content) + self.image.pixels.nbytes


def printable_name(file: str) -> str:
    """It may become a file's name again, in an export."""
    return "".join(letter if letter.isprintable() else "_" for letter in file.replace("\\", "/"))[-_MAX_NAME:]


def describe(content: bytes, image: DecodedImage, file: str, **rest: Any) -> Capture:
    facts = facts_of(hashlib.sha256(content).hexdigest(), image)._asdict()
    del facts["orientation"], facts["taken"]
    name = printable_name(file)
    name += "" if suffix_of(name) in PHOTO_SUFFIXES else facts["suffix"]
    return Capture(file=name, time=now(), **facts, **rest)


def proposals(prediction: Prediction, detector: Detector) -> list[Labelled]:
    model = f"{detector.identity.model}:{detector.version}" if detector.version else "a SoyOps model"

    def proposal(one: dict[str, Any]) -> Labelled:
        rings = [ring for ring in one.get("outline", ()) if len(ring) > 2]
        outline: dict[str, Any] = {"outline": rings, "outlined_by": model} if rings else {}
        return Labelled.model_construct(label=one["label"], score=one["score"], xyxy=one["xyxy"], **outline)

    return list(map(proposal, prediction.detections))


class Capturer:
    """`on_outcome` is told `kept`, `dropped` or `failed` for each photo."""

    def __init__(
        self, store: Store, settings: EvolutionSettings, group_by: str | None, on_outcome: Callable[[str], None]
    ) -> None:
        self._store, self._settings, self._group_by, self._on_outcome = store, settings, group_by, on_outcome
        self._thread, self._room = ThreadPoolExecutor(1), threading.Condition()
        self._unsaved_bytes = 0
        self._queues: dict[str, Queue] = {}
        self._sequences = UploadSequences()
        self._untrimmed = 1.0  # at 1, the queues are trimmed
        self._failure = ""

    def offer(self, field: str, predicted: PredictedPhoto, wait: bool = False) -> str | None:
        """The review id. None while the store is too far behind, unless it may wait."""
        with self._room:
            if not self._room.wait_for(lambda: self._unsaved_bytes < _MAX_UNSAVED_BYTES, None if wait else 0):
                self._on_outcome("dropped")
                return None
            self._unsaved_bytes += predicted.held_bytes
        queue = Queue(self._store, Subject(model=str(predicted.detector.identity.model), field=field))
        review_id = queue.new_id()
        self._thread.submit(self._keep, queue, review_id, predicted)
        return review_id

    def queue_key(self, model: str, field: str) -> str | None:
        """None until the field is known to have a queue. There are at most MAX_FIELDS."""
        key = Queue(self._store, Subject(model=model, field=field)).key
        return key if key in self._queues else None

    def close(self) -> None:
        """Saves the photos that it still holds."""
        if self._queues or self._unsaved_bytes:
            self._thread.submit(self._trim)
        self._thread.shutdown()

    def _keep(self, queue: Queue, review_id: str, predicted: PredictedPhoto) -> None:
        try:
            queue = self._declared(queue)
            queue.add(review_id, self._capture(queue, review_id, predicted), predicted.content)
            self._on_outcome("kept")
            self._failure = ""
            self._untrimmed += _TRIMS_PER_QUOTA * max(len(predicted.content) / self._quota_bytes, 1 / MAX_WAITING)
            if self._untrimmed >= 1:
                self._trim()
        except Exception as error:
            self._on_outcome("failed")
            if self._failure != type(error).__name__:
                _log.error("Photos are not being kept for review: %s", error)
            self._failure = type(error).__name__
        finally:
            with self._room:
                self._unsaved_bytes -= predicted.held_bytes
                self._room.notify_all()

    def _declared(self, queue: Queue) -> Queue:
        if queue.key not in self._queues:
            self._queues = {one.key: one for one in Queue.every(self._store)} | self._queues
            if queue.key not in self._queues and len(self._queues) >= MAX_FIELDS:
                raise OSError(f"there are {MAX_FIELDS} fields already")
            queue.declare()
        return self._queues.setdefault(queue.key, queue)

    def _capture(self, queue: Queue, review_id: str, predicted: PredictedPhoto) -> Capture:
        capture = describe(
            predicted.content,
            predicted.image,
            predicted.file or "",
            version=predicted.detector.version,
            classes=predicted.detector.classes,
            detections=proposals(predicted.prediction, predicted.detector),
            informativeness=informativeness_of(
                predicted.image.pixels, predicted.prediction, predicted.detector.bundle.manifest
            ),
        )
        file, gap_frames = capture.file, self._settings.gap_frames
        if is_unnamed(predicted.file):
            upload = self._sequences.place(queue, review_id, capture, predicted.content)
            file = file if predicted.file else f"upload {upload.number}{capture.suffix}"
            group, split = split_of_upload(queue.split_key, upload.first, upload.frame, gap_frames)
        else:
            group, split = split_of_named(queue.split_key, file, capture.sha256, [self._group_by], gap_frames)
        return capture.model_copy(update={"file": file, "group": group, "split": split})

    def _trim(self) -> None:
        self._untrimmed = 0
        self._queues = {one.key: one for one in Queue.every(self._store)} | self._queues
        for _ in range(trim(self._queues.values(), self._quota_bytes)):
            self._on_outcome("dropped")

    @property
    def _quota_bytes(self) -> float:
        return self._settings.quota_megabytes * 1e6
