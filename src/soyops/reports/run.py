"""The report of one run."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from soyops.core.drawing import IGNORE_COLOUR, class_colour
from soyops.data.dataset import SPLITS, Dataset
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.breakdown import SIZE_RANGES, Breakdown
from soyops.evaluation.errors import ERROR_KINDS
from soyops.evaluation.metrics import Metrics
from soyops.gate.verdict import OUTLINE_COLUMNS, Verdict, figure, outline_rows
from soyops.inference.bundle import Bundle
from soyops.reports.contact_sheet import CONTACT_SHEET_FILE
from soyops.reports.galleries import crop_galleries
from soyops.reports.mistakes import box_path, mark_mistakes
from soyops.reports.page import data_uri, render_page
from soyops.reports.plots import Line, line_plot
from soyops.training.record import TrainingRecord


def render_run_report(
    title: str, bundle: Bundle, dataset: Dataset, assessment: Assessment, verdict: Verdict, training: Path | None
) -> str:
    """An imported model has no `training` folder."""
    record = TrainingRecord.load(training) if training else None
    evaluation = assessment.evaluation
    recall = [point / 100 for point in range(101)]
    precision_lines: dict[str, Line] = {name: (recall, line) for name, line in evaluation.precision_at_recall.items()}
    photos = {photo.sha256: photo for photo in dataset.photos}
    return render_page(
        "run.html",
        title=title,
        verdict=verdict,
        assessment=assessment,
        metrics=evaluation.metrics,
        manifest=bundle.manifest,
        record=record,
        legend={name: class_colour(index) for index, name in enumerate(dataset.classes)},
        ignore_colour=IGNORE_COLOUR,
        class_rows=_class_rows(evaluation.metrics, bundle.manifest.thresholds),
        outline_table=(OUTLINE_COLUMNS, outline_rows(evaluation.metrics)),
        split_rows=_split_rows(dataset),
        breakdown_tables=verdict.breakdown and _breakdown_tables(verdict.breakdown, evaluation.metrics),
        galleries=crop_galleries(assessment.examples, dataset),
        box_path=box_path,
        loss_plot=record and line_plot(_curves(record, "loss/"), "step", "training loss", (0, None)),
        validation_plot=record and line_plot(_curves(record, "validation/"), "step", "on validation", (0, 1)),
        precision_plot=line_plot(precision_lines, "recall on test", "precision", (0, 1.02)),
        worst_photos=[mark_mistakes(worst, photos[worst.sha256], dataset.classes) for worst in assessment.worst_photos],
        contact_sheet=training and data_uri("image/jpeg", (training / CONTACT_SHEET_FILE).read_bytes()),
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


def _breakdown_tables(breakdown: Breakdown, metrics: Metrics) -> list[tuple[list[str], list[list[str]]]]:
    """Each is a header and its rows."""
    lost, sizes = [], []
    for name, one in breakdown.classes.items():
        lost.append([name, *map(figure, [metrics.classes[name].ap50, *(one.lost_ap50[kind] for kind in ERROR_KINDS)])])
        found = map(one.by_size.get, SIZE_RANGES)
        sizes.append([name, *(f"{part.recall:.2f} ({part.boxes})" if part else "–" for part in found)])
    groups = [
        [one.group, str(one.photos), str(one.boxes), *map(figure, (one.precision, one.recall, one.count_error))]
        for one in breakdown.groups
    ]
    return [
        (["Class", "AP50", *map(str.capitalize, ERROR_KINDS)], lost),
        (["Class", *(f"{size.capitalize()} px" for size in SIZE_RANGES)], sizes),
        (["Group", "Photos", "Boxes", "Precision", "Recall", "Count error"], groups),
    ]


def _split_rows(dataset: Dataset) -> list[list[str | int]]:
    parts = {"": dataset.base_part(), "the field's ": dataset.field_part()}
    subsets = {whose + split: part.subset(split) for whose, part in parts.items() for split in SPLITS}
    return [[title, *_summary(subset)] for title, subset in subsets.items() if subset.photos]


def _summary(split: Dataset) -> list[int]:
    return [len(split.photos), len({photo.group for photo in split.photos}), *split.box_counts().tolist()]


def _class_rows(metrics: Metrics, thresholds: Mapping[str, float]) -> list[list[str]]:
    rows = [
        (name, one.boxes, one.count_error, one.ap50, one.ap50_95, one.precision, one.recall, thresholds.get(name))
        for name, one in metrics.classes.items()
    ]
    overall = metrics.count_error, metrics.map50, metrics.map50_95, metrics.precision, metrics.recall
    rows.append(("All classes", sum(one.boxes for one in metrics.classes.values()), *overall, None))
    return [[name, str(boxes), *map(figure, values)] for name, boxes, *values in rows]
