"""Reaching MLflow: the server in MLFLOW_TRACKING_URI, or else the workspace's own SQLite file."""

import contextlib
import logging
import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from soyops.files import write_atomically
from soyops.registry.layout import DATABASE_FILE, LOCATION_FILE
from soyops.workspace import STATE_FOLDER, find_root

logging.getLogger("mlflow").setLevel(logging.WARNING)

_COLUMNS_WITH_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class Connection:
    uri: str
    client: MlflowClient
    artifacts: Path | None  # None when a server decides
    lock: contextlib.AbstractContextManager[Any]  # MLflow has no compare-and-swap

    @classmethod
    def open(cls, root: Path | None = None) -> Self:
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri, MlflowClient(uri, uri), None, contextlib.nullcontext())
        state = (root or find_root()).resolve() / STATE_FOLDER
        state.mkdir(exist_ok=True)
        uri = f"sqlite:///{quote((state / DATABASE_FILE).as_posix(), safe='/:')}"
        lock = FileLock(state / "registry.lock")
        with lock:
            _follow_move(state)
            return cls(uri, MlflowClient(uri, uri), state / "artifacts", lock)

    def experiment_id(self, name: str) -> str:
        with self.lock:
            if not (experiment := self.client.get_experiment_by_name(name)):
                return self.client.create_experiment(name, (self.artifacts / name).as_uri() if self.artifacts else None)
            if experiment.lifecycle_stage != "active":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id

    def upload(self, run_id: str, folder: Path, path: str | None = None) -> None:
        """Not through the client, which remembers a run's location by its id, the same in every copy of a workspace."""
        location = self.client.get_run(run_id).info.artifact_uri
        get_artifact_repository(location, tracking_uri=self.uri).log_artifacts(str(folder), path)

    def download(self, uri: str, into: Path | None = None) -> Path:
        """Without `into`, a local file or folder is used where it lies."""
        return Path(download_artifacts(uri, dst_path=str(into) if into else None, tracking_uri=self.uri))


def is_absent(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"


def _follow_move(state: Path) -> None:
    """MLflow records absolute locations, so a moved or copied workspace would lose its models."""
    note, here = state / LOCATION_FILE, state.as_uri()
    before = note.read_text() if note.exists() else None
    if before == here:
        return
    if before and (state / DATABASE_FILE).exists():
        with contextlib.closing(sqlite3.connect(state / DATABASE_FILE)) as database, database:
            for table, column in _COLUMNS_WITH_LOCATIONS:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    write_atomically(note, here)
