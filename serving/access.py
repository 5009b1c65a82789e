"""Who may call the service."""

import hmac
import ipaddress
import os

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from soyops.errors import InputError

KEY_VARIABLE = "SOYOPS_API_KEY"
_OPEN_PATHS = ("/livez", "/healthz", "/readyz")


def require_key_beyond_loopback(address: str) -> None:
    if not ipaddress.ip_address(address).is_loopback and not os.environ.get(KEY_VARIABLE):
        raise InputError(
            f"Other machines can reach {address}. Set {KEY_VARIABLE} to a long random key, or drop --host."
        )


class KeyGuard:
    """With a key set, everything but the health checks needs `Authorization: Bearer KEY`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._key = os.environ.get(KEY_VARIABLE, "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if self._key and scope["type"] == "http" and scope["path"] not in _OPEN_PATHS:
            given = Headers(scope=scope).get("authorization", "")
            if not hmac.compare_digest(given.encode("latin-1"), f"Bearer {self._key}".encode()):
                detail = {"detail": "Send the service's key as `Authorization: Bearer KEY`."}
                answer = JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, send)
