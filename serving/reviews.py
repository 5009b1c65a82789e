"""The routes behind the review page."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from pydantic import Field

from soyops.core.errors import InputError, SoyOpsError, explain
from soyops.core.images import upright_jpeg
from soyops.core.schema import Frozen
from soyops.reviews.queue import QUEUE_KEY, REVIEW_ID, Conflict, Gone, Queue
from soyops.reviews.records import Decision, Review
from soyops.reviews.service import QueueSummary, ReviewService, Sheet, Turn
from soyops.serving import schemas
from soyops.serving.access import require_own_site

_CAPTURE_SECONDS = 2  # an answer does not wait for its photo to be stored, so a quick review may have to
_LONGEST_SIDE = 5000  # a tablet's browser shows no more
_decoding = threading.Semaphore(2)

router = APIRouter(prefix="/v1", dependencies=[Depends(require_own_site)], responses=schemas.REVIEW_REFUSALS)
ReviewId = Annotated[str, Path(max_length=100)]


class Seat(Frozen):
    seat: str = Field(pattern=r"^[0-9a-f]{8,32}$", description="A random name for this browser tab.")
    passed: list[str] = Field(default=[], max_length=2000, description="Review ids to pass over.")


@contextmanager
def _service(request: Request, key: str = "", pattern: str = "") -> Iterator[ReviewService]:
    try:
        if not (service := request.app.state.reviews):
            raise HTTPException(404, "This service keeps no reviews. Start it in a workspace, or set SOYOPS_STORAGE.")
        if not re.fullmatch(pattern, key):
            raise Gone
        yield service
    except InputError as error:
        status = 404 if isinstance(error, Gone) else 409 if isinstance(error, Conflict) else 400
        raise HTTPException(status, str(error)) from None
    except (OSError, SoyOpsError) as error:
        raise HTTPException(503, f"The reviews cannot be reached. {explain(error)[0]}") from None


def _stored(service: ReviewService, review_id: str) -> Queue:
    deadline = time.monotonic() + _CAPTURE_SECONDS
    while True:
        with suppress(Gone):
            if (queue := service.queue(review_id)).capture(review_id):
                return queue
        if time.monotonic() > deadline:
            raise Gone
        time.sleep(0.05)


@router.get("/queues")
def list_queues(request: Request) -> list[QueueSummary]:
    """Each field's queue, and how far it is from its next fine-tuning."""
    with _service(request) as service:
        return service.summaries()


@router.post("/queues/{queue}/next")
def next_photo(queue: ReviewId, seat: Seat, request: Request) -> Turn:
    """The first photo that nobody else has open."""
    with _service(request, queue, QUEUE_KEY) as service:
        return service.next_turn(queue, seat.seat, seat.passed)


@router.get("/reviews/{review_id}")
def show_review(review_id: ReviewId, request: Request) -> Sheet:
    """A photo's predictions, and its latest review."""
    with _service(request, review_id, REVIEW_ID) as service:
        _stored(service, review_id)
        return service.sheet(review_id)


@router.get("/reviews/{review_id}/photo", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def show_photo(review_id: ReviewId, request: Request) -> Response:
    """Upright, and without its metadata."""
    with _service(request, review_id, REVIEW_ID) as service, _decoding:
        content = upright_jpeg(_stored(service, review_id).photo(review_id), _LONGEST_SIDE, stored=True)
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


@router.put("/reviews/{review_id}")
def put_review(review_id: ReviewId, decision: Decision, request: Request) -> Review:
    """Accepts, corrects or discards. It is on disk when this answers."""
    with _service(request, review_id, REVIEW_ID) as service:
        return _stored(service, review_id).decide(review_id, decision)


@router.api_route(
    "/reviews/{review_id}", methods=["POST", "PATCH", "DELETE", "OPTIONS", "TRACE"], include_in_schema=False
)
def refuse_other_methods() -> None:
    """Starlette would name only the first route's."""
    raise HTTPException(405, "Reviews are never deleted. PUT another in its place.", {"Allow": "GET, HEAD, PUT"})
