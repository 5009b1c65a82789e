"""Reviewed captures as labelled photos."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from soyops.core.files import write_atomically
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo
from soyops.data.settings import ClassSettings
from soyops.data.store import photo_file
from soyops.reviews.queue import Queue
from soyops.reviews.records import Review, as_boxes, proposer


def as_source(reviewed: Dataset, settings: ClassSettings) -> Dataset:
    """For adding to the data set. Reviewers name classes, and a source's labels are renamed on the way in."""
    labels = {name: settings.label_for(name) for name in reviewed.classes}
    photos = reviewed.with_classes(sorted(set(labels.values())), labels)
    return Dataset(photos.classes, tuple(replace(photo, split=None, field=None) for photo in photos.photos))


def reviewed_photos(queue: Queue, reviews: Mapping[str, Review], folder: Path) -> Dataset:
    """Their files go into `folder`. Of a photo that was sent twice, the last review stands."""
    captures = queue.captures(reviews)
    latest = {captures[one].sha256: one for one in sorted(captures, key=lambda one: reviews[one].time)}
    kept = [one for one in latest.values() if reviews[one].gives_labels]
    classes = sorted({box.label for one in kept for box in reviews[one].detections})
    # Its split is that of its first sending, since it may have been trained on since.
    first = {captures[one].sha256: captures[one] for one in sorted(captures, key=lambda one: captures[one].time)[::-1]}

    def saved(review_id: str) -> Photo:
        capture = first[captures[review_id].sha256]
        write_atomically(path := folder / photo_file(capture.sha256, capture.suffix), queue.photo(review_id))
        boxes, size_wh = as_boxes(reviews[review_id].detections, classes), (capture.width, capture.height)
        split = None if capture.split == "gap" else capture.split
        photo = Photo(capture.sha256, capture.file, path, size_wh, boxes, capture.group, split)
        return replace(photo, field=queue.subject.field, outlined_by=proposer(reviews[review_id].detections))

    return Dataset(tuple(classes), tuple(sorted(map_in_threads(saved, kept), key=lambda one: (one.name, one.sha256))))
