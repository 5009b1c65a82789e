"""Load on a loopback server, from clients that cost little of the cores that they share with it."""

import http.client
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

_BOUNDARY = "a-boundary-that-no-photo-holds"


class Call(NamedTuple):
    path: str
    body: bytes
    content_type: str = "image/jpeg"
    status: int = 200  # the right one

    def as_multipart(self) -> Call:
        head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n'
        body = f"{head}Content-Type: image/jpeg\r\n\r\n".encode() + self.body + f"\r\n--{_BOUNDARY}--\r\n".encode()
        return self._replace(body=body, content_type=f"multipart/form-data; boundary={_BOUNDARY}")


class Reply(NamedTuple):
    call: Call
    status: int | str  # or what went wrong with the connection
    seconds: float
    marks: tuple[bytes, ...]  # those that its body holds, of the ones that were looked for


def send(
    port: int, calls: Sequence[Call], clients: int, goes_on: Callable[[int], bool], marks: Sequence[bytes] = ()
) -> list[Reply]:
    """Each client sends its next request when it has its answer, and never tries one twice."""
    numbers = itertools.count()

    def client(_: int) -> list[Reply]:
        replies = []
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            while goes_on(number := next(numbers)):
                call, started = calls[number % len(calls)], time.monotonic()
                status: int | str
                try:
                    connection.request("POST", call.path, call.body, {"Content-Type": call.content_type})
                    response = connection.getresponse()
                    body, status = response.read(), response.status
                except (OSError, http.client.HTTPException) as error:
                    body, status = b"", repr(error)
                    connection.close()
                seconds = time.monotonic() - started
                replies.append(Reply(call, status, seconds, tuple(mark for mark in marks if mark in body)))
        return replies

    with ThreadPoolExecutor(clients) as pool:
        return [reply for replies in pool.map(client, range(clients)) for reply in replies]


def latencies_for(seconds: float, *, port: int, calls: Sequence[Call], clients: int) -> list[float]:
    started = time.monotonic()
    replies = send(port, calls, clients, lambda _: time.monotonic() < started + seconds)
    if wrong := {reply.status for reply in replies if reply.status != reply.call.status}:
        raise SystemExit(f"The server answered {wrong}.")
    return [reply.seconds for reply in replies]
