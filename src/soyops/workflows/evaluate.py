"""Scoring a model on a labelled folder that is not part of the data set."""

from dataclasses import dataclass
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.text import some
from soyops.data.sources import read_dataset
from soyops.evaluation.assessment import assess_on
from soyops.evaluation.metrics import Metrics
from soyops.gate.rules import Evidence
from soyops.gate.verdict import UNKNOWN_TRAINING
from soyops.inference.bundle import Bundle
from soyops.inference.learned import Seen
from soyops.workspace.context import Context


@dataclass(frozen=True)
class Evaluated:
    map50: float | None  # this and the next are as the gate measures them
    map50_95: float | None
    metrics: Metrics
    learned_photos: int
    doubts: dict[str, str]  # by kind


def evaluate_source(context: Context, bundle: Bundle, source: Path) -> Evaluated:
    settings, dataset = context.settings, read_dataset(source, context.settings.data)
    if not set(dataset.classes) & set(bundle.manifest.classes):
        raise InputError(
            f"The model knows {some(bundle.manifest.classes)}, and {source} has {some(dataset.classes)}. "
            "Give the labels the model's names under data.classes.rename in soyops.yaml."
        )
    assessment, doubts = assess_on(bundle, dataset), {}
    metrics, headline = assessment.evaluation.metrics, Evidence(assessment, "", settings.gate, settings.roles).headline
    if headline[0] is None:
        headline = metrics.map50, metrics.map50_95
        doubts["few boxes"] = (
            f"No class has the {settings.gate.min_test_boxes} boxes that the gate needs, so these figures are over all "
            "classes, and are uncertain. Label more photos."
        )
    groups = Seen.union([bundle.learned.train, bundle.learned.validation]).groups_in(dataset.photos)
    if learned := sum(photo.group in groups for photo in dataset.photos):
        doubts["learned"] = (
            f"The model has learned from {learned:,} of these {len(dataset.photos):,} photos, or from others of their "
            "groups, so the figures are too good. Score it on other photos."
        )
    if bundle.manifest.imported:
        doubts["imported"] = UNKNOWN_TRAINING
    return Evaluated(*headline, metrics, learned, doubts)
