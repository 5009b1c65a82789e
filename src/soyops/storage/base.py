"""Objects under keys with forward slashes."""

import os
import posixpath
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from soyops.core.files import write_atomically


class Entry(NamedTuple):
    size: int
    modified: float


class Store(ABC):
    """Every write is atomic. Whatever goes wrong is an OSError."""

    url: str

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def write(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Of several writers, exactly one gets True."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def list(self, folder: str) -> dict[str, Entry]:
        """At any depth, by the rest of the key."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Its holder may take it again. A holder that dies loses it."""


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root, self.url = root, str(root)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        write_atomically(self._root / key, content, durable=True)

    def create(self, key: str, content: bytes) -> bool:
        with self.lock("creating"):
            if (self._root / key).exists():
                return False
            self.write(key, content)
            return True

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def list(self, folder: str) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        with suppress(FileNotFoundError), os.scandir(self._root / folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    found |= {
                        f"{entry.name}/{key}": one for key, one in self.list(posixpath.join(folder, entry.name)).items()
                    }
                elif not entry.name.startswith("."):
                    with suppress(FileNotFoundError):
                        found[entry.name] = Entry(entry.stat().st_size, entry.stat().st_mtime)
        return found

    def lock(self, name: str) -> AbstractContextManager[Any]:
        from filelock import FileLock  # a field terminal lacks it

        return FileLock(self._root / f"{name}.lock", is_singleton=True)
