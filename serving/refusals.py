"""How a request that does not fit its schema is refused."""

import json

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

_MOST_FAULTS = 10


async def refuse_invalid(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer repeats the input, and so fails on NaN or a broken character."""
    faults = [{key: fault[key] for key in ("type", "loc", "msg")} for fault in error.errors()[:_MOST_FAULTS]]
    return Response(json.dumps({"detail": faults}), 422, media_type="application/json")


HANDLERS: dict = {RequestValidationError: refuse_invalid}
