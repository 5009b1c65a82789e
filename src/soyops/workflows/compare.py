"""Two versions side by side: their scores on the same photos, and how their data and settings differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from soyops.core.boxes import above_thresholds
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.schema import flattened
from soyops.core.text import some
from soyops.data.dataset import Dataset, source_of
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import thresholds_for, unseen_test_photos
from soyops.evaluation.matching import Matcher
from soyops.evaluation.significance import Difference
from soyops.gate.comparison import Comparison, compare
from soyops.gate.rules import judged_classes, map50
from soyops.gate.verdict import UNKNOWN_TRAINING
from soyops.inference.bundle import Bundle
from soyops.registry.version import Version
from soyops.versioning import history, versions
from soyops.workspace.context import Context


@dataclass(frozen=True)
class Compared:
    """Each pair has the first version's value and then the second's. A difference is the second's gain."""

    photos: int
    groups: int
    map50: tuple[float | None, float | None]
    difference: Difference | None
    classes: list[dict[str, Any]]
    data: dict[str, Any] | None  # None where it cannot be told
    settings: dict[str, tuple[Any, Any]]
    disagreements: list[dict[str, Any]]
    notes: list[str]


def compare_versions(context: Context, first: Version, second: Version, top: int) -> Compared:
    if str(first) == str(second):
        raise InputError(f"Both are {first}. Name two different versions; `soyops models list` shows them all.")
    bundles = context.registry.bundle(first), context.registry.bundle(second)
    with _scored_data(context, first, second) as dataset:
        shared = [name for name in dataset.classes if all(name in one.manifest.classes for one in bundles)]
        if not unseen_test_photos(dataset, bundles).with_classes(shared).box_counts().any():
            raise InputError(
                f"No test photo is new to both {first} and {second} and shows a class that both know. Add photos of "
                "new groups, or score each version on other photos with `soyops evaluate SRC --model NAME:VERSION`."
            )
        comparison = compare(bundles[1], bundles[0], first.number, dataset, None)

    gate, notes = context.settings.gate, []
    shown = [name for name in shared if comparison.candidate.metrics.classes[name].boxes]
    judged = [name for name in judged_classes(comparison.candidate, gate) if name in shown and name not in gate.waive]
    if not judged:
        notes.append("The gate would judge none of these classes, so mAP50 is over all of them, and is uncertain.")
    averaged = judged or shown
    if left_out := [name for name in dataset.classes if name not in averaged]:
        notes.append(f"mAP50 leaves out {some(left_out, 8)}: waived, with too few test boxes, or unknown to one model.")
    imported = [version for version, one in zip((first, second), bundles, strict=True) if one.manifest.imported]
    notes += [f"{version} was imported. {UNKNOWN_TRAINING}" for version in imported]
    try:
        data = None if imported else _data_difference(context, first, second)
    except SoyOpsError as error:
        data = None
        notes.append(f"Their data cannot be compared. {error}")
    evaluations = comparison.baseline, comparison.candidate
    return Compared(
        photos=len(comparison.photos.photos),
        groups=len({source_of(photo.group) for photo in comparison.photos.photos}),
        map50=(map50(evaluations[0], averaged), map50(evaluations[1], averaged)),
        difference=comparison.gain(averaged),
        classes=[
            {
                "class": name,
                "boxes": comparison.candidate.metrics.classes[name].boxes,
                "ap50": [one.metrics.classes[name].ap50 for one in evaluations],
                "difference": comparison.gain([name]),
            }
            for name in shown
        ],
        data=data,
        settings=_settings_difference(*bundles),
        disagreements=_disagreements(comparison, *bundles)[:top],
        notes=notes,
    )


@contextmanager
def _scored_data(context: Context, first: Version, second: Version) -> Iterator[Dataset]:
    """As in the gate: today's data or, for a field's version, that field's photos."""
    root = context.folder
    if for_fields := [one for one in (first, second) if one.field]:
        latest = max(for_fields, key=lambda one: one.created_ms)
        with versions.laid_out(latest.data_pin, root, context.services.data_remote) as dataset:
            yield dataset.field_part()
    else:
        versions.current_pin(root)
        yield load_dataset(root / versions.DATA_FOLDER)


def _data_difference(context: Context, first: Version, second: Version) -> dict[str, Any]:
    read = {
        pin: history.read_version(context.folder, pin, context.services.data_remote)
        for pin in {first.data_pin, second.data_pin}
    }
    return asdict(history.compare(read[first.data_pin], read[second.data_pin]))


def _settings_difference(first: Bundle, second: Bundle) -> dict[str, tuple[Any, Any]]:
    if first.manifest.imported or second.manifest.imported:
        files = [imported and str(imported) for imported in (first.manifest.imported, second.manifest.imported)]
        return {"imported": (files[0], files[1])}
    ours, theirs = (
        dict(flattened(lineage.settings)) | lineage.model_dump(include={"steps", "code_version"})
        for lineage in (first.manifest.lineage, second.manifest.lineage)
    )
    pairs = {key: (ours.get(key), theirs.get(key)) for key in sorted(ours | theirs)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _disagreements(comparison: Comparison, first: Bundle, second: Bundle) -> list[dict[str, Any]]:
    """The photos with the most boxes that only one of the two reports, each at its own thresholds."""
    assert comparison.detections is not None
    photos, rows = comparison.photos, []
    thresholds = [np.array(thresholds_for(bundle, photos)) for bundle in (first, second)]
    for place, (photo, *found) in enumerate(zip(photos.photos, *comparison.detections[::-1], strict=True)):
        ours, theirs = map(above_thresholds, found, thresholds, strict=True)
        both = int((Matcher([ours], [theirs]).match() >= 0).sum())
        if len(ours) + len(theirs) > 2 * both:
            rows.append(
                {
                    "photo": photo.name,
                    "labelled": int((~photo.boxes.ignore).sum()),
                    "found_alone": [len(ours) - both, len(theirs) - both],
                    "mistakes": [
                        int(one.mistakes_by_photo[place]) for one in (comparison.baseline, comparison.candidate)
                    ],
                }
            )
    return sorted(rows, key=lambda row: -sum(row["found_alone"]))
