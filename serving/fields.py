"""Capture and review in the service. A Bento has neither."""

import logging
from contextlib import ExitStack

from soyops.evolution.capturing import Capturer, Shot
from soyops.evolution.review_service import ReviewService
from soyops.images import DecodedImage
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.serving import metrics
from soyops.serving.options import ServiceOptions
from soyops.serving.uploads import Upload
from soyops.workspace import find_services, find_settings, find_store


class Fields:
    def __init__(self, options: ServiceOptions, stopping: ExitStack) -> None:
        self.reviews: ReviewService | None = None
        self._capturer: Capturer | None = None
        if not (options.workspace or find_services(options.workspace).storage):
            logging.getLogger("bentoml.soyops").warning("No photo is kept for review, since SOYOPS_STORAGE is not set.")
            return
        settings, store = find_settings(options.workspace), find_store(options.workspace)
        self.reviews = ReviewService(store, settings.evolution)
        self._capturer = Capturer(store, settings, lambda outcome: metrics.CAPTURES.labels(outcome).inc())
        stopping.callback(self._capturer.close)

    def capture(
        self, field: str, photo: Upload, image: DecodedImage, prediction: Prediction, detector: Detector
    ) -> str | None:
        shot = Shot(photo.read(), photo.name, image, prediction, detector)
        return self._capturer.offer(field, shot) if self._capturer else None
