"""The one evaluator: every figure that training, the gate, the report and `soyops score` give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, above_thresholds
from soyops.core.roles import Roles
from soyops.core.schema import Frozen
from soyops.evaluation.matching import IGNORED, UNMATCHED, Matcher
from soyops.evaluation.outlines import OutlineScores, score_outlines
from soyops.evaluation.precision import precision_curves

_OF_OUTLINES = ("mask_map50", "mask_map50_95", "cover_error", "total_cover_error", "length_error")


class ClassMetrics(Frozen):
    """A figure is None where the photos cannot show it."""

    boxes: int
    ap50: float | None
    ap50_95: float | None
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float | None
    recall: float | None
    miscounted: int  # the sum over photos of |detected − labelled|
    count_error: float | None  # `miscounted` as a share of `boxes`
    # The rest need outlines on both sides.
    outlines: int = 0  # the labelled boxes that have one
    mask_ap50: float | None = None
    mask_ap50_95: float | None = None
    cover_error: float | None = None
    length_error: float | None = None


class Metrics(Frozen):
    photos: int
    map50: float | None
    map50_95: float | None
    precision: float | None
    recall: float | None
    count_error: float | None
    classes: dict[str, ClassMetrics]
    confusion: list[list[int]]  # a row for each labelled class, a column for each detected one; the last is background
    # The rest need outlines on both sides.
    mask_map50: float | None = None
    mask_map50_95: float | None = None
    cover_error: float | None = None  # Σ |detected − labelled| over photos and classes, as a share of all the cover
    total_cover_error: float | None = None  # all the detected cover ÷ all the labelled − 1, so errors cancel
    length_error: float | None = None  # the median of |detected ÷ labelled − 1| over the objects that were found
    outlined_by: list[str] = []  # the models that proposed any of the labels' outlines. Empty where people drew all

    def figures(self) -> dict[str, float | None]:
        """Those against model-labelled outlines have names of their own, so that no chart mixes the two kinds."""
        figures = self.model_dump(exclude={"classes", "confusion", "outlined_by"})
        return {outline_key(key, self.outlined_by) if key in _OF_OUTLINES else key: one for key, one in figures.items()}


def outline_key(key: str, outlined_by: Sequence[str]) -> str:
    return f"{key}_model_labelled" if outlined_by else key


class Evaluation(Frozen):
    metrics: Metrics
    precision_at_recall: dict[str, list[float]]  # at IoU 0.5, for recall 0, 0.01 … 1
    # One row per photo, and one column per class.
    labelled: list[list[int]]
    detected: list[list[int]]
    hits: list[list[int]]
    labelled_cover: list[list[int]] = []  # this and the next are in pixels, and empty without outlines
    detected_cover: list[list[int]] = []

    @property
    def mistakes_by_photo(self) -> list[int]:
        rows = zip(self.labelled, self.detected, self.hits, strict=True)
        return [sum(labelled) + sum(detected) - 2 * sum(hits) for labelled, detected, hits in rows]

    def tallies(self, photo: int) -> dict[str, dict[str, int]]:
        """True positives, false positives and false negatives per class in one photo, as in FEI-YOLO's table 5."""
        rows = zip(self.metrics.classes, self.labelled[photo], self.detected[photo], self.hits[photo], strict=True)
        return {name: {"tp": hits, "fp": found - hits, "fn": boxes - hits} for name, boxes, found, hits in rows}

    def seed_error(self, roles: Roles) -> float | None:
        """How far each photo's total of seeds is off, as a share of all seeds. None unless every class's are known."""
        if roles.without_seeds(self.metrics.classes) or not self.labelled:
            return None
        errors, totals = self.seed_errors(roles)
        return share(errors.sum(), totals.sum())

    def seed_errors(self, roles: Roles) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each photo: how far its total of seeds is off, and the true total."""
        seeds = [roles.seeds[name] for name in self.metrics.classes]
        labelled, detected = np.array(self.labelled) @ seeds, np.array(self.detected) @ seeds
        return np.abs(detected - labelled), labelled

    def count_errors(self, classes: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each photo: how far its counts of those classes are off, and their true total."""
        return self._errors(self.detected, self.labelled, classes)

    def cover_errors(self, classes: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each photo: how far the cover of those classes is off, and their true cover."""
        return self._errors(self.detected_cover, self.labelled_cover, classes)

    def _errors(
        self, detected: list[list[int]], labelled: list[list[int]], classes: Sequence[str]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        chosen = np.array([name in classes for name in self.metrics.classes], np.int64)
        return np.abs(np.array(detected) - labelled) @ chosen, np.array(labelled) @ chosen

    def role_figures(self, roles: Roles) -> dict[str, float]:
        """Only those that the roles make known."""
        classes = self.metrics.classes
        weed_map50 = mean_shown([classes[name].ap50 for name in roles.weeds(classes) or []])
        figures = {"seed_error": self.seed_error(roles), "weed_map50": weed_map50}
        return {key: value for key, value in figures.items() if value is not None}


def evaluate(
    classes: Sequence[str], truths: Sequence[Boxes], detections: Sequence[Boxes], thresholds: Sequence[float]
) -> Evaluation:
    """AP takes in all the detections. Everything else counts those at or above their class's threshold."""
    class_count = len(classes)
    curves = precision_curves(Matcher(truths, detections), class_count)
    matcher = Matcher(truths, [above_thresholds(boxes, np.asarray(thresholds)) for boxes in detections])
    matches = matcher.match()

    def tally(photos: NDArray[np.int64], boxes: Boxes, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        slots = photos[rows] * class_count + boxes.class_ids[rows]
        return np.bincount(slots, minlength=len(truths) * class_count).reshape(len(truths), class_count)

    labelled = tally(matcher.truth_photos, matcher.truths, ~matcher.truths.ignore)
    detected = tally(matcher.detection_photos, matcher.detections, matches != IGNORED)
    hits = tally(matcher.detection_photos, matcher.detections, matches >= 0)
    by_class = {
        name: _class_metrics(curves[index], labelled[:, index], detected[:, index], int(hits[:, index].sum()))
        for index, name in enumerate(classes)
    }
    metrics = Metrics(
        photos=len(truths),
        map50=mean_shown([figures.ap50 for figures in by_class.values()]),
        map50_95=mean_shown([figures.ap50_95 for figures in by_class.values()]),
        precision=share(hits.sum(), detected.sum()),
        recall=share(hits.sum(), labelled.sum()),
        count_error=share(np.abs(detected - labelled).sum(), labelled.sum()),
        classes=by_class,
        confusion=_confusion(matcher, class_count).tolist(),
    )
    evaluation = Evaluation(
        metrics=metrics,
        precision_at_recall={
            name: curves[index, 0].tolist() for index, name in enumerate(classes) if by_class[name].boxes
        },
        labelled=labelled.tolist(),
        detected=detected.tolist(),
        hits=hits.tolist(),
    )
    scores = score_outlines(truths, detections, matcher, class_count)
    return _with_outlines(evaluation, scores) if scores else evaluation


def _with_outlines(evaluation: Evaluation, scores: OutlineScores) -> Evaluation:
    labelled, detected = scores.labelled_cover, scores.detected_cover
    errors, classes = np.abs(detected - labelled), dict(evaluation.metrics.classes)
    for index, name in enumerate(classes):
        if scores.outlines[index]:
            classes[name] = classes[name].model_copy(
                update={
                    "outlines": int(scores.outlines[index]),
                    "mask_ap50": float(scores.curves[index, 0].mean()),
                    "mask_ap50_95": float(scores.curves[index].mean()),
                    "cover_error": share(errors[:, index].sum(), labelled[:, index].sum()),
                    "length_error": _median(scores.length_errors[index]),
                }
            )
    figures: dict[str, Any] = {
        "classes": classes,
        "mask_map50": mean_shown([one.mask_ap50 for one in classes.values()]),
        "mask_map50_95": mean_shown([one.mask_ap50_95 for one in classes.values()]),
        "cover_error": share(errors.sum(), labelled.sum()),
        "total_cover_error": share(detected.sum() - labelled.sum(), labelled.sum()),
        "length_error": _median(np.concatenate(scores.length_errors)),
    }
    covers = {"labelled_cover": labelled.tolist(), "detected_cover": detected.tolist()}
    return evaluation.model_copy(update={"metrics": evaluation.metrics.model_copy(update=figures), **covers})


def _median(values: NDArray[np.float64]) -> float | None:
    return float(np.median(values)) if len(values) else None


def share(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None


def mean_shown(figures: Sequence[float | None]) -> float | None:
    shown = [figure for figure in figures if figure is not None]
    return share(sum(shown), len(shown))


def _class_metrics(
    curves: NDArray[np.float64], labelled: NDArray[np.int64], detected: NDArray[np.int64], hits: int
) -> ClassMetrics:
    boxes, found, miscounted = int(labelled.sum()), int(detected.sum()), int(np.abs(detected - labelled).sum())
    return ClassMetrics(
        boxes=boxes,
        ap50=float(curves[0].mean()) if boxes else None,
        ap50_95=float(curves.mean()) if boxes else None,
        true_positives=hits,
        false_positives=found - hits,
        false_negatives=boxes - hits,
        precision=share(hits, found),
        recall=share(hits, boxes),
        miscounted=miscounted,
        count_error=share(miscounted, boxes),
    )


def _confusion(matcher: Matcher, class_count: int) -> NDArray[np.int64]:
    matches = matcher.match_across_classes()
    labels, detected = matcher.truths.class_ids, matcher.detections.class_ids
    missed = ~matcher.truths.ignore
    missed[matches[matches >= 0]] = False
    confusion = np.zeros((class_count + 1, class_count + 1), np.int64)
    np.add.at(confusion, (labels[matches[matches >= 0]], detected[matches >= 0]), 1)
    np.add.at(confusion[class_count], detected[matches == UNMATCHED], 1)
    np.add.at(confusion[:, class_count], labels[missed], 1)
    return confusion
