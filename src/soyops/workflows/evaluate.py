"""Scoring a model on a labelled folder that is not part of the data set."""

from dataclasses import dataclass
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.text import some
from soyops.data.dataset import Dataset
from soyops.data.grouping import assign_groups
from soyops.data.inspection import Inspector
from soyops.data.sources import read_dataset
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.evaluation.assessment import assess_on
from soyops.evaluation.intervals import Interval
from soyops.evaluation.metrics import Metrics
from soyops.gate.rules import Evidence
from soyops.gate.verdict import UNKNOWN_TRAINING, GateSettings
from soyops.inference.bundle import Bundle
from soyops.inference.learned import Seen
from soyops.versioning.versions import DATA_FOLDER
from soyops.workflows.add_data import workspace_inspector
from soyops.workspace.context import Context


@dataclass(frozen=True)
class Evaluated:
    map50: float | None  # this and the next are as the gate measures them
    map50_95: float | None
    intervals: tuple[Interval | None, Interval | None]  # of those two
    metrics: Metrics
    learned_photos: int
    doubts: dict[str, str]  # by kind


def _left_out(metrics: Metrics, gate: GateSettings) -> str:
    """The classes that have an AP and do not count towards the mean, each with the reason."""
    return "; ".join(
        f"{name}, which is waived"
        if name in gate.waive
        else f"{name}, which has {one.boxes} of the {gate.min_test_boxes} boxes that are needed"
        for name, one in metrics.classes.items()
        if one.boxes and (name in gate.waive or one.boxes < gate.min_test_boxes)
    )


def evaluate_source(context: Context, bundle: Bundle, source: Path) -> Evaluated:
    inspector = workspace_inspector(context.root) if context.root else Inspector()
    settings, dataset = context.settings, read_dataset(source, context.settings.data, inspector)
    if not set(dataset.classes) & set(bundle.manifest.classes):
        raise InputError(
            f"The model knows {some(bundle.manifest.classes)}, and {source} has {some(dataset.classes)}. "
            "Give the labels the model's names under data.classes.rename in soyops.yaml."
        )
    assessment, doubts = assess_on(bundle, dataset), {}
    evidence = Evidence(assessment, "", settings.gate, settings.roles)
    metrics, headline = assessment.evaluation.metrics, evidence.headline
    if headline[0] is None:
        headline = metrics.map50, metrics.map50_95
        doubts["few boxes"] = (
            f"No class has the {settings.gate.min_test_boxes} boxes that the gate needs, so these figures are over all "
            "classes, and are uncertain. Label more photos."
        )
    elif left_out := _left_out(metrics, settings.gate):
        doubts["classes left out"] = f"As in the gate, the mAP leaves out {left_out}."
    if learned := _count_learned(context, bundle, dataset, inspector):
        doubts["learned"] = (
            f"The model has learned from {learned:,} of these {len(dataset.photos):,} photos, or from copies or others "
            "of their groups, so the figures are too good. Score it on other photos."
        )
    if metrics.outlined_by:
        doubts["model-labelled"] = (
            f"Outlines in {source} were proposed by {some(metrics.outlined_by)}. For figures of masks, cover and "
            "length that show accuracy, score it on outlines that people drew."
        )
    if bundle.manifest.imported:
        doubts["imported"] = UNKNOWN_TRAINING
    return Evaluated(*headline, evidence.headline_intervals, metrics, learned, doubts)


def _count_learned(context: Context, bundle: Bundle, dataset: Dataset, inspector: Inspector) -> int:
    """A bundle has only hashes and group names. The workspace's own photos also reveal copies and other frames."""
    seen, photos = Seen.union([bundle.learned.train, bundle.learned.validation]), dataset.photos
    groupings = [list(photos)]
    if context.root and (context.root / DATA_FOLDER / INDEX_FILE).exists():
        others = set(seen.photos) - {photo.sha256 for photo in photos}
        own = [photo for photo in load_dataset(context.root / DATA_FOLDER).photos if photo.sha256 in others]
        inspector.inspect([str(photo.path) for photo in own if photo.sha256 not in inspector.facts], False)
        if own := [photo for photo in own if photo.sha256 in inspector.facts]:
            groupings.append(assign_groups([*photos, *own], inspector, context.settings.data))
    learned = set()
    for grouped in groupings:
        groups = seen.groups_in(grouped)
        learned |= {photo.sha256 for photo in grouped[: len(photos)] if photo.group in groups}
    return len(learned)
