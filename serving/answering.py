"""From a request's body to its answers: the queue, and the work on each photo."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from fastapi import HTTPException, Request

from soyops.core.drawing import class_colour
from soyops.core.errors import InputError
from soyops.core.images import upright_jpeg
from soyops.core.names import check_field_name
from soyops.core.threads import THREADS
from soyops.inference.detector import Detector
from soyops.reports.page import data_uri
from soyops.reports.predictions import CountsCsv
from soyops.reports.spreadsheet import cell_text
from soyops.serving import metrics, uploads, videos
from soyops.serving.limits import MAX_DECODED_PIXELS, MAX_WAITING
from soyops.serving.models import Models
from soyops.serving.recent import RecentPhotos
from soyops.serving.schemas import DetectQuery

if TYPE_CHECKING:
    from soyops.serving.fields import Fields

_PREVIEW_SIDE = 1600


class Answerer:
    def __init__(self, models: Models, recent: RecentPhotos, fields: "Fields | None") -> None:
        self.models, self.recent, self._fields = models, recent, fields
        self._waiting = 0
        self._threads = ThreadPoolExecutor(THREADS)
        self._turns = asyncio.Semaphore(2 * THREADS)

    async def answer(self, name: str, request: Request, query: DetectQuery) -> dict[str, Any]:
        try:
            query = query.model_copy(update={"field": check_field_name(query.field)}) if query.field else query
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        if not (detector := self.models.detector_for(name, query.field)):
            if not self.models.known:
                raise HTTPException(503, "The registry cannot be read. Try again shortly.", {"Retry-After": "5"})
            raise HTTPException(404, "No approved model has that name. GET /v1/models lists those that are served.")
        try:
            _ = query.intervals and detector.count_errors
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        if self._waiting >= MAX_WAITING:
            raise HTTPException(429, "The service is busy. Try again shortly.", {"Retry-After": "1"})
        started = time.perf_counter()
        self._waiting += 1
        try:
            with metrics.WAITING.track_inprogress():
                outcomes = await self._outcomes(detector, request, query)
        finally:
            self._waiting -= 1
        named = {"model": name, "version": detector.version}
        if isinstance(outcomes, dict):  # a video, whose time would drown the photos' in the latency
            return named | outcomes
        images, failed = ([one for one in outcomes if ("error" in one) == bad] for bad in (False, True))
        if not images:
            raise HTTPException(400, " ".join(f"{one['file'] or 'The upload'}: {one['error']}" for one in failed))
        metrics.LATENCY.labels(name).observe(time.perf_counter() - started)
        return named | ({"images": images, "failed": failed} if query.batch or len(outcomes) > 1 else images[0])

    async def _outcomes(
        self, detector: Detector, request: Request, query: DetectQuery
    ) -> list[dict[str, Any]] | dict[str, Any]:
        with uploads.new_body() as body:
            with metrics.stage(str(detector.identity.model), "upload"):
                await uploads.receive(request, body)
            queued, loop = time.perf_counter(), asyncio.get_running_loop()
            async with self._turns, uploads.photos_in(request.headers, body) as photos:
                if any(map(videos.is_video, photos)):
                    return await asyncio.to_thread(videos.answer_video, detector, photos, query)
                work = [loop.run_in_executor(self._threads, self._one, detector, one, query, queued) for one in photos]
                return await asyncio.gather(*work)

    def _one(self, detector: Detector, photo: uploads.Upload, query: DetectQuery, queued: float) -> dict[str, Any]:
        name, photo = str(detector.identity.model), photo._replace(name=photo.name or query.file)
        metrics.STAGES.labels(name, "queue").observe(time.perf_counter() - queued)
        try:
            with metrics.stage(name, "decode"):
                image = detector.decode(photo.file, query, MAX_DECODED_PIXELS)
            extras = _preview(photo, detector) if query.preview else {}
        except InputError as error:
            metrics.PHOTOS.labels(name, "refused").inc()
            return {"file": photo.name, "error": str(error)}
        with metrics.stage(name, "detect"):
            prediction = detector.detect(image, query, photo.name, near_misses=bool(query.field))
        metrics.note_prediction(name, prediction)
        if query.min_score is None and not prediction.is_mosaic:  # otherwise it cannot be held against the reference
            queue = self._fields.queue_of(query.field, detector) if self._fields and query.field else None
            self.recent.note(detector, image, prediction, queue)
        if shadow := self.models.shadows.get(name):
            shadow.offer(photo.read, query, detector.version, prediction)
        if query.row:
            extras["row"] = [(column, cell_text(cell)) for column, cell in CountsCsv().entry(prediction).items()]
        if query.field:
            fields = None if prediction.is_mosaic else self._fields
            review_id = fields and fields.capture(query.field, photo, image, prediction, detector)
            return prediction.to_dict() | extras | {"field": query.field, "review_id": review_id}
        return prediction.to_dict() | extras


def _preview(photo: uploads.Upload, detector: Detector) -> dict[str, Any]:
    return {
        "preview": data_uri("image/jpeg", upright_jpeg(photo.file, _PREVIEW_SIDE, 85, MAX_DECODED_PIXELS)),
        "legend": [{"label": name, "colour": class_colour(place)} for place, name in enumerate(detector.classes)],
    }
