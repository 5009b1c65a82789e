"""Telling a camera's stream from separate photos, where their names do not: a tablet calls every photo image.jpg."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

from soyops.core.schema import Frozen
from soyops.data.overlap import Overlap, View, compare, read_view
from soyops.reviews.queue import Gone, Queue
from soyops.reviews.records import Capture, as_boxes

_RECENT = 4  # uploads that a new one is compared with
_FEATURES = 1000
_MAX_PAUSE = timedelta(seconds=5)


class Upload(Frozen):
    review_id: str
    time: datetime
    number: int  # among the queue's unnamed uploads, from 1
    first: int  # the number of the first upload of its sequence
    frame: int = 0  # its place in that sequence
    moved: bool = False  # it overlaps an earlier frame, and the camera has moved


class _Recent(Frozen):
    uploads: list[Upload] = []  # the latest first


def is_unnamed(file: str | None) -> bool:
    return not re.search(r"[\d/]", file or "")


class UploadSequences:
    """The latest uploads are kept in the store, since a stream's frames may go to different replicas."""

    def __init__(self) -> None:
        self._stored_view = lru_cache(2 * _RECENT)(_stored_view)

    def place(self, queue: Queue, review_id: str, capture: Capture, content: bytes) -> Upload:
        key, view = f"{queue.folder}/uploads.json", _view(capture, content)
        with queue.store.lock(f"uploads-{queue.key}"):
            recent = _Recent.model_validate_json(queue.store.read(key) or b"{}").uploads
            number = recent[0].number + 1 if recent else 1
            earlier, overlap = self._overlapped(queue, recent, view) or (_moving(recent, capture.time), Overlap.NONE)
            first = earlier.first if earlier else number
            frame = max((one.frame + 1 for one in recent if one.first == first), default=0)
            moved = overlap >= Overlap.MOVED
            upload = Upload(
                review_id=review_id, time=capture.time, number=number, first=first, frame=frame, moved=moved
            )
            queue.store.write(key, _Recent(uploads=[upload, *recent][:_RECENT]).model_dump_json().encode())
        return upload

    def _overlapped(self, queue: Queue, recent: list[Upload], view: View) -> tuple[Upload, Overlap] | None:
        for upload in recent:
            with suppress(Gone):
                if overlap := compare(self._stored_view(queue, upload.review_id), view):
                    return upload, overlap
        return None


def _moving(recent: list[Upload], time: datetime) -> Upload | None:
    """A moving camera's stream goes on past a few frames that cannot be aligned, unless it has paused."""
    if recent and time - recent[0].time <= _MAX_PAUSE:
        return next((one for one in recent if one.moved and one.first == recent[0].first), None)
    return None


def _view(capture: Capture, content: bytes) -> View:
    return read_view(content, as_boxes(capture.detections, capture.classes), _FEATURES)


def _stored_view(queue: Queue, review_id: str) -> View:
    if not (capture := queue.capture(review_id)):
        raise Gone
    return _view(capture, queue.photo(review_id))
