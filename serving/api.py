"""The HTTP routes."""

import re
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from soyops.core.drawing import class_colour
from soyops.reports.predictions import CountsCsv
from soyops.serving import metrics, schemas
from soyops.serving.access import require_own_site
from soyops.serving.answering import Answerer
from soyops.serving.limits import MAX_CSV_COLUMNS
from soyops.serving.pages import add_pages
from soyops.serving.refusals import HANDLERS

_DETECT_PATH = re.compile(r"/v1/models/([^/]+)/detect")

# FastAPI's documentation pages load scripts from other hosts.
app = FastAPI(title="SoyOps", version="1", docs_url=None, redoc_url=None, exception_handlers=HANDLERS)


def _answerer() -> Answerer:
    return app.state.answerer


@app.get("/v1/models", response_model=list[schemas.ServedModel], responses=schemas.KEY_REFUSAL)
async def list_models() -> list[dict[str, Any]]:
    """The models being served."""
    served = _answerer().models.served
    return [
        {
            "model": name,
            "version": detector.version,
            "classes": detector.classes,
            "colours": [class_colour(class_id) for class_id in range(len(detector.classes))],
            "fields": {one.identity.field: one.version for slot, one in served.items() if slot.startswith(f"{name}@")},
        }
        for name, detector in sorted(served.items())
        if "@" not in name
    ]


@app.post(
    "/v1/models/{name}/detect",
    response_model=schemas.OnePhoto | schemas.SeveralPhotos | schemas.OneVideo,
    responses=schemas.REFUSALS,
    openapi_extra=schemas.PHOTO_BODY,
)
async def detect(name: str, request: Request, query: Annotated[schemas.DetectQuery, Query()]) -> Response:
    """Detects and counts in one photo sent as the raw body, or in one or more sent as multipart files.

    A video is sent in the same way, by itself. Each of its objects is counted once.
    """
    if query.field:
        require_own_site(request)
    return JSONResponse(await _answerer().answer(name, request, query))


@app.post("/v1/counts.csv", response_class=Response, responses=schemas.CSV_RESPONSES)
def counts_csv(table: schemas.CountsTable) -> Response:
    """The table that `soyops predict --out` writes, from answers that were asked for with `row`."""
    rows = [dict(photo.row) | {"file": photo.file} for photo in table.images]
    if len({column for row in rows for column in row}) > MAX_CSV_COLUMNS:
        raise HTTPException(400, f"The rows have over {MAX_CSV_COLUMNS:,} columns.")
    failed = [failure.model_dump() for failure in table.failed]
    return Response(CountsCsv().render_mixed(rows + failed), media_type="text/csv")


@app.get("/metrics", include_in_schema=False)
def prometheus_metrics() -> Response:
    text = metrics.exposition(_answerer().models.served, _answerer().recent)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


add_pages(app)


class RequestCounter:
    """Outside the routes, so that it also counts what never reaches them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (scope["type"] == "http" and (match := _DETECT_PATH.fullmatch(scope["path"]))):
            return await self._app(scope, receive, send)
        model, answered = match[1] if match[1] in _answerer().models.served else "", False

        async def counting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                metrics.REQUESTS.labels(model, message["status"]).inc()
            await send(message)

        try:
            await self._app(scope, receive, counting)
        finally:
            if not answered:
                metrics.REQUESTS.labels(model, 500).inc()
