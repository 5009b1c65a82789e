"""The models being served."""

import logging

from soyops.inference.detector import Detector
from soyops.serving import metrics
from soyops.serving.shadow import Shadow

_log = logging.getLogger("bentoml.soyops")


class Models:
    def __init__(self) -> None:
        self.served: dict[str, Detector] = {}
        self.shadows: dict[str, Shadow] = {}
        self.known = False  # whether the registry has been read

    @property
    def is_ready(self) -> bool:
        return self.known or bool(self.served)

    def put(self, name: str, detector: Detector | None) -> None:
        # Requests go through the dict in another thread, so it is replaced and never changed.
        others = {key: value for key, value in self.served.items() if key != name}
        self.served = others | ({name: detector} if detector else {})
        metrics.note_served(name, detector)
        if detector:
            _log.info("Serving %s:%s as %s", name, detector.version, detector.precision)
