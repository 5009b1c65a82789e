"""Changes to a workspace's data. Each is worked out and checked in memory, then committed as one version."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.classes import map_labels
from soyops.data.dataset import Dataset, Photo, Split
from soyops.data.grouping import assign_groups, require_pattern_matches, suggest_pattern
from soyops.data.inspection import Inspector
from soyops.data.merging import merge_labels
from soyops.data.problems import list_problems
from soyops.data.selection import select_photos
from soyops.data.settings import DataSettings
from soyops.data.sources import Reading, distinct, open_source, report_conflicting_copies
from soyops.data.splitting import describe_split, extend_split, leaking_groups, require_sound_split, split_fault
from soyops.data.store import INDEX_FILE, StoredData, photo_file, read_stored, render_index
from soyops.data.validation import validate_dataset
from soyops.versioning import versions


@dataclass(frozen=True)
class AddResult:
    changed: bool
    messages: list[str]
    dataset: Dataset
    pin: str
    added: int = 0
    corrected: int = 0
    removed: int = 0


@dataclass
class _Change:
    stored: StoredData
    note: str
    messages: list[str] = field(default_factory=list)
    new_files: dict[str, Path] = field(default_factory=dict)  # a place in data/ → the file to copy there
    own_split: list[tuple[str, Split]] = field(default_factory=list)  # of the source, by hash
    corrected: int = 0
    removed_files: set[str] = field(default_factory=set)


def add_source(
    root: Path,
    source: Path,
    settings: DataSettings,
    *,
    group_by: str | None = None,
    require_split: bool = False,
    restore_old_labels: bool = False,
) -> AddResult:
    """Imports, validates, groups, splits and versions. A refusal leaves the workspace as it was."""
    require_pattern_matches(group_by, ())
    if source.resolve() == (root / versions.DATA_FOLDER).resolve() and versions.read_pin(root):
        return update_dataset(root, settings, group_by=group_by, require_split=require_split)
    with versions.locked(root):
        stored, inspector = _load(root), workspace_inspector(root)
        with open_source(source, settings, inspector, stored.labelled) as reading:
            report_conflicting_copies(reading)
            reading.require_usable(settings)
            require_pattern_matches(group_by or settings.group_by, reading.labelled.photos)
            change = _merge(root, stored, reading, inspector, group_by, restore_old_labels)
            return _apply(root, change, settings, inspector, require_split)


def add_labelled(
    root: Path,
    labelled: Dataset,
    settings: DataSettings,
    discarded: Collection[str] = (),
    command: str = "soyops label",
) -> AddResult:
    """Photos that were just labelled, so their boxes and outlines replace any others. `discarded` are hashes."""
    with versions.locked(root):
        inspector = workspace_inspector(root)
        inspector.inspect([str(photo.path) for photo in labelled.photos], remember_files=False)
        reading = Reading(Path(command), labelled, [], frozenset())
        change = _merge(root, _load(root), reading, inspector, None, restore=True, is_review=True)
        _remove(change, [photo for photo in change.stored.labelled.photos if photo.sha256 in discarded])
        return _apply(root, change, settings, inspector, False)


def remove_photos(root: Path, names: Sequence[str], groups: Sequence[str], settings: DataSettings) -> AddResult:
    if not names and not groups:
        raise InputError("Name the photos to remove, or a whole video or plot with --group.")
    with versions.locked(root):
        versions.require_pin(root)
        change = _Change(_load(root), f"remove {some([*names, *groups])}")
        _remove(change, select_photos(change.stored.labelled.photos, names, groups))
        return _apply(root, change, settings, workspace_inspector(root), False)


def update_dataset(
    root: Path,
    settings: DataSettings,
    *,
    group_by: str | None = None,
    require_split: bool = False,
    new_split: bool = False,
) -> AddResult:
    """Applies the settings' classes, groups and split to the stored data. `new_split` forgets the old split first."""
    with versions.locked(root):
        versions.require_pin(root)
        stored = _load(root)
        photos = stored.labelled.photos
        change = _Change(stored, "new split" if new_split else "apply settings")
        if group_by:
            require_pattern_matches(group_by, photos)
            photos = tuple(replace(photo, group_by=group_by) for photo in photos)
        if new_split:
            photos = tuple(replace(photo, split=None, retired=False) for photo in photos)
            change.messages.append("Started a new split. Earlier models may have learned from its held-out photos.")
        change.stored = replace(stored, labelled=replace(stored.labelled, photos=photos))
        return _apply(root, change, settings, workspace_inspector(root), require_split or new_split)


def preview_add(root: Path | None, reading: Reading, inspector: Inspector, settings: DataSettings) -> Dataset:
    """The data set, with its split, that adding this source would give. Nothing is written."""
    change = _merge(root or Path(), _load(root) if root else StoredData(), reading, inspector, None, restore=False)
    return _group_and_split(change, settings, inspector)[1]


def workspace_inspector(root: Path) -> Inspector:
    return Inspector(versions.scratch_folder(root) / "photos-1.sqlite")


def _load(root: Path) -> StoredData:
    folder = root / versions.DATA_FOLDER
    if versions.read_pin(root):
        versions.require_present(root)
        return read_stored(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} is where SoyOps keeps the versioned data, but it holds other files and {versions.PIN_FILE} is "
            "missing. Rename it, and add it under its new name."
        )
    return StoredData()


def _remove(change: _Change, photos: Sequence[Photo]) -> None:
    if not photos:
        return
    stored, hashes = change.stored, {photo.sha256 for photo in photos}
    left = replace(stored.labelled, photos=tuple(one for one in stored.labelled.photos if one.sha256 not in hashes))
    if not left.box_counts().any():
        raise InputError("That would leave the data set without a labelled photo. Add others first, or remove fewer.")
    change.stored = replace(stored, labelled=left.with_classes(left.used_classes()), removed=stored.removed | hashes)
    change.removed_files = {photo_file(photo.sha256, photo.path.suffix) for photo in photos}
    change.messages.append(
        f"Removed {counted(len(photos), 'photo')}: {some((photo.name for photo in photos), 10)}. Earlier versions "
        "keep them, and `soyops data checkout VERSION` goes back to one."
    )


def _merge(
    root: Path,
    stored: StoredData,
    reading: Reading,
    inspector: Inspector,
    group_by: str | None,
    restore: bool,
    is_review: bool = False,
) -> _Change:
    labels = sorted({*stored.labelled.classes, *reading.labelled.classes})
    photos = {photo.sha256: photo for photo in stored.labelled.with_classes(labels).photos}
    incoming = reading.labelled.with_classes(labels).photos
    change = _Change(stored, f"add {reading.source.resolve().name}", list(reading.warnings))
    corrected, outlined, outdated, still_removed = [], [], [], []
    for photo in distinct(incoming):
        if photo.sha256 in stored.removed and not restore:
            still_removed.append(photo.name)
            continue
        known = photos.get(photo.sha256)
        if known is None:
            file = photo_file(photo.sha256, inspector.facts[photo.sha256].suffix)
            change.new_files[file] = photo.path
            known = replace(photo, path=root / versions.DATA_FOLDER / file, split=None)
        elif photo.path not in reading.taken_as_background:
            merged = merge_labels(known, photo, labels, restore=restore, is_review=is_review)
            known = merged.photo
            corrected += [known.name] * merged.replaced
            outlined += [known.name] * merged.outlined
            outdated += [known.name] * merged.outdated
        known = replace(known, mm_per_pixel=photo.mm_per_pixel or known.mm_per_pixel)
        photos[photo.sha256] = replace(known, group_by=group_by) if group_by else known
    if change.new_files:
        change.own_split = [(photo.sha256, photo.split) for photo in incoming if photo.split and photo.sha256 in photos]
        change.messages.append(f"Added {counted(len(change.new_files), 'photo')} from {reading.source}.")
    if repeats := len(incoming) - len(distinct(incoming)):
        change.messages.append(f"Took {counted(repeats, 'identical file')} only once.")
    if corrected:
        change.messages.append(f"Replaced the labels of {counted(len(corrected), 'photo')}: {some(corrected)}.")
    if outlined:
        change.messages.append(f"Added outlines to {counted(len(outlined), 'photo')}: {some(outlined)}.")
    if outdated:
        change.messages.append(
            f"Kept the later corrections of {counted(len(outdated), 'photo')} ({some(outdated)}): this source has "
            "labels that were replaced before. To go back to them, run `soyops data add SRC --restore-old-labels`."
        )
    if still_removed:
        change.messages.append(
            f"Left out {counted(len(still_removed), 'photo')} that had been removed ({some(still_removed)}). To bring "
            "them back, run `soyops data add SRC --restore-old-labels`."
        )
    if blank := [one.name for one in stored.labelled.photos if one.name in reading.only_listed and not one.boxes]:
        change.messages.append(
            f"The workspace already has {counted(len(blank), 'photo')} of those as background ({some(blank)}). If they "
            "show objects, label them and add them again, or go back to an earlier version with `soyops data checkout`."
        )
    if reading.problems:
        listed = list_problems(reading.problems)
        change.messages.append(f"Left out the photos of {counted(len(reading.problems), 'problem')}:\n{listed}")
    left_out = {problem for problem in stored.left_out if problem.file not in reading.files} | set(reading.problems)
    labelled = Dataset(tuple(labels), tuple(sorted(photos.values(), key=lambda photo: (photo.name, photo.sha256))))
    change.stored = StoredData(
        labelled.with_classes(labelled.used_classes()),
        {},
        tuple(sorted(left_out, key=str)),
        stored.removed.difference(photos),
    )
    change.corrected = len(corrected) + len(outlined)
    return change


def _group_and_split(
    change: _Change, settings: DataSettings, inspector: Inspector
) -> tuple[StoredData, Dataset, list[str]]:
    labelled = change.stored.labelled
    _inspect_forgotten(labelled, inspector)
    labelled = replace(labelled, photos=tuple(assign_groups(labelled.photos, inspector, settings)))
    stored = replace(change.stored, labelled=labelled, class_of_label=map_labels(labelled, settings.classes))
    return stored, *extend_split(stored.dataset(), settings, _usable_own_split(change, labelled))


def _apply(root: Path, change: _Change, settings: DataSettings, inspector: Inspector, require_split: bool) -> AddResult:
    stored, dataset, messages = _group_and_split(change, settings, inspector)
    labelled = stored.labelled
    if require_split:
        require_sound_split(dataset)
    pairs = zip(labelled.photos, dataset.photos, strict=True)
    photos = tuple(replace(photo, split=placed.split, retired=placed.retired) for photo, placed in pairs)
    index = render_index(replace(stored, labelled=replace(labelled, photos=photos)))
    fault = split_fault(dataset)
    advice = [f"Not ready to train. {fault}"] if fault else describe_split(dataset, settings.split.min_test_boxes)
    advice += suggest_pattern(photos, settings)
    if unknown := sorted({*settings.classes.rename, *settings.classes.drop} - _known_names(stored, settings)):
        advice.append(f"data.classes in soyops.yaml names {some(unknown)}, which no box is labelled as.")
    pin = versions.read_pin(root)
    if pin and index == (root / versions.DATA_FOLDER / INDEX_FILE).read_bytes():
        inspector.save()
        return AddResult(False, [*change.messages, "The data is unchanged.", *advice], dataset, pin)
    validate_dataset(_at_sources(dataset, change.new_files), settings)
    boxes = int(dataset.box_counts().sum())
    summary = {"note": change.note, "photos": len(photos), "boxes": boxes, "classes": dataset.classes}
    pin = versions.commit_version(root, index, change.new_files, summary, change.removed_files)
    inspector.save()
    if outlines := int(dataset.outline_counts().sum()):
        models = f" Model-labelled ones are by {some(dataset.outlined_by())}." if dataset.outlined_by() else ""
        advice.insert(0, f"{outlines:,} of the {boxes:,} boxes have an outline.{models}")
    messages.append(
        f"Data version {versions.pin_hash(pin)[:8]}: {counted(len(photos), 'photo')}, {counted(boxes, 'box')}, "
        f"{counted(len(dataset.classes), 'class')} ({some(dataset.classes, 8)})."
    )
    return AddResult(
        True,
        change.messages + messages + advice,
        dataset,
        pin,
        len(change.new_files),
        change.corrected,
        len(change.removed_files),
    )


def _known_names(stored: StoredData, settings: DataSettings) -> set[str]:
    padded = {label for label in settings.classes.rename if label.strip() in stored.class_of_label}
    return {*stored.class_of_label, *settings.classes.rename.values(), *padded}


def _inspect_forgotten(dataset: Dataset, inspector: Inspector) -> None:
    """Thumbnails are not versioned, so a workspace that pulled its data makes them once."""
    forgotten = [photo for photo in dataset.photos if photo.sha256 not in inspector.facts]
    inspector.inspect([str(photo.path) for photo in forgotten], remember_files=False)
    if damaged := [str(photo.path) for photo in forgotten if photo.sha256 not in inspector.facts]:
        raise InputError(f"{some(damaged)}: changed or missing. Restore them with `soyops data checkout --force`.")


def _usable_own_split(change: _Change, grouped: Dataset) -> dict[str, Split] | None:
    """The source's own split, if it has all three parts and does not leak."""
    splits = {split for _, split in change.own_split}
    by_hash = {photo.sha256: photo for photo in grouped.photos}
    if leaks := leaking_groups([replace(by_hash[sha256], split=split) for sha256, split in change.own_split]):
        change.messages.append(
            f"The source's own split leaks: it has {counted(len(leaks), 'group')} in more than one part "
            f"({some(sorted(leaks))}). The photos were regrouped, and are split by group."
        )
    elif len(splits) == 2:
        change.messages.append("The source's own split has only two parts, so the photos are split anew.")
    return dict(change.own_split) if len(splits) == 3 and not leaks else None


def _at_sources(dataset: Dataset, new_files: Mapping[str, Path]) -> Dataset:
    """New photos are not in data/ until the commit."""

    def at_source(photo: Photo) -> Photo:
        source = new_files.get(photo_file(photo.sha256, photo.path.suffix))
        return replace(photo, path=source) if source else photo

    return replace(dataset, photos=tuple(map(at_source, dataset.photos)))
