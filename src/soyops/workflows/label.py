"""Labelling a folder: its photos enter a queue one by one, and their reviews go into the workspace's data set."""

import logging
import tempfile
import threading
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.files import file_sha256
from soyops.core.images import decode_image, find_photos
from soyops.core.text import counted
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.reviews.capture import describe
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.records import Batch, Labelled, class_name
from soyops.reviews.reviewed import as_source, reviewed_photos
from soyops.reviews.service import QueueSummary, ReviewService
from soyops.versioning.versions import DATA_FOLDER
from soyops.workflows.add_data import add_labelled
from soyops.workspace.context import Context

_THUMBNAIL_SOURCE_SIDE = 96
_log = logging.getLogger(__name__)


def label_queue(context: Context) -> Queue:
    """The workspace's own, whatever its model is called and whatever it shares."""
    return Queue.of(context.local_store, "labels", None)


class FolderReviewService(ReviewService):
    """The photos of a folder that are neither in the data set nor reviewed. Each is copied only once it is opened."""

    def __init__(self, context: Context, folder: Path, detector: Detector | None, classes: list[str]) -> None:
        if not folder.is_dir() or not (paths := find_photos(folder)):
            raise InputError(f"{folder} is not a folder with photos in it. Check the path.")
        data = context.folder / DATA_FOLDER
        super().__init__(context.local_store, context.settings.evolution)
        self._queue, self._folder, self._detector = label_queue(context), folder.absolute(), detector
        self._queue.declare()
        contents = self._queue.contents()
        for review_id, revision in contents.revisions.items():
            if not revision:  # left open last time, with older pre-labels
                self._queue.drop(review_id)
        stored = load_dataset(data) if (data / INDEX_FILE).exists() else Dataset((), ())
        reviewed = self._queue.captures(self._queue.reviews(contents))
        done = {photo.sha256 for photo in stored.photos} | {capture.sha256 for capture in reviewed.values()}
        distinct = dict(reversed(list(zip(map_in_threads(file_sha256, paths), paths, strict=True))))
        self._left = sorted(path for sha256, path in distinct.items() if sha256 not in done)
        known = [*(detector.classes if detector else ()), *stored.classes, *classes]
        roles = context.settings.roles
        self._classes = tuple(dict.fromkeys(map(class_name, known or [*roles.seeds, *roles.crop])))
        self._lock = threading.Lock()

    def summaries(self) -> list[QueueSummary]:
        return [self._survey(self._queue, self._queue.contents())[0]]

    def _survey(self, queue: Queue, contents: Contents) -> tuple[QueueSummary, list[str]]:
        reviews = queue.reviews(contents)
        opened = sorted(contents.revisions.keys() - reviews.keys())
        counts = {"waiting": len(opened) + len(self._left), "skipped": 0, "reviewed": len(reviews), "new": 0}
        return QueueSummary(queue=queue.key, model=self._folder.name, field=None, needed=None, **counts), opened

    def _more(self, queue: Queue) -> str | None:
        with self._lock:
            while self._left:
                try:
                    return self._add(self._left.pop(0))
                except InputError as error:
                    _log.warning("Passed over: %s", error)
        return None

    def _add(self, path: Path) -> str:
        detector, options = self._detector, PredictOptions()
        image = detector.decode(path, options) if detector else decode_image(path, _THUMBNAIL_SOURCE_SIDE)
        found = detector.detect(image, options).detections if detector else []
        content, name = path.read_bytes(), path.absolute().relative_to(self._folder.parent).as_posix()
        capture = describe(
            content,
            image,
            name,
            version=detector.version if detector else None,
            classes=self._classes,
            detections=[Labelled(**one) for one in found],
        )
        self._queue.add(review_id := self._queue.new_id(), capture, content)
        return review_id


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
