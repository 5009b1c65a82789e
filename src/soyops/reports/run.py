"""The report of one run."""

from pathlib import Path
from typing import Any

import yaml

from soyops.core.drawing import class_colour, draw_boxes
from soyops.core.images import decode_image, fit_long_side
from soyops.data.dataset import SPLITS, Dataset, Photo
from soyops.evaluation.assessment import Assessment, WorstPhoto
from soyops.gate.verdict import RULE_COLUMNS, Verdict
from soyops.inference.bundle import Bundle
from soyops.reports.contact_sheet import CONTACT_SHEET_FILE
from soyops.reports.page import data_uri, photo_uri, render_page
from soyops.reports.plots import Line, line_plot
from soyops.training.record import TrainingRecord

_PHOTO_SIDE = 800


def render_run_report(
    title: str, bundle: Bundle, dataset: Dataset, assessment: Assessment, verdict: Verdict, training: Path
) -> str:
    record = TrainingRecord.load(training)
    evaluation = assessment.evaluation
    recall = [point / 100 for point in range(101)]
    precision_lines: dict[str, Line] = {name: (recall, line) for name, line in evaluation.precision_at_recall.items()}
    photos = {photo.sha256: photo for photo in dataset.photos}
    return render_page(
        "run.html",
        title=title,
        verdict=verdict,
        rule_columns=RULE_COLUMNS,
        assessment=assessment,
        metrics=evaluation.metrics,
        manifest=bundle.manifest,
        record=record,
        legend={name: class_colour(index) for index, name in enumerate(dataset.classes)},
        splits=_splits(dataset),
        loss_plot=line_plot(_curves(record, "loss/"), "step", "training loss", (0, None)),
        validation_plot=line_plot(_curves(record, "validation/"), "step", "on validation", (0, 1)),
        precision_plot=line_plot(precision_lines, "recall on test", "precision", (0, 1.02)),
        worst_photos=[_drawn(worst, photos[worst.sha256], dataset.classes) for worst in assessment.worst_photos],
        contact_sheet=data_uri("image/jpeg", (training / CONTACT_SHEET_FILE).read_bytes()),
        settings=yaml.safe_dump(bundle.manifest.lineage.settings, sort_keys=False, allow_unicode=True),
    )


def _curves(record: TrainingRecord, prefix: str) -> dict[str, Line]:
    curves: dict[str, tuple[list[float], list[float]]] = {}
    for progress in record.history:
        for key, value in progress.figures.items():
            if key.startswith(prefix):
                steps, values = curves.setdefault(key.removeprefix(prefix), ([], []))
                steps.append(progress.step)
                values.append(value)
    return dict(curves)


def _splits(dataset: Dataset) -> dict[str, list[int]]:
    parts = {"": dataset.base_part(), "the field's ": dataset.field_part()}
    subsets = {whose + split: part.subset(split) for whose, part in parts.items() for split in SPLITS}
    return {title: _summary(subset) for title, subset in subsets.items() if subset.photos}


def _summary(split: Dataset) -> list[int]:
    return [len(split.photos), len({photo.group for photo in split.photos}), *split.box_counts().tolist()]


def _drawn(worst: WorstPhoto, photo: Photo, classes: tuple[str, ...]) -> dict[str, Any]:
    pixels = fit_long_side(decode_image(photo.path, _PHOTO_SIDE), _PHOTO_SIDE)
    factor = _PHOTO_SIDE / max(photo.size_wh)
    labelled, detected = (
        photo_uri(draw_boxes(pixels, boxes.scaled(factor, factor), classes, captions=False))
        for boxes in (photo.boxes, worst.detections.boxes())
    )
    return {
        "name": photo.name,
        "mistakes": worst.mistakes,
        "tallies": worst.tallies,
        "labelled": labelled,
        "detected": detected,
    }
