"""A training run in MLflow, with its curves written as it goes."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from soyops.files import write_atomically
from soyops.registry.connection import Connection, is_absent

_RUN_FILE = "mlflow_run"


class Run:
    def __init__(self, connection: Connection, run_id: str) -> None:
        self._client = connection.client
        self.id = run_id

    def note_in(self, checkpoint: Path) -> None:
        """For `run_of`."""
        write_atomically(checkpoint / _RUN_FILE, self.id)

    def log_figures(self, figures: Mapping[str, float | None], step: int = 0) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(key, value, now, step) for key, value in figures.items() if value is not None]
        self._client.log_batch(self.id, metrics=metrics)

    def log_settings(self, settings: dict[str, Any], prefix: str = "") -> None:
        plain = [Param(prefix + key, str(value)) for key, value in settings.items() if not isinstance(value, dict)]
        self._client.log_batch(self.id, params=plain)
        for key, value in settings.items():
            if isinstance(value, dict):
                self.log_settings(value, f"{prefix}{key}.")


@contextlib.contextmanager
def training_run(connection: Connection, name: str) -> Iterator[Run]:
    run = Run(connection, connection.client.create_run(connection.experiment_id(name)).info.run_id)
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    finally:
        connection.client.set_terminated(run.id, status)


def run_of(connection: Connection, name: str, checkpoint: Path) -> Run:
    """The run that trained the checkpoint, or a new one if this MLflow does not have it."""
    client = connection.client
    try:
        info = client.get_run((checkpoint / _RUN_FILE).read_text()).info
        if info.lifecycle_stage == "active":
            return Run(connection, info.run_id)
    except FileNotFoundError:
        pass
    except MlflowException as error:
        if not is_absent(error):
            raise
    run = Run(connection, client.create_run(connection.experiment_id(name)).info.run_id)
    client.set_terminated(run.id)
    return run
