"""Giving the data set's boxes outlines that SAM proposes."""

import hashlib
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from soyops.core.errors import InputError
from soyops.core.outlines import Outlines
from soyops.core.text import counted
from soyops.data.dataset import Dataset, Photo
from soyops.data.store import DECIMALS, StoredData, read_stored
from soyops.inference.journal import Journal
from soyops.sam.outlining import outline_boxes
from soyops.sam.weights import HOW_TO_INSTALL, find_weights, is_installed, origin_of
from soyops.versioning import versions
from soyops.workflows.add_data import AddResult, add_labelled
from soyops.workspace.context import Context

_LOG_SECONDS = 30


@dataclass(frozen=True)
class Outlined:
    change: AddResult
    outlined: int
    left: int  # boxes in which SAM saw nothing


def outline_dataset(context: Context, model: str, notify: Callable[[str], None]) -> Outlined:
    """Only boxes without an outline get one. Each photo's are kept as they come, so a stopped job goes on."""
    if not is_installed():
        raise InputError(f"Proposing outlines needs the extra `sam`. {HOW_TO_INSTALL}")
    root, origin = context.folder, origin_of(model)
    versions.current_pin(root)
    stored = read_stored(root / versions.DATA_FOLDER)
    photos = [photo for photo in stored.labelled.photos if len(_bare_rows(stored, photo))]
    stamps = {photo.sha256: _stamp(stored, photo) for photo in photos}
    path = versions.scratch_folder(root) / "outlines.unfinished"
    with closing(Journal(path, model, stamps)) as journal:
        if done := len(journal):
            notify(f"Going on after {counted(done, 'photo')}.")
        if rest := [photo for photo in photos if photo.sha256 not in journal.next_frame]:
            _propose(stored, rest, journal, model, notify)
        proposed = {record["sha256"]: record["outlines"] for record in journal}

    # That took long, and a photo that was corrected meanwhile must keep its corrections.
    stored = read_stored(root / versions.DATA_FOLDER)
    unchanged = [photo for photo in stored.labelled.photos if stamps.get(photo.sha256) == _stamp(stored, photo)]
    gained = [bool(rings) for photo in unchanged for rings in proposed[photo.sha256]]
    outlined = tuple(
        _with_outlines(photo, _bare_rows(stored, photo), proposed[photo.sha256], origin)
        for photo in unchanged
        if any(proposed[photo.sha256])
    )
    labelled = Dataset(stored.labelled.classes, outlined)
    change = add_labelled(root, labelled, context.settings.data, command="soyops data outline")
    path.unlink(missing_ok=True)
    if changed := len(photos) - len(unchanged):
        notify(f"{counted(changed, 'photo')} changed meanwhile. To outline them too, run this again.")
    return Outlined(change, sum(gained), gained.count(False))


def _propose(
    stored: StoredData, photos: list[Photo], journal: Journal, model: str, notify: Callable[[str], None]
) -> None:
    weights = find_weights(model, notify)
    from soyops.sam.network import Sam

    sam = Sam(weights)
    notify(f"Outlining {counted(len(photos), 'photo')}. If you stop this, the same command goes on.")
    started = logged = time.monotonic()
    for done, photo in enumerate(photos, 1):
        outlines = outline_boxes(sam, photo.path, photo.size_wh, photo.boxes[_bare_rows(stored, photo)])
        journal.add(photo.sha256, None, {"sha256": photo.sha256, "outlines": outlines.as_lists(DECIMALS)})
        if done < len(photos) and (done == 1 or time.monotonic() - logged >= _LOG_SECONDS):
            logged = time.monotonic()
            minutes = (logged - started) * (len(photos) - done) / done / 60
            notify(f"  {done} of {len(photos)}, about {counted(max(1, round(minutes)), 'minute')} left")


def _bare_rows(stored: StoredData, photo: Photo) -> NDArray[np.int64]:
    """Its objects that have only a box. Ignore regions and dropped classes are not learned from."""
    is_used = np.array([stored.class_of_label[label] is not None for label in stored.labelled.classes])
    return np.flatnonzero(is_used[photo.boxes.class_ids] & ~photo.boxes.ignore & ~photo.boxes.all_outlines.present)


def _stamp(stored: StoredData, photo: Photo) -> str:
    """It changes with the boxes that SAM is given, and their order."""
    return hashlib.sha256(photo.boxes.xyxy[_bare_rows(stored, photo)].tobytes()).hexdigest()


def _with_outlines(photo: Photo, rows: NDArray[np.int64], proposed: list[list], origin: str) -> Photo:
    objects = photo.boxes.all_outlines.rings()
    for row, rings in zip(rows, proposed, strict=True):
        objects[row] = rings
    return replace(photo, boxes=photo.boxes.replace(outlines=Outlines.of(objects)), outlined_by=origin)
