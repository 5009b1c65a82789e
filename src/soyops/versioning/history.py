"""A workspace's earlier data versions: listing, comparing, checking out, pushing and pulling them."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.data.dataset import Dataset
from soyops.data.merging import same_labels
from soyops.data.store import INDEX_FILE, read_index
from soyops.versioning import dvc_internals, versions


def read_history(root: Path) -> list[dict[str, Any]]:
    """Oldest first, each with its `number`, `hash` and `pin`."""
    file = root / versions.HISTORY_FILE
    entries = []
    for number, line in enumerate(filter(bytes.strip, file.read_bytes().splitlines()) if file.exists() else (), 1):
        try:
            entry = json.loads(line)
            entries.append({"number": number, "hash": versions.pin_hash(entry["pin"]), **entry})
        except ValueError, KeyError, TypeError:
            raise InputError(f"{file}:{number} is not a version's record. Remove that line.") from None
    return entries


def find_pin(root: Path, reference: str | None) -> str:
    """By its number in the log or the start of its hash. With no reference, the one in data.dvc."""
    if reference is None:
        return versions.require_pin(root)
    is_number = reference.isdecimal() and len(reference) < 6
    pins = {
        entry["hash"]: str(entry["pin"])
        for entry in read_history(root)
        if (entry["number"] == int(reference) if is_number else entry["hash"].startswith(reference.lower()))
    }
    if len(pins) != 1:
        cause = "more than one data version" if pins else "no data version"
        raise InputError(f"{reference} names {cause}. `soyops data log` lists their numbers and hashes.")
    return pins.popitem()[1]


def previous_pin(root: Path, pin: str) -> str | None:
    """A field's version stands beside the others, and comes before none."""
    history = read_history(root)
    place = max((entry["number"] for entry in history if entry["hash"] == versions.pin_hash(pin)), default=1)
    return next((str(entry["pin"]) for entry in history[: place - 1][::-1] if "field" not in entry), None)


def note_field_version(root: Path, pin: str, field: str, remote: str | None) -> None:
    """So that `log` lists it and `push` sends it."""
    dataset = read_version(root, pin, remote)
    sizes = {"photos": len(dataset.photos), "boxes": int(dataset.box_counts().sum()), "classes": dataset.classes}
    with versions.locked(root):
        if versions.pin_hash(pin) not in {entry["hash"] for entry in read_history(root)}:
            versions.note_in_history(root, {"note": f"reviews of {field}", "field": field, **sizes}, pin)


def read_version(root: Path, pin: str, remote: str | None = None) -> Dataset:
    """A version's labels, groups and split. Its photos are not laid out, so their paths may not exist."""
    with dvc_internals.open_repo(root, remote) as repo:
        index = dvc_internals.list_files(repo, versions.pin_hash(pin))[INDEX_FILE]
        dvc_internals.require_objects(repo, {INDEX_FILE: index})
        return read_index(dvc_internals.object_path(repo, index), root / versions.DATA_FOLDER).dataset()


@dataclass(frozen=True)
class Difference:
    photos_added: list[str]
    photos_removed: list[str]
    photos_relabelled: list[str]
    photos_moved: list[str]  # to another split, or retired
    boxes_added: int  # a box that moved or changed class counts as one removed and one added
    boxes_removed: int
    classes_added: list[str]
    classes_removed: list[str]
    class_counts: dict[str, tuple[int, int]]  # before and after


def compare(old: Dataset, new: Dataset) -> Difference:
    classes = sorted({*old.classes, *new.classes})
    before, after = old.with_classes(classes), new.with_classes(classes)
    olds, news = ({photo.sha256: photo for photo in dataset.photos} for dataset in (before, after))
    added = [photo for photo in after.photos if photo.sha256 not in olds]
    removed = [photo for photo in before.photos if photo.sha256 not in news]
    pairs = [(olds[photo.sha256], photo) for photo in after.photos if photo.sha256 in olds]
    relabelled = [(was, now) for was, now in pairs if not same_labels(was.boxes, now.boxes)]
    boxes_added, boxes_removed = (sum(len(photo.boxes) for photo in photos) for photos in (added, removed))
    for pair in relabelled:
        was_rows, now_rows = (
            Counter(zip(map(tuple, p.boxes.xyxy.round(1)), p.boxes.class_ids, p.boxes.ignore, strict=True))
            for p in pair
        )
        boxes_added += (now_rows - was_rows).total()
        boxes_removed += (was_rows - now_rows).total()
    counts = zip(before.box_counts().tolist(), after.box_counts().tolist(), strict=True)
    return Difference(
        photos_added=[photo.name for photo in added],
        photos_removed=[photo.name for photo in removed],
        photos_relabelled=[now.name for _, now in relabelled],
        photos_moved=[now.name for was, now in pairs if was.split and was.split != now.split],
        boxes_added=boxes_added,
        boxes_removed=boxes_removed,
        classes_added=sorted({*new.classes} - {*old.classes}),
        classes_removed=sorted({*old.classes} - {*new.classes}),
        class_counts=dict(zip(classes, counts, strict=True)),
    )


def check_out(root: Path, pin: str, *, remote: str | None = None, force: bool = False) -> None:
    """Makes data/ and data.dvc that version. What the cache lacks is fetched, and everything is verified first."""
    with versions.locked(root):
        with dvc_internals.open_repo(root, remote) as repo:
            if (root / versions.DATA_FOLDER).exists() and not force:
                found = dvc_internals.files_on_disk(root, repo)
                version = dvc_internals.as_tree(found).oid
                if (
                    found
                    and version != versions.pin_hash(pin)
                    and not dvc_internals.object_path(repo, version).exists()
                ):
                    raise InputError(
                        f"{root / versions.DATA_FOLDER} has changes that are in no version, and they would be lost. "
                        "Copy out what you need, then pass --force."
                    )
            files = dvc_internals.list_files(repo, versions.pin_hash(pin))
            dvc_internals.require_objects(repo, files)
            read_index(dvc_internals.object_path(repo, files[INDEX_FILE]), root)  # refuses a newer format
        with versions.switching(root):
            write_atomically(root / versions.PIN_FILE, pin)
            versions.match_pin(root)


def push(root: Path, remote: str | None = None) -> tuple[int, int]:
    """Sends every version that is here, since models name old ones. Returns the versions and the files sent."""
    current = versions.pin_hash(versions.require_pin(root))
    with versions.locked(root), dvc_internals.open_repo(root, remote) as repo:
        if not dvc_internals.has_remote(repo):
            raise InputError(
                "There is no remote. Run `soyops data push --remote URL`, or set one with `dvc remote add -d NAME URL`."
            )
        listings: set[str] = set()
        contents: set[str] = set()
        for version in {current, *(entry["hash"] for entry in read_history(root))}:
            if version != current and not dvc_internals.object_path(repo, version).exists():
                continue
            files = dvc_internals.list_files(repo, version)
            if version == current:
                dvc_internals.require_cached(repo, files)
            md5s = set(files.values())
            if not all(dvc_internals.object_path(repo, md5).exists() for md5 in md5s - contents):
                continue
            listings.add(version)
            contents |= md5s
        # A listing goes last: DVC takes it to mean that all its files are there.
        return len(listings), dvc_internals.push_objects(repo, contents) + dvc_internals.push_objects(repo, listings)
