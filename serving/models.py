"""The models being served."""

import logging

from soyops.core.names import field_key
from soyops.inference.detector import Detector
from soyops.serving import metrics
from soyops.serving.shadow import Shadow

_log = logging.getLogger("bentoml.soyops")


def slot_of(name: str, field: str | None) -> str:
    return f"{name}@{field_key(field)}" if field else name


class Models:
    def __init__(self) -> None:
        self.served: dict[str, Detector] = {}  # by slot
        self.shadows: dict[str, Shadow] = {}
        self.known = False  # whether the registry has been read

    @property
    def is_ready(self) -> bool:
        return self.known or bool(self.served)

    def detector_for(self, name: str, field: str | None) -> Detector | None:
        served = self.served
        return served.get(slot_of(name, field), served[name]) if name in served and "@" not in name else None

    def put(self, name: str, detector: Detector | None) -> None:
        # Requests go through the dict in another thread, so it is replaced and never changed.
        others = {key: value for key, value in self.served.items() if key != name}
        self.served = others | ({name: detector} if detector else {})
        metrics.note_served(name, detector)
        if detector:
            _log.info("Serving %s:%s as %s", name, detector.version, detector.precision)
