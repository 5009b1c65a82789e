"""Measures of the latest photos, shared by the workers and kept across restarts. The photos themselves are not kept."""

import contextlib
import json
import logging
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from soyops.core.images import DecodedImage
from soyops.inference.detector import Detector
from soyops.inference.drift import WINDOW, Observation, measure_photo, observe
from soyops.inference.prediction import Prediction

_MAX_AGE_SECONDS = 7 * 24 * 3600
_SAVE_SECONDS = 2.0
_MAX_UNSAVED = WINDOW // 2  # so a busy service measures a sample, which costs less and spans more time
# A window is named by its bundle's hash. A field's also has the field and its queue, after spaces.
_SCHEMA = """CREATE TABLE IF NOT EXISTS photos (bundle TEXT, time REAL, observation TEXT);
    CREATE INDEX IF NOT EXISTS windows ON photos (bundle, time)"""
_PRUNE = """DELETE FROM photos WHERE bundle = ? AND rowid NOT IN (
    SELECT rowid FROM photos WHERE bundle = ? ORDER BY time DESC LIMIT ?)"""
_log = logging.getLogger("bentoml.soyops")


class FieldQueue(NamedTuple):
    field: str
    queue: str


class RecentPhotos:
    def __init__(self, state: Path) -> None:
        self._path = state / "recent.db"
        self._unsaved: dict[str, list[tuple[float, Observation]]] = defaultdict(list)
        self._lock, self._saving, self._stopped = threading.Lock(), threading.Lock(), threading.Event()
        threading.Thread(target=self._save_now_and_then, daemon=True).start()

    def note(self, detector: Detector, image: DecodedImage, prediction: Prediction, field: FieldQueue | None) -> None:
        """A field's photos also get a window of their own, where other fields' photos cannot hide their drift."""
        bundle = detector.bundle
        names = [bundle.sha256, " ".join((bundle.sha256, *field))] if field else [bundle.sha256]
        names = [name for name in names if len(self._unsaved.get(name, ())) < _MAX_UNSAVED]
        if bundle.manifest.reference and names:
            measures = measure_photo(image.pixels, image.valid)
            observation = observe(measures, prediction.boxes, image.size_wh, len(detector.classes))
            with self._lock:
                for name in names:
                    self._unsaved[name].append((time.time(), observation))

    def windows(self, detector: Detector) -> dict[FieldQueue | None, list[Observation]]:
        """Each field's and, under None, that of all the model's photos."""
        self._save()
        found: dict[FieldQueue | None, list[Observation]] = {None: []}
        with self._database() as database:
            query = "SELECT bundle, observation FROM photos WHERE bundle GLOB ? AND time >= ?"
            for name, text in database.execute(query, (f"{detector.bundle.sha256}*", time.time() - _MAX_AGE_SECONDS)):
                field = FieldQueue(*name.split()[1:]) if " " in name else None
                found.setdefault(field, []).append(Observation(*json.loads(text)))
        return found

    def stop(self) -> None:
        self._stopped.set()
        self._save()

    def _save_now_and_then(self) -> None:
        while not self._stopped.wait(_SAVE_SECONDS):
            self._save()

    def _save(self) -> None:
        with self._saving:
            with self._lock:
                unsaved, self._unsaved = self._unsaved, defaultdict(list)
            if not unsaved:
                return
            try:
                with self._database() as database:
                    database.execute("DELETE FROM photos WHERE time < ?", (time.time() - _MAX_AGE_SECONDS,))
                    for name, noted in unsaved.items():
                        rows = [(name, moment, json.dumps(observation)) for moment, observation in noted]
                        database.executemany("INSERT INTO photos VALUES (?, ?, ?)", rows)
                        database.execute(_PRUNE, (name, name, WINDOW))
            except (OSError, sqlite3.Error) as error:
                _log.error("Drift is not being measured: %s cannot be written (%s).", self._path, error)

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            database.executescript(_SCHEMA)
            yield database
