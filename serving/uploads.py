"""Reading a photo from a request, within a limit. Its content is only ever decoded: no URL or path is followed."""

from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

MAX_UPLOAD_BYTES = 50_000_000


async def read_photo(request: Request) -> tuple[str | None, bytes]:
    """Its file name, if it came with one, and its bytes."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return None, b"".join([chunk async for chunk in _limited_body(request)])
    try:
        form = await MultiPartParser(request.headers, _limited_body(request)).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from None
    try:
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        if len(files) != 1:
            raise HTTPException(400, f"The form holds {len(files)} files. Send one, as in curl -F file=@photo.jpg")
        return files[0].filename, await files[0].read()
    finally:
        await form.close()


async def _limited_body(request: Request) -> AsyncGenerator[bytes, None]:
    too_large = HTTPException(413, f"The upload is over {MAX_UPLOAD_BYTES // 10**6} MB. Send a smaller photo.")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > MAX_UPLOAD_BYTES:
            raise too_large
        yield chunk
