"""Labelling a folder: its photos enter a queue one by one, and their reviews go into the workspace's data set."""

import math
import tempfile
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.files import file_sha256, name_within
from soyops.core.images import decode_image, find_photos
from soyops.core.text import counted
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, spread_over
from soyops.data.grouping import series_named
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.reviews.capture import describe, proposals
from soyops.reviews.class_list import include_classes
from soyops.reviews.local_files import CAPTURE_SIDE, LocalFile, LocalFilesReviewService
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.ranking import Ranking
from soyops.reviews.records import class_name
from soyops.reviews.reviewed import as_source, reviewed_photos
from soyops.versioning.versions import DATA_FOLDER
from soyops.workflows.add_data import add_labelled
from soyops.workflows.correct import save_corrections
from soyops.workflows.suggest import suggested_order
from soyops.workspace.context import Context

_STRETCHES, _LEAST_STRETCH = 10, 20


def label_queue(context: Context) -> Queue:
    """The workspace's own, whatever its model is called and whatever it shares."""
    return Queue.of(context.local_store, "labels", None)


class FolderReviewService(LocalFilesReviewService):
    """The photos of a folder that are neither in the data set nor reviewed.

    A photo's review id follows from its content and the model. So a page can still save after the command was started
    again, and nobody accepts one model's boxes after looking at another's.
    """

    def __init__(self, context: Context, folder: Path, detector: Detector | None, classes: list[str]) -> None:
        if not folder.is_dir() or not (paths := find_photos(folder)):
            raise InputError(f"{folder} is not a folder with photos in it. Check the path.")
        data = context.folder / DATA_FOLDER
        super().__init__(label_queue(context), context.settings.evolution, folder.absolute().name)
        self._detector = detector
        stored = load_dataset(data) if (data / INDEX_FILE).exists() else Dataset((), ())
        in_data_set, model = {photo.sha256 for photo in stored.photos}, detector.bundle.sha256 if detector else ""
        patterns, suggested = [context.settings.data.group_by], suggested_order(context)
        hashed = zip(paths, map_in_threads(file_sha256, paths), strict=True)
        files = [LocalFile(path, sha256, name_within(folder, path)) for path, sha256 in hashed]
        for file in sorted(_varied(files, patterns), key=lambda file: suggested.get(file.sha256, len(suggested))):
            if file.sha256 not in in_data_set:
                self._files.setdefault(self._queue.new_id(file.sha256 + model), file)
        known = [*(detector.classes if detector else ()), *classes, *stored.classes]
        roles = context.settings.roles
        include_classes(self._queue, map(class_name, known or [*roles.seeds, *roles.crop]))

    def _rank(self, queue: Queue, contents: Contents) -> Ranking:
        """Reopened photos, and then the folder's: as suggested, or else from each video or plot in turn."""
        reviews = queue.reviews(contents)
        captures = queue.captures(one for one, revision in contents.revisions.items() if revision)
        taken = {capture.sha256 for capture in captures.values()}
        fresh = [one for one, file in list(self._files.items()) if file.sha256 not in taken]
        return Ranking([*sorted(captures.keys() - reviews.keys()), *fresh], skipped=[])

    def _copy(self, review_id: str, file: LocalFile) -> None:
        detector, options, path = self._detector, PredictOptions(), file.path
        image = detector.decode(path, options) if detector else decode_image(path, CAPTURE_SIDE)
        found = proposals(detector.detect(image, options), detector) if detector else []
        capture = describe(
            content := path.read_bytes(),
            image,
            file.name,
            version=detector.version if detector else None,
            classes=tuple(map(class_name, detector.classes)) if detector else (),
            detections=[one.model_copy(update={"label": class_name(one.label)}) for one in found],
        )
        self._queue.add(review_id, capture, content)


def _varied(files: list[LocalFile], patterns: list[str | None]) -> list[LocalFile]:
    """From each video or plot in turn. Neighbours are alike whatever their names say, so they are far apart too."""
    stretch = max(_LEAST_STRETCH, math.ceil(len(files) / _STRETCHES))
    apart = [files[place] for place in spread_over(range(len(files)), lambda place: place // stretch)]
    return spread_over(apart, lambda file: series_named(file.name, patterns)[0])


def save_labels(context: Context) -> list[str]:
    """Adds the reviews that the data set lacks. Returns what the user should know."""
    return [*_save_folder_labels(context), *save_corrections(context)]


def _save_folder_labels(context: Context) -> list[str]:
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
        messages.append(
            f"{counted(len(late), 'discarded photo')} had been saved before, and stays in the data set. "
            "`soyops data remove` takes it out."
        )
    if any(review.gives_labels for review in untaken.values()):
        with tempfile.TemporaryDirectory() as scratch:
            labelled = as_source(reviewed_photos(queue, untaken, Path(scratch)), context.settings.data.classes)
            messages += add_labelled(context.folder, labelled, context.settings.data).messages
    if untaken:
        queue.note_taken(contents)
    return messages
