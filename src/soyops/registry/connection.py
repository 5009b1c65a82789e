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
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from soyops.core.files import STATE_FOLDER, user_cache
from soyops.registry.database import follow_move, recorded_location
from soyops.registry.layout import DATABASE_FILE
from soyops.storage.base import Store
from soyops.storage.services import Services, store_at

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
    moved_from: str | None = None  # where MLflow's records say that a read-only copy of a workspace is

    @classmethod
    def open(cls, services: Services, root: Path | None) -> Self:
        store = registry_store(services, root)
        if uri := services.mlflow:
            name = "registry" if services.storage else f"registry-{hashlib.sha256(uri.encode()).hexdigest()[:12]}"
            return cls(uri, MlflowClient(uri, uri), _shared_artifacts(services), store.lock(name), store, root)
        state = Path(store.url)
        state.mkdir(exist_ok=True)
        uri = f"sqlite:///{quote((state / DATABASE_FILE).as_posix(), safe='/:')}"
        artifacts, lock = (
            _shared_artifacts(services) or (state / "artifacts").as_uri(),
            FileLock(state / "registry.lock"),
        )
        if not os.access(state, os.W_OK) and (state / DATABASE_FILE).exists():
            return cls(uri, MlflowClient(uri, uri), artifacts, lock, store, root, recorded_location(state))
        with lock:
            follow_move(state)
            return cls(uri, MlflowClient(uri, uri), artifacts, lock, store, root)

    def experiment_id(self, name: str) -> str:
        with self.lock:
            if not (experiment := self.client.get_experiment_by_name(name)):
                return self.client.create_experiment(name, self.artifacts and f"{self.artifacts}/{quote(name)}")
            if experiment.lifecycle_stage != "active":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id

    def upload(self, run_id: str, folder: Path, path: str | None = None) -> None:
        self._files_of(run_id).log_artifacts(str(folder), path)

    def size_of(self, run_id: str, folder: str) -> int:
        """In bytes."""
        files = self._files_of(run_id)

        def size(path: str) -> int:
            return sum(size(one.path) if one.is_dir else one.file_size or 0 for one in files.list_artifacts(path))

        return size(folder)

    def delete_files(self, run_id: str, folder: str) -> None:
        self._files_of(run_id).delete_artifacts(folder)

    def _files_of(self, run_id: str) -> ArtifactRepository:
        """Not through the client, which remembers a run's location by its id, the same in every copy of a workspace."""
        return get_artifact_repository(self.client.get_run(run_id).info.artifact_uri, tracking_uri=self.uri)

    def download(self, uri: str, into: Path | None = None) -> Path:
        """Without `into`, a local file or folder is used where it lies."""
        if self.moved_from:
            uri = uri.replace(self.moved_from, Path(self.store.url).as_uri())
        return Path(download_artifacts(uri, dst_path=str(into) if into else None, tracking_uri=self.uri))


def registry_store(services: Services, root: Path | None) -> Store:
    """Beside the workspace's own registry. A server's is the shared storage or, failing that, only this machine's."""
    return store_at(root / STATE_FOLDER if root and not services.mlflow else services.storage or user_cache())


def _shared_artifacts(services: Services) -> str | None:
    if not (storage := services.storage):
        return None
    return f"{storage if storage.startswith('s3://') else Path(storage).as_uri()}/artifacts"


def is_absent(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"


def diagnose(error: Exception) -> tuple[str, str] | None:
    """What a server did and the remedy, if the error is MLflow's."""
    if not isinstance(error, MlflowException):
        return None
    if "Invalid Host header" in str(error):
        return "refuses that name", "Add it to the server's MLFLOW_SERVER_ALLOWED_HOSTS."
    if error.error_code in ("UNAUTHENTICATED", "PERMISSION_DENIED") or "code 401" in str(error):
        return "refuses the login", "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    remedy = "Check services.mlflow or MLFLOW_TRACKING_URI, and that the server and its database are running."
    return "does not answer", remedy
