"""One read of each photo gives its hash, its size, proof that it decodes, and a thumbnail to compare."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import cv2

from soyops.errors import InputError
from soyops.files import why_not_a_file
from soyops.images import MAX_PHOTO_BYTES, DecodedImage, decode_image

THUMBNAIL_SIDE = 24
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "TIFF": ".tif", "HEIF": ".heic"}


class PhotoFacts(NamedTuple):
    sha256: str
    width: int  # as it is shown
    height: int
    orientation: int
    suffix: str  # the true one
    thumbnail: bytes  # THUMBNAIL_SIDE² RGB pixels


def inspect_photo(path: str) -> PhotoFacts | str:
    """The facts, or why the photo cannot be used."""
    if fault := why_not_a_file(path):
        return f"The photo {fault}"
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            if os.fstat(stream.fileno()).st_size > MAX_PHOTO_BYTES:
                return f"The photo is over the limit of {MAX_PHOTO_BYTES >> 30} GB. Scale it down or cut it up."
            content = stream.read()
        image = decode_image(content, long_side=3 * THUMBNAIL_SIDE)
    except OSError as error:
        return f"The photo cannot be read ({error.strerror}). Copy it again from its origin."
    except InputError as error:
        return str(error)
    return facts_of(hashlib.sha256(content).hexdigest(), image)


def facts_of(sha256: str, image: DecodedImage) -> PhotoFacts:
    thumbnail = cv2.resize(image.pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    suffix = _SUFFIXES.get(image.format, f".{image.format.lower()}")
    return PhotoFacts(sha256, *image.size_wh, image.orientation, suffix, thumbnail.tobytes())


class Inspector:
    """Inspects photos on all cores. With a cache file, it never opens a file that it has seen unchanged."""

    def __init__(self, cache_file: Path | None = None) -> None:
        self._cache_file = cache_file
        self.facts: dict[str, PhotoFacts] = {}  # by hash
        self._seen: dict[str, str] = {}  # a file's stamp → its hash
        if cache_file and cache_file.exists():
            try:
                with closing(sqlite3.connect(cache_file)) as cache:
                    self.facts = {row[0]: PhotoFacts(*row) for row in cache.execute("SELECT * FROM facts")}
                    self._seen = dict(cache.execute("SELECT * FROM files"))
            except sqlite3.DatabaseError:
                cache_file.unlink()  # it only saves time
        self._saved_facts, self._saved_stamps = set(self.facts), set(self._seen)

    def inspect(self, paths: Sequence[str], remember_files: bool = True) -> list[PhotoFacts | str]:
        stamps = [_stamp(path) if self._cache_file and remember_files else "" for path in paths]
        results: list[PhotoFacts | str] = [self.facts.get(self._seen.get(stamp, ""), "") for stamp in stamps]
        unknown = [place for place, result in enumerate(results) if not result]
        workers = min(8, (os.cpu_count() or 1) + 1)  # one more fills the others' waits for the interpreter

        def inspect_share(worker: int) -> None:
            for place in unknown[worker::workers]:
                results[place] = inspect_photo(paths[place])

        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(inspect_share, range(workers)))
            except KeyboardInterrupt:
                paths = ()  # ends each worker at its next photo
                raise
        for place in unknown:
            if isinstance(facts := results[place], PhotoFacts):
                self.facts[facts.sha256] = facts
                if stamps[place]:
                    self._seen[stamps[place]] = facts.sha256
        return results

    def save(self) -> None:
        new_facts = [facts for sha256, facts in self.facts.items() if sha256 not in self._saved_facts]
        new_files = [item for item in self._seen.items() if item[0] not in self._saved_stamps]
        if not self._cache_file or not (new_facts or new_files):
            return
        # It only saves time, and the data version is already made.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._cache_file)) as cache, cache:
            cache.execute(f"CREATE TABLE IF NOT EXISTS facts ({', '.join(PhotoFacts._fields)})")
            cache.execute("CREATE TABLE IF NOT EXISTS files (stamp, sha256)")
            cache.executemany("INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?)", new_facts)
            cache.executemany("INSERT INTO files VALUES (?, ?)", new_files)


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {path!a}"
