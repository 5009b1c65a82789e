"""The review page by itself, for `soyops label`."""

from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from soyops.evolution.review_service import ReviewService
from soyops.ports import require_free_port, resolve_host, web_address
from soyops.serving.access import KeyGuard, require_key_beyond_loopback
from soyops.serving.pages import add_pages
from soyops.serving.refusals import HANDLERS
from soyops.serving.reviews import router
from soyops.serving.uploads import ReviewSizeGuard
from soyops.signals import on_stop


def serve_reviews(service: ReviewService, host: str, port: int, on_start: Callable[[str], None]) -> None:
    """Returns after Ctrl-C or SIGTERM."""
    require_key_beyond_loopback(address := resolve_host(host))
    require_free_port(address, port)
    app = FastAPI(openapi_url=None, exception_handlers=HANDLERS)
    app.state.reviews = service
    app.include_router(router)
    add_pages(app, home="review.html")
    on_start(web_address(host, port))
    with on_stop(lambda: None):  # uvicorn raises the signal again once it has shut down
        uvicorn.run(KeyGuard(ReviewSizeGuard(app)), host=address, port=port, log_level="warning")
