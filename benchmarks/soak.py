"""Minutes of load, with model swaps, an outage of a real MLflow server, and bad uploads mixed in.

python benchmarks/soak.py WORKSPACE FOLDER_WITH_12MP_PHOTOS [--minutes 10]

It works on a copy of the workspace, and exits with 1 if any request got a wrong status.
"""

import argparse
import contextlib
import io
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from load import Call, send
from measuring import SOYOPS, approved_copy, measure
from PIL import Image

from soyops.core.images import find_photos
from soyops.core.servers import require_free_port
from soyops.registry import approval
from soyops.registry.client import Registry
from soyops.serving.launch import running_server, running_service
from soyops.serving.limits import MAX_UPLOAD_BYTES

_CLIENTS, _SWAP_SECONDS = 8, 15
_OUTAGE = (0.4, 0.55)  # as shares of the time


def mixed_calls(path: str, small: list[Path], large: list[Path]) -> list[Call]:
    good = [Call(path, photo.read_bytes()) for photo in [*small[:400], *large]]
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
        calls = mixed_calls(f"/v1/models/{version.name}/detect", find_photos(root / "data"), find_photos(options.large))
        port, own_environment = require_free_port("127.0.0.1", 0), dict(os.environ)

        def start_mlflow() -> None:
            with contextlib.chdir(root):
                command = [*SOYOPS, "ui", "--port", str(port)]
                mlflow.enter_context(running_server(command, own_environment, port, root / "mlflow.log", "/health"))

        start_mlflow()
        os.environ.update(MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}", SOYOPS_STATE=scratch)
        with running_service(root) as client, ThreadPoolExecutor(2) as pool:
            (worker,) = (one for one in psutil.Process().children(True) if "--worker-id" in one.cmdline())
            started, seconds = time.monotonic(), 60 * options.minutes

            def share_done() -> float:
                return (time.monotonic() - started) / seconds

            def watch_memory() -> dict[int, list[float]]:
                by_minute: dict[int, list[float]] = {}
                while share_done() < 1:
                    by_minute.setdefault(int(share_done() * options.minutes), []).append(worker.memory_info().rss / 1e6)
                    time.sleep(1)
                return by_minute

            load = pool.submit(send, client.base_url.port or 0, calls, _CLIENTS, lambda _: share_done() < 1)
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
            replies = load.result()

    wrong = Counter((reply.call.status, reply.status) for reply in replies if reply.status != reply.call.status)
    print(f"Requests by status: {dict(Counter(reply.status for reply in replies))}; wrong: {dict(wrong) or 'none'}")
    print(f"{len(swaps)} swaps went live in {statistics.median(swaps):.1f} s at the median, {max(swaps):.1f} s at most")
    print("By the end of the outage:", *(line for line in noticed if not line.startswith("#")))
    print("The worker's MB, by minute:", *(round(statistics.median(sizes)) for sizes in memory.result().values()))
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
