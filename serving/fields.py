"""Capture and review in the service. A Bento has neither."""

import logging
from contextlib import ExitStack

from soyops.core.images import DecodedImage
from soyops.core.names import field_key
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.reviews.capture import Capturer, PredictedPhoto
from soyops.reviews.service import ReviewService
from soyops.serving import metrics
from soyops.serving.options import ServiceOptions
from soyops.serving.recent import FieldQueue
from soyops.serving.uploads import Upload
from soyops.workspace.context import Context


class Fields:
    def __init__(self, options: ServiceOptions, stopping: ExitStack) -> None:
        self.reviews: ReviewService | None = None
        self._capturer: Capturer | None = None
        context = Context.open(options.workspace)
        if not (context.root or context.services.storage):
            logging.getLogger("bentoml.soyops").warning("No photo is kept for review, since SOYOPS_STORAGE is not set.")
            return
        settings, store = context.settings, context.store
        self.reviews = ReviewService(store, settings.evolution)
        self._capturer = Capturer(
            store, settings.evolution, settings.data.group_by, lambda outcome: metrics.CAPTURES.labels(outcome).inc()
        )
        stopping.callback(self._capturer.close)

    def capture(
        self, field: str, photo: Upload, image: DecodedImage, prediction: Prediction, detector: Detector
    ) -> str | None:
        predicted = PredictedPhoto(photo.read(), photo.name, image, prediction, detector)
        return self._capturer.offer(field, predicted) if self._capturer else None

    def queue_of(self, field: str, detector: Detector) -> FieldQueue | None:
        key = self._capturer.queue_key(str(detector.identity.model), field) if self._capturer else None
        return FieldQueue(field_key(field), key) if key else None
