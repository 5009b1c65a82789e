"""Reaching MLflow: the server in the settings or MLFLOW_TRACKING_URI, or else the workspace's own SQLite file."""

import contextlib
import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from soyops.files import user_cache
from soyops.registry.database import follow_move
from soyops.registry.layout import DATABASE_FILE
from soyops.storage.services import Services
from soyops.storage.store import Store, store_at
from soyops.workspace import STATE_FOLDER, find_root, find_services, nearest_root

logging.getLogger("mlflow").setLevel(logging.WARNING)
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


@dataclass(frozen=True)
class Connection:
    uri: str
    client: MlflowClient
    artifacts: str | None  # None when a server decides
    lock: contextlib.AbstractContextManager[Any]  # MLflow has no compare-and-swap
    store: Store  # for what must be known while MLflow is away
    root: Path | None  # of the workspace, if there is one

    @classmethod
    def open(cls, root: Path | None = None) -> Self:
        services, store, root = find_services(root), registry_store(root), root or nearest_root()
        if uri := services.mlflow:
            name = "registry" if services.storage else f"registry-{hashlib.sha256(uri.encode()).hexdigest()[:12]}"
            return cls(uri, MlflowClient(uri, uri), _shared_artifacts(services), store.lock(name), store, root)
        state = Path(store.url)
        state.mkdir(exist_ok=True)
        uri = f"sqlite:///{quote((state / DATABASE_FILE).as_posix(), safe='/:')}"
        lock = FileLock(state / "registry.lock")
        with lock:
            follow_move(state)
            artifacts = _shared_artifacts(services) or (state / "artifacts").as_uri()
            return cls(uri, MlflowClient(uri, uri), artifacts, lock, store, root)

    def experiment_id(self, name: str) -> str:
        with self.lock:
            if not (experiment := self.client.get_experiment_by_name(name)):
                return self.client.create_experiment(name, self.artifacts and f"{self.artifacts}/{quote(name)}")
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


def registry_store(root: Path | None) -> Store:
    """Beside the workspace's own registry. A server's is the shared storage or, failing that, only this machine's."""
    if (services := find_services(root)).mlflow:
        return store_at(services.storage or user_cache())
    return store_at((root or find_root()).resolve() / STATE_FOLDER)


def _shared_artifacts(services: Services) -> str | None:
    if not (storage := services.storage):
        return None
    return f"{storage if storage.startswith('s3://') else Path(storage).as_uri()}/artifacts"


def is_absent(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"
