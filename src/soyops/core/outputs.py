"""The guard before every file or folder that a user names: an output replaces only an earlier output of its kind."""

import mmap
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from soyops.core.errors import InputError


@dataclass(frozen=True)
class OutputKind:
    """An earlier output is known by its content, since its name may be anything."""

    name: str
    start: bytes  # a regular expression that outputs of every release match, and that people's own files do not

    def require_replaceable(self, path: Path) -> None:
        """Call it before the work, so that a refusal costs nothing."""
        _require_writable_folder(path.parent)
        if not os.path.lexists(path):
            return
        if not path.is_file():
            raise InputError(f"{path} is a folder, a device or a broken link. Give the output a new file's name.")
        if path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                self.require_earlier_output(str(path), content)

    def require_earlier_output(self, place: str, content: bytes | mmap.mmap | None) -> None:
        """For what is at `place` now. Nothing is lost with an empty file."""
        if content and not re.match(self.start, content, re.DOTALL):
            raise InputError(
                f"{place} already exists and is not {self.name} that SoyOps wrote, so it is not replaced. "
                "Choose another name for the output, or move that file away."
            )


def require_empty(destination: Path) -> None:
    """For an output that is a whole folder."""
    if os.path.lexists(destination) and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} is not an empty folder. Choose another, so that nothing is overwritten.")
    _require_writable_folder(destination)


@contextmanager
def writing_folder(destination: Path) -> Iterator[Path]:
    """A hidden folder to write into. Its content appears when the block ends, and a failure leaves nothing behind."""
    require_empty(destination)
    is_new = not destination.exists()
    partial = (destination.resolve().parent if is_new else destination) / f".{uuid.uuid4().hex}.partial"
    partial.mkdir(parents=True)
    try:
        yield partial
        if is_new:
            partial.rename(destination)
        else:
            for entry in sorted(partial.iterdir(), key=Path.is_file):  # photos before the labels that name them
                entry.rename(destination / entry.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _require_writable_folder(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder, so nothing can be written inside it. Choose another place.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest.absolute()} is read-only. Choose another place for the output.")
