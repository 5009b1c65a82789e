"""Answers kept on disk as they come, so that memory stays flat and a stopped job can go on."""

import contextlib
import json
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from soyops.core.files import write_atomically
from soyops.core.outputs import OutputKind

UNFINISHED = OutputKind("the record of a stopped job", rb'\{"soyops_job": ')


def journal_beside(out: Path) -> Path:
    """While it is there, `out` is not complete."""
    return out.with_name(f"{out.name}.unfinished")


class Journal:
    """A line of JSON per photo or frame. Without a path, it lies in a temporary file.

    Of an earlier journal at `path`, it keeps the whole lines about unchanged files, if `job` is the same.
    """

    def __init__(self, path: Path | None, job: str, stamps: Mapping[str, str]) -> None:
        self._stamps = stamps
        self._offsets: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.next_frame: dict[str, int] = {}  # of each file that has an answer; 1 for a photo
        self._end = 0
        self._file: IO[bytes]
        if path:
            # A new file and not the old one, so that two jobs never write into the same.
            write_atomically(path, self._kept_lines(path, f"{json.dumps({'soyops_job': job})}\n".encode()))
            self._file = path.open("r+b")
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115  (`close` ends it)

    def _kept_lines(self, path: Path, heading: bytes) -> Iterator[bytes]:
        yield heading
        self._end = len(heading)
        with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as earlier:
            for line in earlier if earlier.readline() == heading else ():
                file, stamp, frame, _ = json.loads(line)  # a torn line ends it
                if line.endswith(b"\n") and stamp == self._stamps.get(file):
                    self._note(file, frame, line)
                    yield line

    def _note(self, file: str, frame: int, line: bytes) -> None:
        self._offsets[file].append(self._end)
        self.next_frame[file] = frame + 1
        self._end += len(line)

    def add(self, file: str, frame: int | None, record: dict[str, Any]) -> None:
        line = f"{json.dumps([file, self._stamps[file], frame or 0, record])}\n".encode()
        self._file.seek(self._end)
        self._file.write(line)
        self._file.flush()
        self._note(file, frame or 0, line)

    def __len__(self) -> int:
        return sum(map(len, self._offsets.values()))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """In the order of the files, whenever each was answered."""
        for file in self._stamps:
            for offset in self._offsets.get(file, ()):
                self._file.seek(offset)
                yield json.loads(self._file.readline())[-1]

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def resumable(
    path: Path | None, job: str, stamps: Mapping[str, str], result: str, notify: Callable[[str], None]
) -> Iterator[Journal]:
    """A journal at `path` is kept if the block is stopped, and deleted once it ends."""
    was_stopped = bool(path and path.exists())
    journal = Journal(path, job, stamps)
    if journal:
        notify(f"Going on after a stop, with {len(journal):,} answered before.")
    elif was_stopped:
        notify("The job that was stopped had another model, other options or other photos, so this starts anew.")
    is_over = False
    try:
        yield journal
        is_over = True
    except KeyboardInterrupt:
        if path:
            notify(f"Stopped before {result} was complete. The same command goes on from where it was.")
        raise
    finally:
        journal.close()
        if path and (is_over or not (journal or was_stopped)):
            path.unlink(missing_ok=True)
