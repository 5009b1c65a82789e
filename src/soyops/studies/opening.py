"""The start of a study: its run in MLflow, its trials' keys, and the rows that need no training."""

import hashlib

from soyops.data.dataset import Dataset
from soyops.data.versions import pin_hash
from soyops.files import write_atomically
from soyops.registry.connection import Connection
from soyops.studies.definition import Study, Trial, keyed
from soyops.studies.outside import read_outside_results
from soyops.studies.records import StudyRecords
from soyops.studies.result import RESULT_FILE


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
