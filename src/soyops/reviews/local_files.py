"""The review page for photos that lie on this machine. Each is copied into the queue only once it is opened."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from soyops.core.errors import InputError
from soyops.core.images import upright_jpeg
from soyops.reviews.capture import printable_name
from soyops.reviews.gallery import GalleryEntry
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.ranking import Ranking
from soyops.reviews.records import Capture
from soyops.reviews.service import THUMBNAIL_SIDE, NextPhoto, QueueSummary, ReviewService
from soyops.reviews.settings import EvolutionSettings

CAPTURE_SIDE = 96  # enough for a capture's thumbnail
_log = logging.getLogger(__name__)


class LocalFile(NamedTuple):
    path: Path
    sha256: str
    name: str


class _Unreadable(InputError):
    pass


class LocalFilesReviewService(ReviewService, ABC):
    def __init__(self, queue: Queue, settings: EvolutionSettings, title: str) -> None:
        super().__init__(queue.store, settings)
        self._queue, self._title, self._lock = queue, title, threading.Lock()
        self._files: dict[str, LocalFile] = {}  # by review id, in the order in which they are offered
        queue.declare()

    def summaries(self) -> list[QueueSummary]:
        return [self._survey(self._queue, self._queue.contents())[0]]

    def capture(self, review_id: str) -> Capture:
        with self._lock:
            if file := self._unopened(review_id):
                with self._reading(review_id, file):
                    self._copy(review_id, file)
        return super().capture(review_id)

    def next_photo(self, key: str, tab: str, passed: Collection[str]) -> NextPhoto:
        while True:
            with suppress(_Unreadable):
                return super().next_photo(key, tab, passed)

    def thumbnail(self, review_id: str) -> bytes:
        if file := self._unopened(review_id):
            with self._reading(review_id, file):
                return self._thumbnail_of(file)
        return super().thumbnail(review_id)

    @abstractmethod
    def _copy(self, review_id: str, file: LocalFile) -> None:
        """Into the queue, with the boxes to start from."""

    def _thumbnail_of(self, file: LocalFile) -> bytes:
        return upright_jpeg(file.path, THUMBNAIL_SIDE)

    def _unopened(self, review_id: str) -> LocalFile | None:
        return None if self._queue.capture(review_id) else self._files.get(review_id)

    def _survey(self, queue: Queue, contents: Contents) -> tuple[QueueSummary, Ranking]:
        summary, ranking = super()._survey(queue, contents)
        return summary.model_copy(update={"model": self._title, "new": 0, "needed": None}), ranking

    def _entry_without_capture(self, review_id: str) -> GalleryEntry | None:
        file = self._files.get(review_id)
        return file and GalleryEntry(review_id=review_id, file=printable_name(file.name), state="waiting")

    @contextmanager
    def _reading(self, review_id: str, file: LocalFile) -> Iterator[None]:
        """A photo that is damaged, or has left its folder, is not offered again."""
        try:
            yield
        except InputError as error:
            _log.warning("Passed over %s: %s", file.path, error)
            self._files.pop(review_id, None)
            raise _Unreadable(str(error)) from None
