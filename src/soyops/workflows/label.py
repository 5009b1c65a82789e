"""Labelling a folder: its photos enter a queue one by one, and their reviews go into the workspace's data set."""

import logging
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from soyops.core.errors import InputError
from soyops.core.files import file_sha256
from soyops.core.images import decode_image, find_photos, upright_jpeg
from soyops.core.text import counted
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.reviews.capture import describe, printable_name
from soyops.reviews.class_list import include_classes
from soyops.reviews.gallery import GalleryEntry
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.ranking import Ranking
from soyops.reviews.records import Batch, Capture, Labelled, class_name
from soyops.reviews.reviewed import as_source, reviewed_photos
from soyops.reviews.service import THUMBNAIL_SIDE, NextPhoto, QueueSummary, ReviewService
from soyops.versioning.versions import DATA_FOLDER
from soyops.workflows.add_data import add_labelled
from soyops.workspace.context import Context

_THUMBNAIL_SOURCE_SIDE = 96
_log = logging.getLogger(__name__)


class _File(NamedTuple):
    path: Path
    sha256: str


class _Unreadable(InputError):
    pass


def label_queue(context: Context) -> Queue:
    """The workspace's own, whatever its model is called and whatever it shares."""
    return Queue.of(context.local_store, "labels", None)


class FolderReviewService(ReviewService):
    """The photos of a folder that are neither in the data set nor reviewed. Each is copied only once it is opened.

    A photo's review id follows from its content and the model. So a page can still save after the command was started
    again, and nobody accepts one model's boxes after looking at another's.
    """

    def __init__(self, context: Context, folder: Path, detector: Detector | None, classes: list[str]) -> None:
        if not folder.is_dir() or not (paths := find_photos(folder)):
            raise InputError(f"{folder} is not a folder with photos in it. Check the path.")
        data = context.folder / DATA_FOLDER
        super().__init__(context.local_store, context.settings.evolution)
        self._queue, self._folder, self._detector = label_queue(context), folder.absolute(), detector
        self._queue.declare()
        stored = load_dataset(data) if (data / INDEX_FILE).exists() else Dataset((), ())
        in_data_set, model = {photo.sha256 for photo in stored.photos}, detector.bundle.sha256 if detector else ""
        paths = sorted(paths)
        self._files: dict[str, _File] = {}  # by review id
        for path, sha256 in zip(paths, map_in_threads(file_sha256, paths), strict=True):
            if sha256 not in in_data_set:
                self._files.setdefault(self._queue.new_id(sha256 + model), _File(path, sha256))
        known = [*(detector.classes if detector else ()), *classes, *stored.classes]
        roles = context.settings.roles
        include_classes(self._queue, map(class_name, known or [*roles.seeds, *roles.crop]))
        self._lock = threading.Lock()

    def summaries(self) -> list[QueueSummary]:
        return [self._survey(self._queue, self._queue.contents())[0]]

    def capture(self, review_id: str) -> Capture:
        with self._lock:
            if (file := self._files.get(review_id)) and not self._queue.capture(review_id):
                with self._reading(review_id, file):
                    self._copy(review_id, file.path)
        return super().capture(review_id)

    def next_photo(self, key: str, tab: str, passed: Collection[str]) -> NextPhoto:
        while True:
            with suppress(_Unreadable):
                return super().next_photo(key, tab, passed)

    def thumbnail(self, review_id: str) -> bytes:
        if (file := self._files.get(review_id)) and not self._queue.capture(review_id):
            with self._reading(review_id, file):
                return upright_jpeg(file.path, THUMBNAIL_SIDE)
        return super().thumbnail(review_id)

    def _rank(self, queue: Queue, contents: Contents) -> Ranking:
        """Reopened photos, and then the folder's by name."""
        reviews = queue.reviews(contents)
        captures = queue.captures(one for one, revision in contents.revisions.items() if revision)
        taken = {capture.sha256 for capture in captures.values()}
        fresh = [one for one, file in list(self._files.items()) if file.sha256 not in taken]
        return Ranking([*sorted(captures.keys() - reviews.keys()), *fresh], skipped=[])

    def _survey(self, queue: Queue, contents: Contents) -> tuple[QueueSummary, Ranking]:
        summary, ranking = super()._survey(queue, contents)
        return summary.model_copy(update={"model": self._folder.name, "new": 0, "needed": None}), ranking

    def _entry_without_capture(self, review_id: str) -> GalleryEntry | None:
        file = self._files.get(review_id)
        return file and GalleryEntry(review_id=review_id, file=printable_name(self._name(file.path)), state="waiting")

    @contextmanager
    def _reading(self, review_id: str, file: _File) -> Iterator[None]:
        """A photo that is damaged, or has left the folder, is not offered again."""
        try:
            yield
        except InputError as error:
            _log.warning("Passed over %s: %s", file.path, error)
            self._files.pop(review_id, None)
            raise _Unreadable(str(error)) from None

    def _copy(self, review_id: str, path: Path) -> None:
        detector, options = self._detector, PredictOptions()
        image = detector.decode(path, options) if detector else decode_image(path, _THUMBNAIL_SOURCE_SIDE)
        found = detector.detect(image, options).detections if detector else []
        capture = describe(
            content := path.read_bytes(),
            image,
            self._name(path),
            version=detector.version if detector else None,
            classes=tuple(map(class_name, detector.classes)) if detector else (),
            detections=[Labelled(**one) for one in found],
        )
        self._queue.add(review_id, capture, content)

    def _name(self, path: Path) -> str:
        return path.absolute().relative_to(self._folder.parent).as_posix()


def save_labels(context: Context) -> list[str]:
    """Adds the reviews that the data set lacks. Returns what the user should know."""
    queue = label_queue(context)
    contents = queue.contents()
    untaken = queue.untaken(contents)
    if not any(review.detections for review in untaken.values()) and not (context.folder / DATA_FOLDER).exists():
        return []  # a first version needs a box
    saved = {one for batch in queue.batches(contents) for one in batch.revisions}
    messages = []
    if late := [
        one for one, review in untaken.items() if not review.gives_labels and one in saved and review.revision > 1
    ]:
        messages.append(f"{counted(len(late), 'discarded photo')} had been saved before, and stays in the data set.")
    if any(review.gives_labels for review in untaken.values()):
        with tempfile.TemporaryDirectory() as scratch:
            labelled = as_source(reviewed_photos(queue, untaken, Path(scratch)), context.settings.data.classes)
            messages += add_labelled(context.folder, labelled, context.settings.data).messages
    if untaken:
        queue.note_batch(Batch(version=None, revisions={k: v.revision for k, v in queue.reviews(contents).items()}))
    return messages
