"""One click per object: SAM for the photos of the labelling page."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.reviews.clicks import OutlineRequest, SamAnswer, SimilarRequest, View
from soyops.reviews.gallery import GalleryFilter
from soyops.reviews.records import Labelled, as_boxes, as_labelled
from soyops.reviews.service import ReviewService
from soyops.sam.background import BackgroundEmbedder, Part
from soyops.sam.embedding import Embedding
from soyops.sam.outlining import outline_prompt, sizes_of
from soyops.sam.similar import EXAMPLES_TO_START, Example, Features, find_similar
from soyops.sam.weights import find_weights, origin_of
from soyops.sam.windows import long_side, whole, window_around

_PHOTOS_AHEAD = 2
_EXAMPLE_PHOTOS = 10  # each takes 6 MB
_WAIT_SECONDS = 2


class ClickService:
    """It learns what objects look like from the last photos that were saved since it started."""

    def __init__(self, reviews: ReviewService, model: str, notify: Callable[[str], None]) -> None:
        self._reviews, self._origin = reviews, origin_of(model)
        self._embedder = BackgroundEmbedder(partial(find_weights, model, notify), self._photo)
        self._features: OrderedDict[Part, Features] = OrderedDict()
        self._lock = threading.Lock()

    def close(self) -> None:
        self._embedder.close()

    def prepare(self, review_id: str, request: View) -> SamAnswer:
        part = self._part(review_id, request.view)
        embedding = self._embedder.get(part, _WAIT_SECONDS * request.waits)
        if not request.waits:  # the page's first question about a view
            self._embedder.want([part, *self._coming_after(review_id)])
        if embedding and part not in self._features:
            features = Features.of(embedding)
            with self._lock:
                self._features[part] = features
                if len(self._features) > _EXAMPLE_PHOTOS:
                    self._features.popitem(last=False)
        return self._answer(embedding, self._saved(part), [])

    def outline(self, review_id: str, request: OutlineRequest) -> SamAnswer:
        corners = np.concatenate([np.reshape(request.view, (2, 2)), request.prompt.places()])
        part = self._part(review_id, (*corners.min(axis=0), *corners.max(axis=0)))
        capture, places = self._reviews.capture(review_id), request.prompt.places()
        if (places < 0).any() or (places > (capture.width, capture.height)).any():
            raise InputError(f"That place lies outside the photo of {capture.width} × {capture.height}.")
        saved, found = self._saved(part), Boxes()
        if embedding := self._embedder.get(part, _WAIT_SECONDS * request.waits):
            known = [*request.labelled, *(one for _, objects in saved for one in objects)]
            alike = [one.xyxy for one in known if one.label == request.label]
            sizes = sizes_of(Boxes(alike, np.zeros(len(alike))))
            found = outline_prompt(self._embedder.sam, embedding, request.prompt, sizes.tolist())
        return self._answer(embedding, saved, as_labelled(found, [request.label], self._origin))

    def find_similar(self, review_id: str, request: SimilarRequest) -> SamAnswer:
        part = self._part(review_id, request.view)
        saved, found = self._saved(part), Boxes()
        classes = sorted({one.label for objects in (request.labelled, *(pair[1] for pair in saved)) for one in objects})
        if embedding := self._embedder.get(part, _WAIT_SECONDS * request.waits):
            examples = [Example(features, as_boxes(objects, classes)) for features, objects in saved]
            found = find_similar(self._embedder.sam, embedding, as_boxes(request.labelled, classes), examples)
        return self._answer(embedding, saved, as_labelled(found, classes, self._origin))

    def _answer(
        self, embedding: Embedding | None, saved: list[tuple[Features, list[Labelled]]], objects: list[Labelled]
    ) -> SamAnswer:
        needed = max(0, EXAMPLES_TO_START - sum(len(labels) for _, labels in saved))
        return SamAnswer(ready=embedding is not None, objects=objects, examples_needed=needed)

    def _part(self, review_id: str, region: tuple[float, ...]) -> Part:
        capture = self._reviews.capture(review_id)
        return review_id, window_around((capture.width, capture.height), region)

    def _coming_after(self, review_id: str) -> list[Part]:
        page = self._reviews.gallery(review_id, GalleryFilter(state="waiting"))
        waiting, parts = [one.review_id for one in page.photos], []
        for one in waiting[waiting.index(review_id) + 1 if review_id in waiting else 0 :][:_PHOTOS_AHEAD]:
            with suppress(InputError):  # a damaged photo
                capture = self._reviews.capture(one)
                parts.append((one, whole((capture.width, capture.height))))
        return parts

    def _saved(self, part: Part) -> list[tuple[Features, list[Labelled]]]:
        """The other photos that SAM has seen at about this scale, with their objects."""
        with self._lock:
            seen = list(self._features.items())
        return [
            (features, review.detections)
            for (review_id, window), features in seen
            if review_id != part[0]
            and 0.6 < long_side(window) / long_side(part[1]) < 1.7
            and (review := self._reviews.queue(review_id).latest_review(review_id))
            and review.gives_labels
        ]

    def _photo(self, review_id: str) -> bytes:
        return self._reviews.queue(review_id).photo(review_id)
