"""A study in MLflow: a run with a nested run for each trial. A finished trial is never done again."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import mlflow.entities

from soyops.core.errors import SoyOpsError
from soyops.evaluation.studies import RESULT_FILE, TrialResult
from soyops.registry.connection import Connection
from soyops.registry.tracking import Run

_STUDY_TAG = "soyops.study"
_TRIAL_TAG = "soyops.trial"
_ERROR_TAG = "soyops.error"
_FOLDER = "trial"


class Trial(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def title(self) -> str: ...


class StudyRecords:
    def __init__(self, connection: Connection, model_name: str) -> None:
        self.connection = connection
        self._client = connection.client
        self._experiment = connection.experiment_id(model_name)

    def study_run(self, name: str, key: str) -> str:
        """The same run when a study goes on after an interruption."""
        if found := self._client.search_runs([self._experiment], f"tags.`{_STUDY_TAG}` = '{key}'"):
            return found[0].info.run_id
        return self._client.create_run(self._experiment, tags={_STUDY_TAG: key}, run_name=name).info.run_id

    def finished_run(self, trial: Trial) -> str | None:
        """From any study: two that share a variant train it once."""
        return next((run.info.run_id for run in self._runs(trial) if run.info.status == "FINISHED"), None)

    def error(self, trial: Trial) -> str:
        return next((run.data.tags.get(_ERROR_TAG, "interrupted") for run in self._runs(trial)), "not run")

    def record(self, trial: Trial, study_run: str, work: Callable[[Run, Path], None]) -> str | None:
        """Stores what `work` writes to its folder. A failure is recorded and returned, not raised."""
        for interrupted in self._runs(trial):
            if interrupted.info.status == "RUNNING":
                self._client.set_terminated(interrupted.info.run_id, "KILLED")
        tags = {_TRIAL_TAG: trial.key, "mlflow.parentRunId": study_run}
        run = Run(
            self.connection, self._client.create_run(self._experiment, tags=tags, run_name=trial.title).info.run_id
        )
        try:
            with tempfile.TemporaryDirectory() as scratch:
                work(run, Path(scratch))
                self.connection.upload(run.id, Path(scratch), _FOLDER)
        except Exception as error:
            cause = str(error) if isinstance(error, SoyOpsError) else f"{type(error).__name__}: {error}"
            self._client.set_tag(run.id, _ERROR_TAG, cause[:2000])
            self._client.set_terminated(run.id, "FAILED")
            return cause
        self._client.set_terminated(run.id)
        return None

    def download(self, run_id: str, path: str) -> Path:
        return self.connection.download(f"{self._client.get_run(run_id).info.artifact_uri}/{_FOLDER}/{path}")

    def result(self, run_id: str) -> TrialResult:
        return TrialResult.model_validate_json(self.download(run_id, RESULT_FILE).read_bytes())

    def _runs(self, trial: Trial) -> list[mlflow.entities.Run]:
        """The latest first."""
        return list(self._client.search_runs([self._experiment], f"tags.`{_TRIAL_TAG}` = '{trial.key}'"))


def concluded_trials(connection: Connection) -> list[str]:
    """The runs of the finished trials whose studies have ended."""
    client, token = connection.client, None
    runs: list[Any] = []
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    while experiments:
        runs += (page := client.search_runs(experiments, "attributes.status = 'FINISHED'", page_token=token))
        if not (token := page.token):
            break
    studies = {run.info.run_id for run in runs if _STUDY_TAG in run.data.tags}
    trials = (run for run in runs if _TRIAL_TAG in run.data.tags)
    return [run.info.run_id for run in trials if run.data.tags.get("mlflow.parentRunId") in studies]


def trial_size(connection: Connection, run_id: str) -> int:
    return connection.size_of(run_id, _FOLDER)


def forget_trial(connection: Connection, run_id: str) -> None:
    """Its run stays, with the version that it may have become."""
    connection.client.delete_tag(run_id, _TRIAL_TAG)
    connection.delete_files(run_id, _FOLDER)
