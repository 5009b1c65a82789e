"""One trial as a pipeline runs it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from soyops.data.store import load_dataset
from soyops.errors import SoyOpsError
from soyops.events import notice
from soyops.registry.connection import Connection
from soyops.registry.tracking import Run
from soyops.studies.definition import Trial
from soyops.studies.records import StudyRecords


def run_trial_once(trial: Trial, data: Path, data_hash: str, model_name: str, study_run: str) -> None:
    """The work has its own process, so that running out of memory fails this trial and not the study."""
    records = StudyRecords(Connection.open(), model_name)
    if records.finished_run(trial):
        notice(f"{trial.title} was done before.")
        return

    def work(run: Run, folder: Path) -> None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                pool.submit(_perform, trial, data, data_hash, run.id, folder).result()
            except BrokenProcessPool:
                raise SoyOpsError("It was killed, most often for lack of memory.") from None

    if cause := records.record(trial, study_run, work):
        notice(f"{trial.title} failed, and the study goes on. {cause}")


def _perform(trial: Trial, data: Path, data_hash: str, run_id: str, folder: Path) -> None:
    from soyops.studies.trial import perform_trial  # only this process needs torch

    perform_trial(trial, load_dataset(data), data_hash, Run(Connection.open(), run_id), folder)
