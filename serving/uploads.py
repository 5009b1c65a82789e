"""Reading photos from a request, within limits. Their content is only ever decoded: no URL or path is followed."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from soyops.inference.options import PredictOptions
from soyops.serving.limits import MAX_HELD_BYTES, MAX_JSON_BYTES, MAX_PHOTOS, MAX_SILENT_SECONDS, MAX_UPLOAD_BYTES


class Upload(NamedTuple):
    name: str | None
    file: IO[bytes]

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


class _Parser(MultiPartParser):
    spool_max_size = MAX_UPLOAD_BYTES  # only a few requests are parsed at once


class JsonSizeGuard:
    """FastAPI reads a JSON body whole, before any route sees it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_JSON_BYTES:
                raise HTTPException(413, f"The request is over {MAX_JSON_BYTES // 10**6} MB.")
            return message

        is_photo = scope.get("path", "").startswith("/v1/models/")
        await self._app(scope, receive if is_photo else counting, send)


def new_body() -> IO[bytes]:
    return SpooledTemporaryFile(MAX_HELD_BYTES)


async def receive(request: Request, body: IO[bytes]) -> None:
    too_large = f"The upload is over {MAX_UPLOAD_BYTES // 10**6} MB. Send a smaller file, or fewer at once."
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise HTTPException(413, too_large)
    try:
        async with asyncio.timeout(MAX_SILENT_SECONDS) as silence:
            async for chunk in request.stream():
                if body.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                    raise HTTPException(413, too_large)
                body.write(chunk)
                silence.reschedule(asyncio.get_running_loop().time() + MAX_SILENT_SECONDS)
    except TimeoutError:
        raise HTTPException(408, f"The upload stood still for {MAX_SILENT_SECONDS} s. Send it again.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The upload broke off.") from None
    body.seek(0)


@contextlib.asynccontextmanager
async def photos_in(headers: Headers, body: IO[bytes]) -> AsyncIterator[list[Upload]]:
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        yield [Upload(None, body)]
        return
    try:
        form = await _Parser(headers, _chunks(body), max_files=MAX_PHOTOS).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from None
    try:
        parts = form.multi_items()
        # Left unread, `-F min_score=0.3` would give the answer for other options.
        if options := [
            key for key, part in parts if key in (*PredictOptions.model_fields, "field") and isinstance(part, str)
        ]:
            raise HTTPException(400, f"Give {options[0]} in the address, as in detect?{options[0]}=…, not in the form.")
        if not (photos := [Upload(part.filename, part.file) for _, part in parts if isinstance(part, UploadFile)]):
            raise HTTPException(400, "The form holds no files. Send them as in curl -F file=@photo.jpg")
        yield photos
    finally:
        await form.close()


async def _chunks(body: IO[bytes]) -> AsyncGenerator[bytes, None]:
    while chunk := body.read(1 << 20):
        yield chunk
