"""The `services:` section of soyops.yaml: what a team shares."""

import os
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import field_validator

from soyops.core.credentials import without_secrets
from soyops.core.schema import Frozen
from soyops.storage.base import FolderStore, Store

MLFLOW_VARIABLE = "MLFLOW_TRACKING_URI"
FALLBACK_MLFLOW_VARIABLE = "SOYOPS_MLFLOW"  # how the setting reaches a pod, whose Secret may name another address
STORAGE_VARIABLE = "SOYOPS_STORAGE"


class Services(Frozen):
    mlflow: str | None = None
    storage: str | None = None

    @field_validator("mlflow")
    @classmethod
    def _is_a_server(cls, url: str | None) -> str | None:
        if url and (not url.startswith(("http://", "https://")) or "@" in urlsplit(url).netloc):
            raise ValueError(
                "give the server's http:// or https:// address, with the login in MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD"
            )
        return url

    @field_validator("storage")
    @classmethod
    def _is_a_place(cls, url: str | None) -> str | None:
        if url and not ((url.startswith("s3://") and "@" not in urlsplit(url).netloc) or Path(url).is_absolute()):
            raise ValueError("give s3://BUCKET/FOLDER without credentials, or a folder's absolute path")
        return url and url.rstrip("/")

    def under_environment(self) -> Self:
        """The variables win. MLflow's own may also name a database."""
        checked = type(self)(storage=os.environ.get(STORAGE_VARIABLE) or self.storage)
        mlflow = os.environ.get(MLFLOW_VARIABLE) or self.mlflow or os.environ.get(FALLBACK_MLFLOW_VARIABLE)
        return checked.model_copy(update={"mlflow": mlflow})

    @property
    def for_pods(self) -> dict[str, str]:
        """Never a login, nor a database's address."""
        server = without_secrets(self.mlflow) if self.mlflow and self.mlflow.startswith("http") else None
        return {
            key: url for key, url in {FALLBACK_MLFLOW_VARIABLE: server, STORAGE_VARIABLE: self.storage}.items() if url
        }

    @property
    def data_remote(self) -> str | None:
        return self.storage and f"{self.storage}/data"


def store_at(url: str | Path) -> Store:
    if isinstance(url, str) and url.startswith("s3://"):
        from soyops.storage.s3 import S3Store

        return S3Store(url)
    return FolderStore(Path(url))
