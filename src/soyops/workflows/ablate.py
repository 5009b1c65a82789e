"""The start and the end of an ablation study. Its trials run in between."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import StoredBoxes
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.files import write_atomically
from soyops.core.roles import Roles
from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import latencies_ms, renumbered
from soyops.evaluation.metrics import evaluate, mean_shown
from soyops.evaluation.significance import GroupResampler, compare
from soyops.evaluation.studies import BUNDLE_FOLDER, RESULT_FILE, Row, Summary, TrialResult, Winner
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.registry.connection import Connection
from soyops.registry.studies import StudyRecords
from soyops.reports.study import write_study_tables
from soyops.training.record import TRAINING_FOLDER
from soyops.versioning.versions import pin_hash
from soyops.workspace.studies import OutsideResults, Study, Trial, keyed


def open_study(
    connection: Connection, model_name: str, study: Study, planned: list[tuple[Trial, str]], dataset: Dataset, pin: str
) -> tuple[str, list[Trial]]:
    """Each planned trial comes with the fingerprint of its code and starting weights."""
    trials = [keyed(trial, pin_hash(pin), fingerprint) for trial, fingerprint in planned]
    outside = {}
    for variant, row in study.outside.items():
        result = read_outside_results(row, dataset).model_dump_json()
        trials.append(keyed(Trial(key="", variant=variant, settings=None), result))
        outside[len(trials) - 1] = result

    records = StudyRecords(connection, model_name)
    key = hashlib.sha256(" ".join([study.name, *(trial.key for trial in trials)]).encode()).hexdigest()[:24]
    study_run = records.study_run(study.name, key)
    for place, result in outside.items():
        if not records.finished_run(trials[place]):
            records.record(trials[place], study_run, lambda _, folder: write_atomically(folder / RESULT_FILE, result))  # noqa: B023
    return study_run, trials


def read_outside_results(row: OutsideResults, dataset: Dataset) -> TrialResult:
    """Photos are matched by file name and classes by name. What that detector learned from cannot be checked."""
    classes, file_names, _, detections = read_scoring_pair(row.annotations, row.results)
    names = list(map(_bare, file_names))
    by_name, uses = dict(zip(names, detections, strict=True)), Counter(names)
    test = dataset.subset("test").photos
    our_uses = Counter(_bare(photo.name) for photo in test)
    if unmatched := [name for name in our_uses if uses[name] != 1 or our_uses[name] != 1]:
        raise InputError(
            f"{row.annotations} must name each test photo exactly once, and does not for {len(unmatched)}, such as "
            f"{unmatched[0]}. Run the other detector on this workspace's test split."
        )
    if unknown := [name for name in dataset.classes if name not in classes]:
        raise InputError(
            f"{row.annotations} has no class called {', '.join(unknown)}. Name them as the workspace does."
        )
    stored = {
        photo.sha256: StoredBoxes.of(renumbered(by_name[_bare(photo.name)], classes, dataset.classes)) for photo in test
    }
    return TrialResult(parameters=row.parameters, gflops=row.gflops, latency_ms=row.latency_ms, test=stored)


def _bare(name: str) -> str:
    return PureWindowsPath(name).name


def conclude(
    records: StudyRecords, name: str, study_run: str, trials: list[Trial], dataset: Dataset, roles: Roles, tables: Path
) -> Summary:
    outcomes: list[tuple[Trial, TrialResult | str]] = []
    detectors = {}
    for trial in trials:
        run_id = records.finished_run(trial)
        outcomes.append((trial, records.result(run_id) if run_id else records.error(trial)))
        if run_id and trial.keeps_bundle and trial.variant not in detectors:
            detectors[trial.variant] = Detector(Bundle.open(records.download(run_id, BUNDLE_FOLDER)))
    # Timed here, since trials may have run on different machines, or beside other work.
    timed = latencies_ms(list(detectors.values()), dataset.subset("test").photos[0].path)
    summary = summarise(name, outcomes, dict(zip(detectors, timed, strict=True)), dataset, roles)
    write_study_tables(summary, tables)
    records.connection.upload(study_run, tables)
    records.connection.client.set_terminated(study_run)
    return summary


def copy_winner(records: StudyRecords, winner: Winner, checkpoint: Path, bundle: Path) -> None:
    run_id = records.finished_run(winner)
    assert run_id is not None
    shutil.copytree(records.download(run_id, TRAINING_FOLDER), checkpoint)
    shutil.copytree(records.download(run_id, BUNDLE_FOLDER), bundle)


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


def _winner(rows: list[Row], finished: list[tuple[Trial, TrialResult]]) -> Winner | None:
    scores = {row.variant: row.validation_map50 for row in rows if row.validation_map50 is not None}
    best = max(scores, key=lambda variant: scores[variant], default=None)
    seeds = [(trial, result) for trial, result in finished if trial.variant == best]
    trial = max(seeds, key=lambda pair: pair[1].validation_map50 or 0)[0] if seeds else None
    return Winner(key=trial.key, variant=trial.variant, title=trial.title) if trial else None
