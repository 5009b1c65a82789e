"""What a running component needs: its workspace, and its inputs and outputs as the library's own types."""

import atexit
import shutil
import tempfile
from pathlib import Path

from kfp.dsl import Artifact
from pydantic import BaseModel

from soyops.core.files import write_atomically
from soyops.data.dataset import Dataset, Split
from soyops.data.store import load_dataset
from soyops.inference.bundle import Bundle
from soyops.versioning.remote_photos import RemotePhotos, has_remote_photos
from soyops.workspace.context import Context, root_around


def context() -> Context:
    """A local task runs in its workspace's folder. A pod has no workspace, and its variables name the services."""
    return Context.open(root_around(Path.cwd()))


def path(artifact: Artifact) -> Path:
    return Path(artifact.path)


def dataset(artifact: Artifact, *splits: Split, reviews: bool = False) -> Dataset:
    """In a pod, the photos named here are downloaded now, many at once, and any other when it is first opened."""
    return _fetched(artifact, splits, reviews)[1] if has_remote_photos(path(artifact)) else load_dataset(path(artifact))


def data_folder(artifact: Artifact, *splits: Split) -> Path:
    """For other processes to load the data set from. In a pod, it has only the photos of those splits."""
    return _fetched(artifact, splits)[0] if has_remote_photos(path(artifact)) else path(artifact)


def _fetched(artifact: Artifact, splits: tuple[Split, ...], reviews: bool = False) -> tuple[Path, Dataset]:
    folder = Path(tempfile.mkdtemp(prefix="soyops-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    remote = RemotePhotos(path(artifact), folder)
    remote.fetch_all(photo for photo in remote.dataset.photos if photo.split in splits or (reviews and photo.field))
    return folder, remote.dataset


def bundle(artifact: Artifact) -> Bundle:
    return Bundle.open(path(artifact))


def read[Record: BaseModel](artifact: Artifact, kind: type[Record]) -> Record:
    return kind.model_validate_json(path(artifact).read_bytes())


def write(artifact: Artifact, content: BaseModel | str) -> None:
    write_atomically(path(artifact), content if isinstance(content, str) else content.model_dump_json())
