"""Correcting the data set's own labels on the review page."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from soyops.core.boxes import Boxes
from soyops.core.images import decode_image
from soyops.core.outlines import Outlines
from soyops.data.classes import labels_digest
from soyops.data.dataset import Dataset, Photo
from soyops.data.merging import outline_digests
from soyops.data.selection import select_photos
from soyops.data.settings import ClassSettings
from soyops.data.store import StoredData, load_dataset, read_stored
from soyops.evaluation.audit import Suspect
from soyops.reviews.capture import describe
from soyops.reviews.class_list import include_classes
from soyops.reviews.gallery import GalleryEntry
from soyops.reviews.local_files import CAPTURE_SIDE, LocalFile, LocalFilesReviewService
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.ranking import Ranking
from soyops.reviews.records import Labelled, Review, as_labelled, class_name, now, proposer
from soyops.reviews.service import Hint, PhotoDetails, draw_thumbnail
from soyops.versioning.versions import DATA_FOLDER, current_pin
from soyops.workflows.add_data import add_labelled
from soyops.workspace.context import Context

_UNMOVED_PIXELS = 0.05


def correction_queue(context: Context) -> Queue:
    return Queue.of(context.local_store, "corrections", None)


class DatasetReviewService(LocalFilesReviewService):
    """Photos of the data set, with their labels.

    A review id follows from the photo and its labels, so an accepted photo stays done until its labels change.
    With `reopen`, it waits again.
    """

    def __init__(
        self,
        context: Context,
        dataset: Dataset,
        *,
        suspects: Sequence[Suspect] = (),
        classes: Sequence[str] = (),
        reopen: bool = False,
    ) -> None:
        super().__init__(queue := correction_queue(context), context.settings.evolution, "the data set")
        self._classes = tuple(map(class_name, dataset.classes))
        self._photos = {photo.sha256: photo for photo in dataset.photos}
        for photo in dataset.photos:
            digests = [labels_digest(photo.boxes, dataset.classes), *outline_digests(photo.boxes)]
            review_id = queue.new_id(photo.sha256 + "".join(digests))
            self._files[review_id] = LocalFile(photo.path, photo.sha256, photo.name)
        self._hints: dict[str, list[Hint]] = defaultdict(list)
        for suspect in suspects:
            self._hints[suspect.sha256].append(_hint(suspect))
        include_classes(queue, [*self._classes, *map(class_name, classes)])
        contents = queue.contents()
        unsaved = queue.untaken(contents)
        for review_id, review in self._reviews(queue, contents).items():
            # A saved correction or discard whose photo is as it was before has been undone, as by a checkout.
            if review_id not in unsaved and (reopen or review.decision != "accept"):
                queue.append(review_id, Review(revision=review.revision + 1, decision="reopen", time=now()))

    def details(self, review_id: str, contents: Contents | None = None) -> PhotoDetails:
        details, hints = super().details(review_id, contents), self._hints.get(self.capture(review_id).sha256, [])
        return details.model_copy(update={"hints": hints, "reasons": list(dict.fromkeys(one.text for one in hints))})

    def _reviews(self, queue: Queue, contents: Contents) -> dict[str, Review]:
        return {one: review for one, review in queue.reviews(contents).items() if one in self._files}

    def _rank(self, queue: Queue, contents: Contents) -> Ranking:
        done = queue.reviews(contents)
        return Ranking([one for one in list(self._files) if one not in done], skipped=[])

    def _entry_without_capture(self, review_id: str) -> GalleryEntry | None:
        entry = super()._entry_without_capture(review_id)
        labels = self._labels(self._files[review_id]) if entry else []
        return entry and entry.model_copy(update={"counts": dict(Counter(box.label for box in labels))})

    def _thumbnail_of(self, file: LocalFile) -> bytes:
        return draw_thumbnail(self._queue, file.path, self._labels(file))

    def _copy(self, review_id: str, file: LocalFile) -> None:
        image, content = decode_image(file.path, CAPTURE_SIDE), file.path.read_bytes()
        capture = describe(
            content, image, file.name, version=None, classes=self._classes, detections=self._labels(file)
        )
        self._queue.add(review_id, capture, content)

    def _labels(self, file: LocalFile) -> list[Labelled]:
        photo = self._photos[file.sha256]
        return as_labelled(photo.boxes[~photo.boxes.ignore], self._classes, photo.outlined_by)


def reopen_photos(context: Context, names: Sequence[str], classes: Sequence[str]) -> DatasetReviewService:
    """With no names, all of them."""
    current_pin(context.folder)
    dataset = load_dataset(context.folder / DATA_FOLDER)
    chosen = replace(dataset, photos=tuple(select_photos(dataset.photos, names))) if names else dataset
    return DatasetReviewService(context, chosen, classes=classes, reopen=bool(names))


def open_suspects(context: Context, dataset: Dataset, suspects: Sequence[Suspect]) -> DatasetReviewService:
    """In the order of their likeliest suspects."""
    by_hash = {photo.sha256: photo for photo in dataset.photos}
    photos = tuple(by_hash[sha256] for sha256 in dict.fromkeys(one.sha256 for one in suspects))
    return DatasetReviewService(context, replace(dataset, photos=photos), suspects=suspects)


def _hint(suspect: Suspect) -> Hint:
    text = {
        "missed": f"missed {suspect.suggested_label}?",
        "wrong class": f"{suspect.suggested_label}, not {suspect.label}?",
        "badly placed": f"{suspect.label} badly placed?",
    }
    return Hint(text=text[suspect.kind], xyxy=suspect.suggested_xyxy)


def save_corrections(context: Context) -> list[str]:
    """Makes one data version of the corrections and discards that the data set lacks. Returns what to tell the user."""
    queue, messages = correction_queue(context), []
    contents = queue.contents()
    untaken = queue.untaken(contents)
    captures = queue.captures(untaken)
    latest = {captures[one].sha256: untaken[one] for one in sorted(captures, key=lambda one: untaken[one].time)}
    corrections = {sha256: review.detections for sha256, review in latest.items() if review.decision == "correct"}
    discarded = {sha256 for sha256, review in latest.items() if review.decision == "discard"}
    if corrections or discarded:
        settings = context.settings.data
        corrected = _corrected(read_stored(context.folder / DATA_FOLDER), corrections, settings.classes)
        messages = add_labelled(context.folder, corrected, settings, discarded).messages
    if untaken:
        queue.note_taken(contents)
    return messages


def _corrected(stored: StoredData, corrections: Mapping[str, list[Labelled]], settings: ClassSettings) -> Dataset:
    """What the page does not show stays: ignore regions, dropped classes, and each label's spelling in its source."""
    drawn = {settings.label_for(box.label) for boxes in corrections.values() for box in boxes}
    labels = sorted({*stored.labelled.classes, *drawn})
    shown_as = np.array([class_name(name) if (name := stored.class_of_label.get(one)) else "" for one in labels])

    def corrected(photo: Photo) -> Photo:
        old, new = photo.boxes, []
        classes = shown_as[old.class_ids]
        kept = old.ignore | (classes == "")
        hides_outline = old.all_outlines.present[kept].any()
        rings: list[Sequence[ArrayLike]] = list(old.all_outlines.rings())
        for box in corrections[photo.sha256]:
            same = ~kept & (classes == box.label) & (np.abs(old.xyxy - box.xyxy).max(axis=1) <= _UNMOVED_PIXELS)
            if same.any():
                kept[row := same.argmax()] = True
                rings[row] = box.outline or ()
            else:
                new.append(box)
        added = Boxes([box.xyxy for box in new], [labels.index(settings.label_for(box.label)) for box in new])
        outlines = Outlines.join([Outlines.of(rings)[kept], Outlines.of([box.outline or () for box in new])])
        origin = proposer(corrections[photo.sha256]) or (photo.outlined_by if hides_outline else None)
        return replace(photo, boxes=Boxes.join([old[kept], added]).replace(outlines=outlines), outlined_by=origin)

    photos = stored.labelled.with_classes(labels).photos
    return Dataset(tuple(labels), tuple(corrected(photo) for photo in photos if photo.sha256 in corrections))
