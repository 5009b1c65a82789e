"""One read of each photo gives its hash, its size, proof that it decodes, and a thumbnail to compare."""

import hashlib
import io
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from soyops.core.errors import InputError
from soyops.core.files import file_stamp, why_not_a_file
from soyops.core.images import MAX_PHOTO_BYTES, DecodedImage, decode_image, is_stored_photo

THUMBNAIL_SIDE = 24
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "TIFF": ".tif", "HEIF": ".heic"}


class PhotoFacts(NamedTuple):
    sha256: str
    width: int  # as it is shown
    height: int
    orientation: int
    suffix: str  # the true one
    thumbnail: bytes  # THUMBNAIL_SIDE² RGB pixels
    taken: str = ""  # EXIF's time of capture, which sorts as text


def inspect_photo(path: str) -> PhotoFacts | str:
    """The facts, or why the photo cannot be used."""
    if fault := why_not_a_file(path):
        return f"The photo {fault}"
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            if os.fstat(stream.fileno()).st_size > MAX_PHOTO_BYTES:
                return f"The photo is over the limit of {MAX_PHOTO_BYTES >> 30} GB. Scale it down or cut it up."
            content = stream.read()
        image = decode_image(content, long_side=3 * THUMBNAIL_SIDE, stored=is_stored_photo(path))
    except OSError as error:
        return f"The photo cannot be read ({error.strerror}). Copy it again from its origin."
    except InputError as error:
        return str(error)
    return facts_of(hashlib.sha256(content).hexdigest(), image)._replace(taken=_time_taken(content, image.format))


def _time_taken(content: bytes, format_name: str) -> str:
    # Pillow decodes a whole PNG to find its EXIF, and most JPEGs that were exported have none.
    if format_name == "PNG" or (format_name == "JPEG" and content.find(b"Exif", 0, 1 << 16) < 0):
        return ""
    try:
        with Image.open(io.BytesIO(content), formats=[format_name.replace("MPO", "JPEG")]) as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    except (OSError, SyntaxError, ValueError, KeyError):  # the photo itself is sound
        return ""
    time = tags.get(ExifTags.Base.DateTimeOriginal)
    return f"{time}.{tags.get(ExifTags.Base.SubsecTimeOriginal, '')}" if time else ""


def facts_of(sha256: str, image: DecodedImage) -> PhotoFacts:
    thumbnail = cv2.resize(image.pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    suffix = _SUFFIXES.get(image.format, f".{image.format.lower()}")
    return PhotoFacts(sha256, *image.size_wh, image.orientation, suffix, thumbnail.tobytes())


def thumbnails_of(facts: Sequence[PhotoFacts]) -> NDArray[np.uint8]:
    pixels = np.frombuffer(b"".join(each.thumbnail for each in facts), np.uint8)
    return pixels.reshape(len(facts), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


class Inspector:
    """Inspects photos on all cores. With a cache file, it never opens a file that it has seen unchanged."""

    def __init__(self, cache_file: Path | None = None) -> None:
        self._cache_file = cache_file
        self.facts: dict[str, PhotoFacts] = {}  # by hash
        self.paths: dict[str, str] = {}  # by hash, of the photos that `inspect` was asked for
        self.overlaps: dict[bytes, int] = {}  # what comparing a pair of photos found
        self._seen: dict[str, str] = {}  # a file's stamp → its hash
        if cache_file and cache_file.exists():
            try:
                with closing(sqlite3.connect(cache_file)) as cache:
                    self.facts = {row[0]: PhotoFacts(*row) for row in cache.execute("SELECT * FROM facts")}
                    self._seen = dict(cache.execute("SELECT * FROM files"))
                    self.overlaps = dict(cache.execute("SELECT * FROM overlaps"))
            except sqlite3.DatabaseError:
                self.facts, self._seen = {}, {}
                cache_file.unlink()  # damaged, or from a release that kept less. It only saves time.
        self._saved_facts, self._saved_stamps = set(self.facts), set(self._seen)
        self._saved_overlaps = set(self.overlaps)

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
        pairs = zip(results, paths, strict=True)
        self.paths.update((facts.sha256, path) for facts, path in pairs if isinstance(facts, PhotoFacts))
        return results

    def save(self) -> None:
        new_facts = [facts for sha256, facts in self.facts.items() if sha256 not in self._saved_facts]
        new_files = [item for item in self._seen.items() if item[0] not in self._saved_stamps]
        new_overlaps = [item for item in self.overlaps.items() if item[0] not in self._saved_overlaps]
        if not self._cache_file or not (new_facts or new_files or new_overlaps):
            return
        # It only saves time, and the data version is already made.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._cache_file)) as cache, cache:
            cache.execute(f"CREATE TABLE IF NOT EXISTS facts ({', '.join(PhotoFacts._fields)})")
            cache.execute("CREATE TABLE IF NOT EXISTS files (stamp, sha256)")
            cache.execute("CREATE TABLE IF NOT EXISTS overlaps (pair, overlap)")
            cache.executemany(f"INSERT INTO facts VALUES ({', '.join('?' * len(PhotoFacts._fields))})", new_facts)
            cache.executemany("INSERT INTO overlaps VALUES (?, ?)", new_overlaps)
            cache.executemany("INSERT INTO files VALUES (?, ?)", new_files)


def _stamp(path: str) -> str:
    return (stamp := file_stamp(path)) and f"{stamp} {path!a}"
