"""The models being served, kept in step with the registry."""

import logging
import threading
from dataclasses import dataclass

from soyops.inference.detector import Detector
from soyops.registry.store import Registry
from soyops.serving import metrics

_POLL_SECONDS = 2.0
_log = logging.getLogger("bentoml.soyops")


@dataclass(frozen=True)
class Served:
    version: int
    detector: Detector


class Champions:
    """A new champion is loaded before it replaces the old. After any failure the old one keeps serving."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._stopped = threading.Event()
        self.served: dict[str, Served] = {}

    def start(self) -> None:
        self.refresh()
        threading.Thread(target=self._poll, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        try:
            names = self._registry.names()
        except Exception as error:
            self._note_failure("The registry cannot be read", error)
            return
        for name in sorted({*names, *self.served}):
            try:
                self._follow(name)
            except Exception as error:
                self._note_failure(f"The champion of {name} cannot be loaded", error)

    def _follow(self, name: str) -> None:
        champion, current = self._registry.champion(name), self.served.get(name)
        if champion and current and champion.bundle_hash == current.detector.bundle.sha256:
            return
        # Requests read the dict from another thread, so it is replaced and never changed.
        served = {key: value for key, value in self.served.items() if key != name}
        if champion:
            served[name] = Served(champion.number, Detector(self._registry.bundle(champion), parallel=True))
            _log.info("Serving %s as %s", champion, served[name].detector.precision)
        self.served = served
        metrics.MODEL_VERSION.labels(name).set(champion.number if champion else 0)

    def _poll(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            self.refresh()

    @staticmethod
    def _note_failure(what: str, error: Exception) -> None:
        metrics.REFRESH_FAILURES.inc()
        _log.error("%s: %s", what, error)
