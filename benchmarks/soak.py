"""Minutes of load, with model swaps, an outage of a real MLflow server, spoiled photos, videos and bad uploads.

python benchmarks/soak.py WORKSPACE FOLDER_WITH_12MP_PHOTOS [--minutes 10]

It works on a copy of the workspace, whose version 1 should give outlines. It exits with 1 if a request got a wrong
status, if one kind of answer never came, or if the worker's memory still grew in the last third of the time.
"""

import argparse
import contextlib
import io
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import httpx
import psutil
from load import Call, Reply, latencies_for, send
from measuring import SOYOPS, approved_copy, measure
from PIL import Image, ImageEnhance, ImageFilter

from soyops.core.images import decode_image, find_photos
from soyops.core.servers import require_free_port
from soyops.registry import approval
from soyops.registry.client import Registry
from soyops.serving.launch import running_server, running_service
from soyops.serving.limits import MAX_UPLOAD_BYTES

_CLIENTS, _SWAP_SECONDS, _SECONDS_BETWEEN_VIDEOS = 8, 15, 2
_OUTAGE = (0.4, 0.55)  # as shares of the time
_ANSWERS = {"warnings": b'"warnings":[{', "outlines": b'"outline":[[', "tracks": b'"track":'}
_SPOILED_PHOTOS, _VIDEOS, _FRAMES = 5, 3, 60
_MAX_GROWTH = 0.05
_PLAIN_CLIENTS, _PLAIN_SECONDS = 4, 10  # as in service.py


def spoiled(path: Path) -> Iterator[bytes]:
    """Dim, black, blurred, from afar, and a thumbnail: each is adapted to, or gets a warning."""
    photo = Image.fromarray(decode_image(path).pixels)
    far = Image.new("RGB", (3 * photo.width, 3 * photo.height), "grey")
    far.paste(photo, photo.size)
    dimmed = (ImageEnhance.Brightness(photo).enhance(light) for light in (0.2, 0))
    for copy in (*dimmed, photo.filter(ImageFilter.GaussianBlur(6)), far, photo.reduce(8)):
        copy.save(jpeg := io.BytesIO(), "JPEG")
        yield jpeg.getvalue()


def panned(path: Path) -> bytes:
    """An MP4 that moves down a photo, by half of its height."""
    pixels = decode_image(path).pixels
    height, width = len(pixels) // 4 * 2, pixels.shape[1] // 2 * 2
    with av.open(video := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, width=width, height=height)
        for number in range(_FRAMES):
            seen = pixels[number * height // _FRAMES :][:height, :width].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(seen, "rgb24")))
        container.mux(stream.encode())
    return video.getvalue()


def video_calls(path: str, small: list[Path]) -> list[Call]:
    good = [Call(path, panned(photo), "video/mp4") for photo in small[:_VIDEOS]]
    return [*good, good[0]._replace(body=good[0].body[:2000], status=400)]


def mixed_calls(path: str, small: list[Path], large: list[Path]) -> list[Call]:
    queries = itertools.cycle(["", "?outlines=false", "?mm_per_pixel=0.5"])
    good = [Call(path + next(queries), photo.read_bytes()) for photo in [*small[:400], *large]]
    good += [Call(path, body) for photo in small[:_SPOILED_PHOTOS] for body in spoiled(photo)]
    bomb = io.BytesIO()
    Image.new("1", (20000, 20000)).save(bomb, "PNG")
    bad = [Call(path, body, status=400) for body in (b"", good[0].body[:9000], b"no photo", bomb.getvalue())]
    calls = [*good[::2], *(call.as_multipart() for call in good[1::2]), *bad * 10]
    calls.append(Call(path, bytes(MAX_UPLOAD_BYTES + 1), status=413))
    random.Random(0).shuffle(calls)
    return calls


def seconds_to_go_live(registry: Registry, name: str, number: int, client: httpx.Client) -> float:
    approval.approve(registry, registry.version(name, number), "a benchmark")
    started = time.monotonic()
    while client.get("/v1/models").json()[0]["version"] != number and time.monotonic() < started + 60:
        time.sleep(0.1)
    return time.monotonic() - started


def check_replies(replies: list[Reply]) -> Iterator[str]:
    print(f"Requests by status: {dict(Counter(reply.status for reply in replies))}")
    if wrong := Counter((one.call.status, one.status) for one in replies if one.status != one.call.status):
        yield f"Wrong statuses, as the right one and the one that came: {dict(wrong)}"
    for name, mark in _ANSWERS.items():
        print(f"Answers with {name}: {(count := sum(mark in reply.marks for reply in replies))}")
        if not count:
            yield f"No answer had {name}, so they were not soaked."


def check_memory(sizes: list[float]) -> Iterator[str]:
    print(
        "The worker's MB, by minute:",
        *(round(statistics.median(one)) for one in itertools.batched(sizes, 60, strict=False)),
    )
    third = len(sizes) // 3
    if (growth := statistics.median(sizes[-third:]) / statistics.median(sizes[third:-third]) - 1) > _MAX_GROWTH:
        yield f"The worker grew by {growth:.0%} from the middle third to the last."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as mlflow:
        root, registry, version = approved_copy(options.workspace, Path(scratch))
        if len(registry.versions(version.name)) < 2:
            measure([*SOYOPS, "run", "--init-from", version, "--steps", 1], root, exit_codes=(0, 3))
        path, small = f"/v1/models/{version.name}/detect", find_photos(root / "data")
        calls, videos = mixed_calls(path, small, find_photos(options.large)), video_calls(path, small)
        port, own_environment = require_free_port("127.0.0.1", 0), dict(os.environ)

        def start_mlflow() -> None:
            with contextlib.chdir(root):
                command = [*SOYOPS, "ui", "--port", str(port)]
                mlflow.enter_context(running_server(command, own_environment, port, root / "mlflow.log", "/health"))

        start_mlflow()
        os.environ.update(MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}", SOYOPS_STATE=scratch)
        with running_service(root) as client, ThreadPoolExecutor(3) as pool:
            (worker,) = (one for one in psutil.Process().children(True) if "--worker-id" in one.cmdline())
            started, seconds = time.monotonic(), 60 * options.minutes

            def share_done() -> float:
                return (time.monotonic() - started) / seconds

            def watch_memory() -> list[float]:
                """In MB, each second."""
                sizes = []
                while share_done() < 1:
                    sizes.append(worker.memory_info().rss / 1e6)
                    time.sleep(1)
                return sizes

            def after_a_pause(_: int) -> bool:
                time.sleep(_SECONDS_BETWEEN_VIDEOS)
                return share_done() < 1

            ours, marks = client.base_url.port or 0, list(_ANSWERS.values())
            load = pool.submit(send, ours, calls, _CLIENTS, lambda _: share_done() < 1, marks)
            video_load = pool.submit(send, ours, videos, 1, after_a_pause, marks)  # a worker takes one at a time
            memory = pool.submit(watch_memory)
            swaps: list[float] = []
            for end in (_OUTAGE[0], 1.0):
                while share_done() < end:
                    swaps.append(seconds_to_go_live(registry, version.name, 2 - len(swaps) % 2, client))
                    time.sleep(max(0, _SWAP_SECONDS - swaps[-1]))
                mlflow.close()
                if end < 1:
                    time.sleep(max(0, (_OUTAGE[1] - share_done()) * seconds))
                    noticed = [line for line in client.get("/metrics").text.splitlines() if "soyops_refresh" in line]
                    start_mlflow()
            replies = load.result() + video_load.result()
            plain = [Call(f"{path}?outlines=false", photo.read_bytes()) for photo in small[:300]]
            rate = len(latencies_for(_PLAIN_SECONDS, port=ours, calls=plain, clients=_PLAIN_CLIENTS)) / _PLAIN_SECONDS

    faults = [*check_replies(replies), *check_memory(memory.result())]
    print(f"{len(swaps)} swaps went live in {statistics.median(swaps):.1f} s at the median, {max(swaps):.1f} s at most")
    print("By the end of the outage:", *(line for line in noticed if not line.startswith("#")))
    print(f"Afterwards, the same worker gave {rate:.0f} plain counts a second")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
