"""Reads a folder, a zip or a label file in any supported layout."""

import atexit
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from soyops import geo
from soyops.core.errors import InputError
from soyops.core.files import PHOTO_SUFFIXES, is_litter, require_file
from soyops.core.text import counted, some
from soyops.data.archives import unpack
from soyops.data.assembly import assemble
from soyops.data.background import settle_background
from soyops.data.blocks import block_metres_of
from soyops.data.classes import find_misspellings, map_labels, same_boxes
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.discovery import LABEL_SUFFIXES, NOT_READ, YOLO_SUFFIXES, name_hidden_labels, read_labels
from soyops.data.formats.labels import Findings, Labels
from soyops.data.formats.listing import Listing, suffix_of
from soyops.data.grouping import assign_groups, require_pattern_matches
from soyops.data.inspection import Inspector, PhotoFacts
from soyops.data.problems import Problem, list_problems
from soyops.data.settings import DataSettings
from soyops.data.store import INDEX_FILE, StoredData, load_dataset

DEFAULTS = DataSettings()
_NO_DATA = Dataset((), ())
_FORMAT_NAMES = "COCO, YOLO, VOC, CreateML, LabelMe, CVAT, Label Studio, VIA, Hugging Face, NDJSON or CSV"
_TOO_MANY_FOR_CLICKS = 5  # boxes without area in one class, where they are also most of it


@dataclass
class Reading:
    """A source as it was read. Photos with problems are not in `labelled`; `split` is the source's own."""

    source: Path
    labelled: Dataset  # classes as the source spells them, in its order; not yet grouped
    formats: list[str]
    files: frozenset[str]
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    clipped: int = 0
    frame_in_doubt: frozenset[Path] = frozenset()
    taken_as_background: frozenset[Path] = frozenset()
    without_area: int = 0  # boxes that were dropped
    only_listed: frozenset[str] = frozenset()  # of `unlabelled`, those that a label file names
    passed_over: dict[str, str] = field(default_factory=dict)  # by file, the reason

    def require_usable(self, settings: DataSettings) -> None:
        if self.problems and not (settings.skip_bad and self.labelled.photos):
            is_only_a_question = all(problem.kind == "empty photos" for problem in self.problems)
            can_skip = self.labelled.photos and not is_only_a_question
            remedy = "Fix them, or pass --skip-bad to go on without those photos." if can_skip else ""
            heading = f"{self.source} has {counted(len(self.problems), 'problem')}:"
            raise InputError(
                "\n".join([heading, list_problems(self.problems), *_not_read(self.passed_over), remedy]).strip()
            )
        if not self.labelled.photos:
            lines = [f"{self.source} holds no labelled photos. Check the path, or export the labels again."]
            raise InputError("\n".join(lines + self.warnings))

    def dataset(self, settings: DataSettings) -> Dataset:
        """With the settings' classes."""
        return StoredData(self.labelled, map_labels(self.labelled, settings.classes)).dataset()


def read_dataset(source: Path, settings: DataSettings = DEFAULTS, inspector: Inspector | None = None) -> Dataset:
    """A source's photos, grouped and not split, with no workspace. A zip stays unpacked until the process ends."""
    stack, inspector = ExitStack(), inspector or Inspector()
    atexit.register(stack.close)
    reading = stack.enter_context(open_source(source, settings, inspector))
    report_conflicting_copies(reading)
    reading.require_usable(settings)
    dataset = reading.dataset(settings)
    require_pattern_matches(settings.group_by, dataset.photos)
    photos = assign_groups(distinct(dataset.photos), inspector, settings)
    return Dataset(dataset.classes, tuple(photos)).unsplit()


def distinct(photos: Sequence[Photo]) -> list[Photo]:
    """The first of each set of identical files."""
    first: dict[str, Photo] = {}
    for photo in photos:
        first.setdefault(photo.sha256, photo)
    return list(first.values())


def report_conflicting_copies(reading: Reading) -> None:
    """A photo is its content, so identical files with different boxes cannot both be kept."""
    first: dict[str, Photo] = {}
    conflicting = set()
    for photo in reading.labelled.photos:
        original = first.setdefault(photo.sha256, photo)
        if original is not photo and not same_boxes(original.boxes, photo.boxes, tolerance=1):
            message = f"is the same file as {original.name}, with different boxes. Remove one of the two."
            reading.problems.append(Problem("conflicting labels", photo.name, message))
            conflicting.add(photo.sha256)
    photos = tuple(photo for photo in reading.labelled.photos if photo.sha256 not in conflicting)
    reading.labelled = replace(reading.labelled, photos=photos)


@contextmanager
def open_source(
    source: Path, settings: DataSettings, inspector: Inspector, known: Dataset = _NO_DATA
) -> Iterator[Reading]:
    """Reads a source and lists all its problems. The photos' paths hold until the block ends.

    `known` is the data that it may be added to.
    """
    if not source.is_dir():
        require_file(source)
    with ExitStack() as stack:
        place = source
        if _is_zip(source):
            place = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soyops-")))
            unpack(source, place)
            place = _inside_wrappers(place)
        if geo.is_mosaic(source):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soyops-")))
            yield _read_mosaic(source, scratch, settings, inspector, known)
            return
        if settings.labels:
            raise InputError(f"A layer of labels needs an orthomosaic, and {source} is no georeferenced TIFF.")
        if (place / INDEX_FILE).is_file():
            reading = _read_stored(source, place.resolve(), inspector)
        elif place.is_dir():
            reading = _read(source, Listing(place.resolve()), None, settings, inspector, known.classes)
        else:
            reading = _read(source, *_around_label_file(source), settings, inspector, known.classes)
        if settings.mm_per_pixel:
            photos = tuple(replace(photo, mm_per_pixel=settings.mm_per_pixel) for photo in reading.labelled.photos)
            reading.labelled = replace(reading.labelled, photos=photos)
        yield reading


def _read_mosaic(source: Path, scratch: Path, settings: DataSettings, inspector: Inspector, known: Dataset) -> Reading:
    geo.require_installed()
    from soyops.data.formats.mosaic import cut_mosaic

    labelled, notes = cut_mosaic(source, scratch, settings, block_metres_of(known.photos))
    inspector.inspect([str(photo.path) for photo in labelled.photos], remember_files=False)
    used = Labels(str(settings.labels), names=list(labelled.classes), places=[None] * len(labelled.classes))
    if misspelled := find_misspellings([used], known.classes, settings.classes):
        raise InputError(list_problems(misspelled))
    return Reading(source, labelled, ["mosaic"], frozenset(), warnings=notes)


def _is_zip(source: Path) -> bool:
    return source.suffix.lower() == ".zip" and source.is_file()


def _inside_wrappers(folder: Path) -> Path:
    """A zip of a folder reads as that folder does."""
    entries = [entry for entry in folder.iterdir() if not is_litter(entry.name)]
    return _inside_wrappers(entries[0]) if len(entries) == 1 and entries[0].is_dir() else folder


def _around_label_file(source: Path) -> tuple[Listing, list[str]]:
    if reason := NOT_READ.get(source.suffix.lower()):
        raise InputError("".join(_not_read({str(source): reason})))
    if source.suffix.lower() not in LABEL_SUFFIXES:
        what = "a single photo" if source.suffix.lower() in PHOTO_SUFFIXES else "not a folder, a zip or a label file"
        raise InputError(f"{source} is {what}. Give the folder that holds the photos and their labels.")
    file = source.absolute()
    listing = Listing(file.parent)
    if not listing.photos and file.parent.name.lower().startswith(("annotation", "label")):
        listing = Listing(file.parent.parent)
    chosen = file.relative_to(listing.root).as_posix()
    if suffix_of(chosen) in YOLO_SUFFIXES:
        return listing, [chosen, *(other for other in listing.others if suffix_of(other) == ".txt")]
    return listing, [chosen]


def _read_stored(source: Path, folder: Path, inspector: Inspector) -> Reading:
    dataset = load_dataset(folder)
    reading = Reading(source, dataset, ["soyops"], frozenset())
    sound = []
    for photo, facts in zip(dataset.photos, inspector.inspect([str(p.path) for p in dataset.photos]), strict=True):
        if isinstance(facts, PhotoFacts) and facts.sha256 == photo.sha256:
            sound.append(replace(photo, retired=False))
        else:
            message = f"{photo.path.name} is damaged. Restore it with `soyops data checkout --force`."
            reading.problems.append(Problem("unreadable photo", photo.name, message))
    reading.labelled = replace(dataset, photos=tuple(sound))
    return reading


def _read(
    source: Path,
    listing: Listing,
    label_files: list[str] | None,
    settings: DataSettings,
    inspector: Inspector,
    known_labels: Sequence[str],
) -> Reading:
    findings = Findings(listing, settings.classes, settings.box_format)
    formats = read_labels(label_files or listing.others, findings, settings.format)
    if not label_files:
        name_hidden_labels(findings)
    not_read = _not_read(findings.passed_over)
    if not listing.photos:
        lines = [f"{source} holds no photos. Give the folder that holds both the photos and their labels.", *not_read]
        raise InputError("\n".join(lines + [str(one) for one in findings.problems if one.kind == "photos elsewhere"]))
    if not formats and not findings.problems and (settings.unlabelled == "skip" or not_read):
        photos, wanted = counted(len(listing.photos), "photo"), settings.format or _FORMAT_NAMES
        remedies = not_read or ["Give the folder that holds both."]
        if settings.unlabelled == "background":
            remedies.append("If the photos show no objects, give a folder that holds only them.")
        raise InputError("\n".join([f"{source} holds {photos} but no labels in {wanted} format.", *remedies]))
    findings.warnings += not_read
    if unread := findings.unread_outlines:
        findings.warnings.append(
            f"Kept only the box of {counted(len(unread), 'outline')} that could not be read or did not fit it, in "
            f"{some(dict.fromkeys(unread))}. To use those outlines, export the labels again."
        )
    without_area = _count_without_area(findings)
    findings.problems += find_misspellings(findings.labels, known_labels, settings.classes)
    unlabelled = settle_background(findings, settings)
    names = sorted({labels.photo for labels in findings.labels if labels.photo})
    inspected = inspector.inspect([f"{listing.root}/{name}" for name in names], not _is_zip(source))
    facts = {}
    for name, result in zip(names, inspected, strict=True):
        if isinstance(result, PhotoFacts):
            facts[name] = result
        else:
            findings.problems.append(Problem("unreadable photo", name, result))
    source_name = source.stem if _is_zip(source) else listing.root.name
    labelled, clipped = assemble(findings, facts, settings, source_name)
    if clipped:
        findings.warnings.append(f"Clipped {counted(clipped, 'box')} that reached slightly outside the photo.")
    problems = sorted(set(findings.problems), key=lambda problem: (problem.file, problem.line or 0, problem.message))
    return Reading(
        source,
        labelled,
        list(formats),
        frozenset(listing.photos + listing.others),
        problems,
        findings.warnings,
        unlabelled,
        clipped,
        frame_in_doubt=frozenset(listing.root / name for name in findings.frame_in_doubt),
        taken_as_background=frozenset(listing.root / one.file for one in findings.labels if one.file == one.photo),
        without_area=without_area,
        only_listed=frozenset(findings.only_listed.intersection(unlabelled)),
        passed_over=findings.passed_over,
    )


def _not_read(passed_over: dict[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for file, reason in passed_over.items():
        by_reason[reason].append(file)
    return [f"Did not read {some(files)}: {reason}" for reason, files in by_reason.items()]


def _count_without_area(findings: Findings) -> int:
    """Such a box is a stray click, and is dropped. But a class that is mostly drawn that way is marked with points."""
    flat = [(labels, name, place) for labels in findings.labels for name, place in labels.without_area]
    if not flat:
        return 0
    drawn = Counter(name for labels in findings.labels for name in labels.names)
    clicked = Counter(name for _, name, _ in flat)
    dropped = []
    for labels, name, place in flat:
        if name.strip() and clicked[name] >= max(_TOO_MANY_FOR_CLICKS, drawn[name] + 1):
            with findings.reading(labels, place):
                findings.refuse_shape("point or a line", name)
        else:
            dropped.append(labels.photo or labels.file)
    if dropped:
        findings.warnings.append(
            f"Dropped {counted(len(dropped), 'box')} with no area, such as a stray click leaves, and kept the other "
            f"boxes of {some(dict.fromkeys(dropped))}."
        )
    return len(dropped)
