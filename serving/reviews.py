"""The routes behind the review page."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from pydantic import Field

from soyops.core.errors import InputError, SoyOpsError, explain
from soyops.core.images import upright_jpeg
from soyops.core.schema import RequestModel
from soyops.reviews.claims import claim
from soyops.reviews.class_list import add_class, remove_class
from soyops.reviews.gallery import GalleryFilter, GalleryPage
from soyops.reviews.queue import QUEUE_KEY, REVIEW_ID, Conflict, Gone, Queue
from soyops.reviews.records import ClassName, Decision, Review
from soyops.reviews.service import ClassList, NextPhoto, PhotoDetails, QueueSummary, ReviewService
from soyops.serving import schemas
from soyops.serving.access import require_own_site

_CAPTURE_SECONDS = 2  # an answer does not wait for its photo to be stored, so a quick review may have to
_LONGEST_SIDE = 5000  # a tablet's browser shows no more
_decoding = threading.Semaphore(2)

router = APIRouter(prefix="/v1", dependencies=[Depends(require_own_site)], responses=schemas.REVIEW_REFUSALS)
ReviewId = Annotated[str, Path(max_length=100)]
Tab = Annotated[str, Field(pattern=r"^[0-9a-f]{8,32}$", description="A random name for this browser tab.")]
_JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}


class NextRequest(RequestModel):
    tab: Tab
    passed: list[str] = Field(default=[], max_length=20_000, description="Review ids to pass over.")


class Claim(RequestModel):
    tab: Tab


class ClassRequest(RequestModel):
    name: ClassName


class AddedClass(ClassList):
    name: str = Field(description="As the list spells it.")


@contextmanager
def review_service(request: Request, key: str = "", pattern: str = "") -> Iterator[ReviewService]:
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
            service.capture(review_id)
            return service.queue(review_id)
        if time.monotonic() > deadline:
            raise Gone
        time.sleep(0.05)


@router.get("/queues")
def list_queues(request: Request) -> list[QueueSummary]:
    """Each field's queue, and how far it is from its next fine-tuning."""
    with review_service(request) as service:
        return service.summaries()


@router.post("/queues/{queue}/next")
def next_photo(queue: ReviewId, body: NextRequest, request: Request) -> NextPhoto:
    """Claims the first photo that nobody else has open."""
    with review_service(request, queue, QUEUE_KEY) as service:
        return service.next_photo(queue, body.tab, body.passed)


@router.get("/queues/{queue}/photos")
def list_photos(queue: ReviewId, wanted: Annotated[GalleryFilter, Query()], request: Request) -> GalleryPage:
    """One page of the gallery."""
    with review_service(request, queue, QUEUE_KEY) as service:
        return service.gallery(queue, wanted)


@router.post("/queues/{queue}/classes")
def post_class(queue: ReviewId, body: ClassRequest, request: Request) -> AddedClass:
    """Adds a class for reviewers to choose."""
    with review_service(request, queue, QUEUE_KEY) as service:
        name = add_class(found := service.queue(queue), body.name)
        return AddedClass(name=name, **service.class_list(found).model_dump())


@router.post("/queues/{queue}/classes/remove")
def post_class_removal(queue: ReviewId, body: ClassRequest, request: Request) -> ClassList:
    """Removes a class that neither a model nor a review has."""
    with review_service(request, queue, QUEUE_KEY) as service:
        remove_class(found := service.queue(queue), body.name)
        return service.class_list(found)


@router.get("/reviews/{review_id}")
def show_review(review_id: ReviewId, request: Request) -> PhotoDetails:
    """A photo's predictions, and its latest review."""
    with review_service(request, review_id, REVIEW_ID) as service:
        _stored(service, review_id)
        return service.details(review_id)


@router.get("/reviews/{review_id}/photo", response_class=Response, responses=_JPEG)
def show_photo(review_id: ReviewId, request: Request) -> Response:
    """Upright, and without its metadata."""
    with review_service(request, review_id, REVIEW_ID) as service, _decoding:
        content = upright_jpeg(_stored(service, review_id).photo(review_id), _LONGEST_SIDE, stored=True)
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


@router.get("/reviews/{review_id}/thumbnail", response_class=Response, responses=_JPEG)
def show_thumbnail(review_id: ReviewId, request: Request) -> Response:
    """Small, with its boxes drawn in."""
    with review_service(request, review_id, REVIEW_ID) as service, _decoding:
        return Response(service.thumbnail(review_id), media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.put("/reviews/{review_id}/claim", status_code=204)
def renew_claim(review_id: ReviewId, body: Claim, request: Request) -> None:
    """Says that the tab has this photo open, so that no other is given it for three minutes."""
    with review_service(request, review_id, REVIEW_ID) as service:
        claim(service.queue(review_id), body.tab, review_id)


@router.put("/reviews/{review_id}")
def put_review(review_id: ReviewId, decision: Decision, request: Request) -> Review:
    """Accepts, corrects, discards or reopens. It is on disk when this answers, and safe to send again."""
    with review_service(request, review_id, REVIEW_ID) as service:
        return _stored(service, review_id).decide(review_id, decision)


@router.api_route(
    "/reviews/{review_id}", methods=["POST", "PATCH", "DELETE", "OPTIONS", "TRACE"], include_in_schema=False
)
def refuse_other_methods() -> None:
    """Starlette would name only the first route's."""
    raise HTTPException(405, "Reviews are never deleted. PUT another in its place.", {"Allow": "GET, HEAD, PUT"})
