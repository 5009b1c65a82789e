"""Running the candidate on a share of the champion's photos. No answer waits for it, or depends on it."""

import logging
import random
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from soyops.evaluation.disagreement import Disagreement
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.serving.limits import MAX_DECODED_PIXELS

_MAX_WAITING = 4
_log = logging.getLogger("bentoml.soyops")
_thread = ThreadPoolExecutor(1)
_places = threading.Semaphore(_MAX_WAITING)


class Shadow:
    def __init__(self, champion_version: int, candidate: Detector, share: float) -> None:
        self.versions = champion_version, candidate.version or 0
        self.key = uuid.uuid4().hex[:8]  # each worker keeps its own tally, so that none overwrites another's
        self.disagreement = self.saved = Disagreement(champion=champion_version)
        self._candidate, self._share = candidate, share

    def offer(
        self, read: Callable[[], bytes], options: PredictOptions, version: int | None, answer: Prediction
    ) -> None:
        """Passed over while the shadow is behind."""
        if version == self.versions[0] and random.random() < self._share and _places.acquire(blocking=False):
            _thread.submit(self._compare, read(), options, answer)

    def _compare(self, content: bytes, options: PredictOptions, answer: Prediction) -> None:
        try:
            image = self._candidate.decode(content, options, MAX_DECODED_PIXELS)
            self.disagreement += Disagreement.between(self.versions[0], answer, self._candidate.detect(image, options))
        except Exception as error:
            _log.warning("Version %s failed in shadow: %s", self.versions[1], error)
            self.disagreement += Disagreement(champion=self.versions[0], failures=1)
        finally:
            _places.release()
