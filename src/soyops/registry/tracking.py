"""A training run in MLflow, with its curves written as it goes."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from soyops.core.files import write_atomically
from soyops.core.schema import flattened
from soyops.registry.connection import Connection, is_absent
from soyops.training.record import Progress, TrainingRecord

_RUN_FILE = "mlflow_run"
_WRITE_SECONDS = 2.0
_CLOSING_SECONDS = 10.0


class Run:
    def __init__(self, connection: Connection, run_id: str) -> None:
        self._client = connection.client
        self.id = run_id
        self._steps_logged: set[int] | None = None

    @classmethod
    def open(cls, connection: Connection, name: str, run_id: str) -> "Run":
        """That run, or a new one if this MLflow does not have it."""
        try:
            if run_id and connection.client.get_run(run_id).info.lifecycle_stage == "active":
                return cls(connection, run_id)
        except MlflowException as error:
            if not is_absent(error):
                raise
        return cls(connection, connection.client.create_run(connection.experiment_id(name)).info.run_id)

    def note_in(self, checkpoint: Path) -> None:
        """For `completed_run`."""
        write_atomically(checkpoint / _RUN_FILE, self.id)

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status)

    def log_figures(self, figures: Mapping[str, float | None]) -> None:
        self._client.log_batch(self.id, metrics=_metrics(figures, 0))

    def log_curves(self, history: Iterable[Progress]) -> None:
        """Only the steps that it lacks, since a training that goes on from a checkpoint does some again."""
        logged, self._steps_logged = self._steps_logged, None  # after a failure they are unknown
        if logged is None:
            logged = {metric.step for metric in self._client.get_metric_history(self.id, "learning_rate")}
        if missing := [progress for progress in history if progress.step not in logged]:
            metrics = [metric for progress in missing for metric in _metrics(progress.figures, progress.step)]
            self._client.log_batch(self.id, metrics=metrics)
        self._steps_logged = logged | {progress.step for progress in missing}

    def log_settings(self, settings: dict[str, Any]) -> None:
        """MLflow cannot change a parameter, so the first value stands."""
        known = self._client.get_run(self.id).data.params
        self._client.log_batch(
            self.id, params=[Param(key, str(value)) for key, value in flattened(settings) if key not in known]
        )

    def complete(self, record: TrainingRecord) -> None:
        self.log_curves(record.history)
        self.log_settings({"steps": record.steps, "best_step": record.best_step, "device": record.device})


class RunWriter:
    """Writes from a thread of its own, so that training neither waits for MLflow nor fails with it."""

    def __init__(self, run: Run, on_notice: Callable[[str], None]) -> None:
        self.history: list[Progress] = []
        self._run, self._on_notice = run, on_notice
        self._on_close: Callable[[], None] = lambda: None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def close(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)

    def _write(self) -> None:
        closing = told = False
        while not closing:
            closing = self._closing.wait(_WRITE_SECONDS)
            try:
                self._run.log_curves(list(self.history))
                if closing:
                    self._on_close()
            except Exception as error:
                if not told:
                    self._on_notice(f"MLflow cannot be written to ({type(error).__name__}). It catches up later.")
                told = True


def completed_run(connection: Connection, name: str, checkpoint: Path | None) -> Run:
    """The run that trained the checkpoint, with whatever it missed while MLflow was away. Without one, a new run."""
    run_id = ""
    with contextlib.suppress(FileNotFoundError):
        run_id = (checkpoint / _RUN_FILE).read_text() if checkpoint else ""
    run = Run.open(connection, name, run_id)
    if checkpoint:
        run.complete(TrainingRecord.load(checkpoint))
    if connection.client.get_run(run.id).info.status != "FINISHED":
        run.set_status("FINISHED")
    return run


def _metrics(figures: Mapping[str, float | None], step: int) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(key, value, now, step) for key, value in figures.items() if value is not None]
