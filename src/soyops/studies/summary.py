"""A study's trials, gathered into a row for each variant."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from soyops.config import Frozen
from soyops.data.dataset import Dataset
from soyops.errors import SoyOpsError
from soyops.evaluation.metrics import evaluate, mean_shown
from soyops.evaluation.roles import Roles
from soyops.evaluation.significance import Difference, GroupResampler, compare
from soyops.studies.definition import Trial
from soyops.studies.result import TrialResult


class Row(Frozen):
    """Means over the seeds that finished."""

    variant: str
    seeds: int
    errors: list[str]
    map50: float | None = None
    map50_spread: float | None = None  # the standard deviation over seeds
    map50_95: float | None = None
    ap50: dict[str, float | None] = {}
    weed_map50: float | None = None
    validation_map50: float | None = None
    parameters: int | None = None
    gflops: float | None = None
    latency_ms: float | None = None
    against_baseline: Difference | None = None


class Summary(Frozen):
    study: str
    test_photos: int
    test_groups: int
    rows: list[Row]
    leaks: bool
    winner: Trial | None  # the best seed of the best variant, both on validation


def summarise(
    name: str,
    outcomes: Sequence[tuple[Trial, TrialResult | str]],
    latencies_ms: Mapping[str, float],
    dataset: Dataset,
    roles: Roles,
) -> Summary:
    """An outcome is a result, or the cause of a failure. Every row is scored on the same photos."""
    finished = [(trial, outcome) for trial, outcome in outcomes if isinstance(outcome, TrialResult)]
    if not finished:
        raise SoyOpsError(f"Every trial failed. The first: {outcomes[0][1]}")
    photos = [photo for photo in dataset.photos if all(photo.sha256 in result.test for _, result in finished)]
    if all(photo.boxes.ignore.all() for photo in photos):
        raise SoyOpsError("No labelled test photo is new to every variant. Choose another starting model or teacher.")
    truths = [photo.boxes for photo in photos]
    resampler = GroupResampler(truths, [photo.group for photo in photos], len(dataset.classes))

    rows = []
    baseline: NDArray[np.float64] | None = None
    for place, variant in enumerate(dict.fromkeys(trial.variant for trial, _ in outcomes)):
        own = [(trial, outcome) for trial, outcome in outcomes if trial.variant == variant]
        results = [outcome for _, outcome in own if isinstance(outcome, TrialResult)]
        errors = [f"{trial.title}: {outcome}" for trial, outcome in own if isinstance(outcome, str)]
        if not results:
            rows.append(Row(variant=variant, seeds=0, errors=errors))
            continue
        detections = [result.detections(photos) for result in results]
        runs = [evaluate(dataset.classes, truths, found, [1.0] * len(dataset.classes)) for found in detections]
        draws = np.array([resampler.map50(found) for found in detections])
        fixed = own[0][0].settings is None
        difference = None if baseline is None else compare(draws, baseline, resampler.group_count, fixed)
        baseline = draws if place == 0 else baseline
        rows.append(
            Row(
                variant=variant,
                seeds=len(results),
                errors=errors,
                map50=mean_shown([run.metrics.map50 for run in runs]),
                map50_spread=float(draws[:, 0].std(ddof=1)) if len(results) > 1 else None,
                map50_95=mean_shown([run.metrics.map50_95 for run in runs]),
                ap50={name: mean_shown([run.metrics.classes[name].ap50 for run in runs]) for name in dataset.classes},
                weed_map50=mean_shown([run.role_figures(roles).get("weed_map50") for run in runs]),
                validation_map50=mean_shown([result.validation_map50 for result in results]),
                parameters=results[0].parameters,
                gflops=results[0].gflops,
                latency_ms=latencies_ms.get(variant, results[0].latency_ms),
                against_baseline=difference,
            )
        )
    leaks = any(trial.augment_before_split for trial, _ in outcomes)
    return Summary(
        study=name,
        test_photos=len(photos),
        test_groups=resampler.group_count,
        rows=rows,
        leaks=leaks,
        winner=None if leaks else _winner(rows, finished),
    )


def _winner(rows: list[Row], finished: list[tuple[Trial, TrialResult]]) -> Trial | None:
    scores = {row.variant: row.validation_map50 for row in rows if row.validation_map50 is not None}
    best = max(scores, key=lambda variant: scores[variant], default=None)
    seeds = [(trial, result) for trial, result in finished if trial.variant == best]
    return max(seeds, key=lambda pair: pair[1].validation_map50 or 0)[0] if seeds else None
