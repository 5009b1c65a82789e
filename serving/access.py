"""Who may call the service."""

import hmac
import ipaddress
import os
import re

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from soyops.core.errors import InputError
from soyops.serving.pages import PAGE_FILES

KEY_VARIABLE = "SOYOPS_API_KEY"
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.I)
_OPEN_PATHS = ("/livez", "/healthz", "/readyz", *PAGE_FILES)


def require_key_beyond_loopback(address: str) -> None:
    if not _is_loopback(address) and not os.environ.get(KEY_VARIABLE):
        raise InputError(
            f"Other machines can reach {address}. Set {KEY_VARIABLE} to a long random key, or drop --host."
        )


def require_own_site(request: Request) -> None:
    """A browser lets any site post to loopback, also under a name of its own that it has pointed there."""
    headers, host = request.headers, request.headers.get("host", "")
    if "sec-fetch-site" in headers:  # unlike Host, no proxy changes it
        is_foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        is_foreign = "origin" in headers and headers["origin"].partition("://")[2] != host
    if is_foreign:
        raise HTTPException(403, "Pages of other sites cannot use the reviews.")
    if not os.environ.get(KEY_VARIABLE) and not _LOOPBACK_HOST.fullmatch(host):
        raise HTTPException(403, f"Under any name but localhost or 127.0.0.1, the reviews need {KEY_VARIABLE}.")


class KeyGuard:
    """With a key set, everything but the health checks and the empty pages needs `Authorization: Bearer KEY`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._key = os.environ.get(KEY_VARIABLE, "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] not in _OPEN_PATHS and (objection := self._objection(scope)):
            answer = JSONResponse({"detail": objection}, 401, {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        if not self._key:  # `bentoml serve` can be given any address without asking us
            return None if _is_loopback(scope["server"][0]) else f"Beyond loopback, the service needs {KEY_VARIABLE}."
        given = Headers(scope=scope).get("authorization", "")
        if hmac.compare_digest(given.encode("latin-1"), f"Bearer {self._key}".encode()):
            return None
        return "Send the service's key as `Authorization: Bearer KEY`."


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
