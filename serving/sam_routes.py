"""The routes behind the labelling page's click tools. Only `soyops label` has them, since SAM needs torch."""

from collections.abc import Callable
from typing import Protocol

from fastapi import APIRouter, Depends, Request

from soyops.reviews.clicks import OutlineRequest, SamAnswer, SimilarRequest, View
from soyops.reviews.queue import REVIEW_ID
from soyops.serving.access import require_own_site
from soyops.serving.reviews import ReviewId, review_service


class Outliner(Protocol):
    def prepare(self, review_id: str, request: View) -> SamAnswer: ...
    def outline(self, review_id: str, request: OutlineRequest) -> SamAnswer: ...
    def find_similar(self, review_id: str, request: SimilarRequest) -> SamAnswer: ...


def sam_router(outliner: Outliner) -> APIRouter:
    router = APIRouter(prefix="/v1/reviews/{review_id}/sam", dependencies=[Depends(require_own_site)])

    @router.post("/embedding")
    def prepare(review_id: ReviewId, body: View, request: Request) -> SamAnswer:
        return _answer(request, review_id, lambda: outliner.prepare(review_id, body))

    @router.post("/outline")
    def outline(review_id: ReviewId, body: OutlineRequest, request: Request) -> SamAnswer:
        return _answer(request, review_id, lambda: outliner.outline(review_id, body))

    @router.post("/similar")
    def find_similar(review_id: ReviewId, body: SimilarRequest, request: Request) -> SamAnswer:
        return _answer(request, review_id, lambda: outliner.find_similar(review_id, body))

    return router


def _answer(request: Request, review_id: str, work: Callable[[], SamAnswer]) -> SamAnswer:
    with review_service(request, review_id, REVIEW_ID):
        return work()
