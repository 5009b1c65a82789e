"""How a request that does not fit its schema is refused."""

import json
import re
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

from soyops.inference.options import CONFLICT

_MOST_FAULTS = 10
_PYDANTIC_OPENING = re.compile(r"^(?:(?:Input|String|List) (?=should)|Value error, )")


async def refuse_invalid(request: Request, error: RequestValidationError) -> Response:
    """In sentences, like every other refusal. FastAPI's own answer repeats the input, and so fails on NaN."""
    detail = " ".join(map(_sentence, error.errors()[:_MOST_FAULTS]))
    fits_the_schema = all(fault["type"] == CONFLICT for fault in error.errors())
    return Response(json.dumps({"detail": detail}), 400 if fits_the_schema else 422, media_type="application/json")


def _sentence(fault: dict[str, Any]) -> str:
    names = [part for part in fault["loc"] if isinstance(part, str) and part != "query"]
    cause = _PYDANTIC_OPENING.sub("", fault["msg"]).removesuffix(".")
    return f"{names[-1][:100]}{'' if cause.startswith('should') else ':'} {cause}." if names else f"{cause}."


HANDLERS: dict = {RequestValidationError: refuse_invalid}
