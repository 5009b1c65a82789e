"""The HTTP routes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from soyops.errors import InputError
from soyops.inference.threads import THREADS
from soyops.serving import metrics
from soyops.serving.champions import Served
from soyops.serving.uploads import read_photo

MAX_WAITING = 128

# FastAPI's documentation pages load scripts from other hosts.
app = FastAPI(title="SoyOps", docs_url=None, redoc_url=None)
app.state.waiting = 0
_detecting = ThreadPoolExecutor(THREADS)


@app.get("/", include_in_schema=False)  # in place of BentoML's page, which loads a tracker
@app.get("/v1/models")
async def list_models() -> list[dict[str, Any]]:
    """The models being served."""
    return [
        {"model": name, "version": served.version, "classes": served.detector.classes}
        for name, served in app.state.champions.served.items()
    ]


@app.get("/metrics", include_in_schema=False)
def prometheus_metrics() -> Response:
    return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)


@app.post("/v1/models/{name}/detect")
async def detect(name: str, request: Request, min_score: Annotated[float | None, Query(ge=0, le=1)] = None) -> Response:
    """Detects objects in one photo, sent as the raw body or as a multipart file."""
    served = app.state.champions.served.get(name)
    status = 500
    try:
        if served is None:
            raise HTTPException(404, "No approved model has that name. GET /v1/models lists those that are served.")
        answer = await _answer(name, served, request, min_score)
        status = 200
        return JSONResponse(answer)
    except HTTPException as error:
        status = error.status_code
        raise
    finally:
        metrics.REQUESTS.labels(name if served else "", status).inc()


async def _answer(name: str, served: Served, request: Request, min_score: float | None) -> dict[str, Any]:
    if app.state.waiting >= MAX_WAITING:
        raise HTTPException(429, "The service is busy. Try again shortly.", {"Retry-After": "1"})
    app.state.waiting += 1
    started = time.perf_counter()
    try:
        file, content = await read_photo(request)
        prediction = await asyncio.get_running_loop().run_in_executor(_detecting, served.detector, content, min_score)
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    finally:
        app.state.waiting -= 1
    metrics.LATENCY.labels(name).observe(time.perf_counter() - started)
    metrics.count_detections(name, prediction)
    return {"model": name, "version": served.version, **prediction.to_dict(), "file": file}
