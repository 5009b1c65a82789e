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

from soyops.core.images import DecodedImage
from soyops.inference.detector import Detector
from soyops.inference.drift import WINDOW, Observation, measure_photo, observe
from soyops.inference.prediction import Prediction

_MAX_AGE_SECONDS = 7 * 24 * 3600
_SAVE_SECONDS = 2.0
_MAX_UNSAVED = WINDOW // 2  # so a busy service measures a sample, which costs less and spans more time
_SCHEMA = "CREATE TABLE IF NOT EXISTS photos (bundle TEXT, time REAL, observation TEXT)"
_PRUNE = """DELETE FROM photos WHERE time < ? OR (bundle = ? AND rowid NOT IN (
    SELECT rowid FROM photos WHERE bundle = ? ORDER BY time DESC LIMIT ?))"""
_log = logging.getLogger("bentoml.soyops")


class RecentPhotos:
    def __init__(self, state: Path) -> None:
        self._path = state / "recent.db"
        self._unsaved: dict[str, list[tuple[float, Observation]]] = defaultdict(list)
        self._lock, self._saving, self._stopped = threading.Lock(), threading.Lock(), threading.Event()
        threading.Thread(target=self._save_now_and_then, daemon=True).start()

    def note(self, detector: Detector, image: DecodedImage, prediction: Prediction) -> None:
        bundle = detector.bundle
        if bundle.manifest.reference and len(self._unsaved.get(bundle.sha256, ())) < _MAX_UNSAVED:
            measures = measure_photo(image.pixels, image.valid)
            observation = observe(measures, prediction.boxes, image.size_wh, len(detector.classes))
            with self._lock:
                self._unsaved[bundle.sha256].append((time.time(), observation))

    def window(self, detector: Detector) -> list[Observation]:
        self._save()
        with self._database() as database:
            query = "SELECT observation FROM photos WHERE bundle = ? AND time >= ?"
            rows = database.execute(query, (detector.bundle.sha256, time.time() - _MAX_AGE_SECONDS))
            return [Observation(*json.loads(text)) for (text,) in rows]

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
            try:
                for bundle, noted in unsaved.items():
                    with self._database() as database:
                        rows = [(bundle, moment, json.dumps(observation)) for moment, observation in noted]
                        database.executemany("INSERT INTO photos VALUES (?, ?, ?)", rows)
                        database.execute(_PRUNE, (time.time() - _MAX_AGE_SECONDS, bundle, bundle, WINDOW))
            except (OSError, sqlite3.Error) as error:
                _log.error("Drift is not being measured: %s cannot be written (%s).", self._path, error)

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            database.execute(_SCHEMA)
            yield database
