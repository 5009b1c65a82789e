"""`soyops score`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit, progress
from soyops.errors import InputError


def score(
    truth: Annotated[Path, typer.Argument(help="Labels, as a COCO annotations file.")],
    predictions: Annotated[Path, typer.Argument(help="Detections, as a COCO results file.")],
    min_score: Annotated[float, typer.Option(min=0, max=1, help="For precision, recall and counts, not AP.")] = 0.25,
    as_json: JsonOption = False,
) -> None:
    """Score any detector's results by the COCO method, with no cap on detections a photo."""
    from soyops.cli.verdicts import class_table
    from soyops.data.coco_scoring import read_scoring_pair
    from soyops.evaluation.metrics import evaluate
    from soyops.evaluation.mismatches import find_mismatches

    classes, photos, truths, detections = read_scoring_pair(truth, predictions)
    metrics = evaluate(classes, truths, detections, [min_score] * len(classes)).metrics
    if metrics.map50 is None:
        raise InputError(f"{truth} has no boxes to score against. Give the labels first, then the detections.")
    doubts = find_mismatches(classes, photos, truths, detections)
    document = metrics.model_dump() | {"warnings": [{"kind": kind, "message": text} for kind, text in doubts.items()]}
    headline = f"mAP50 {metrics.map50:.4f}, mAP50-95 {metrics.map50_95:.4f} on {metrics.photos} photos."
    emit(document, f"{headline}\n\n{class_table(document)}", as_json)
    for message in doubts.values():
        progress(f"Warning: {message}")
