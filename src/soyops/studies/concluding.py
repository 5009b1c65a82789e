"""The end of a study: its table in MLflow, and its winner laid out for the gate."""

import shutil
from pathlib import Path

from soyops.data.dataset import Dataset
from soyops.evaluation.latency import latencies_ms
from soyops.evaluation.roles import Roles
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.reports.study import write_study_tables
from soyops.studies.definition import Trial
from soyops.studies.records import StudyRecords
from soyops.studies.result import BUNDLE_FOLDER, TrialResult
from soyops.studies.summary import Summary, summarise
from soyops.training.record import TRAINING_FOLDER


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


def copy_winner(records: StudyRecords, winner: Trial, checkpoint: Path, bundle: Path) -> None:
    run_id = records.finished_run(winner)
    assert run_id is not None
    shutil.copytree(records.download(run_id, TRAINING_FOLDER), checkpoint)
    shutil.copytree(records.download(run_id, BUNDLE_FOLDER), bundle)
