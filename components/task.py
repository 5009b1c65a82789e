"""What a running component needs: its workspace, and its inputs and outputs as the library's own types."""

from pathlib import Path

from kfp.dsl import Artifact
from pydantic import BaseModel

from soyops.core.files import write_atomically
from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.inference.bundle import Bundle
from soyops.workspace.context import Context, root_around


def context() -> Context:
    """A local task runs in its workspace's folder. A pod has no workspace, and its variables name the services."""
    return Context.open(root_around(Path.cwd()))


def path(artifact: Artifact) -> Path:
    return Path(artifact.path)


def dataset(artifact: Artifact) -> Dataset:
    return load_dataset(path(artifact))


def bundle(artifact: Artifact) -> Bundle:
    return Bundle.open(path(artifact))


def read[Record: BaseModel](artifact: Artifact, kind: type[Record]) -> Record:
    return kind.model_validate_json(path(artifact).read_bytes())


def write(artifact: Artifact, content: BaseModel | str) -> None:
    write_atomically(path(artifact), content if isinstance(content, str) else content.model_dump_json())
