"""The review page by itself, for `soyops label`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import FastAPI

from soyops.core.servers import require_free_port, resolve_host, web_address
from soyops.core.signals import on_stop
from soyops.reviews.service import ReviewService
from soyops.serving.access import KeyGuard, require_key_beyond_loopback
from soyops.serving.pages import add_pages
from soyops.serving.refusals import HANDLERS
from soyops.serving.reviews import router
from soyops.serving.sam_routes import Outliner, sam_router
from soyops.serving.uploads import JsonSizeGuard


def serve_reviews(
    service: ReviewService, host: str, port: int, on_start: Callable[[str], None], outliner: Outliner | None = None
) -> None:
    """Returns after Ctrl-C or SIGTERM."""
    require_key_beyond_loopback(address := resolve_host(host))
    require_free_port(address, port)
    app = FastAPI(openapi_url=None, exception_handlers=HANDLERS)
    app.state.reviews = service
    app.include_router(router)
    if outliner:
        app.include_router(sam_router(outliner))
    add_pages(app, home="review.html")
    on_start(web_address(host, port))
    server = uvicorn.Server(uvicorn.Config(KeyGuard(JsonSizeGuard(app)), address, port, log_level="warning"))
    # In a thread, because a notebook's own event loop has the main one.
    with on_stop(lambda: setattr(server, "should_exit", True)), ThreadPoolExecutor(1) as thread:
        thread.submit(server.run).result()
