"""The service's speed on loopback, against the same model in process and the peer behind a plain BentoML service.

python benchmarks/service.py WORKSPACE FOLDER_WITH_12MP_PHOTOS [--peer-venv VENV --peer-model FOLDER]

The workspace's version 1 is served from a copy, and asked for plain counts.
"""

import argparse
import contextlib
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from load import Call, latencies_for
from measuring import approved_copy

from soyops import Detector
from soyops.core.images import find_photos
from soyops.core.servers import require_free_port
from soyops.core.text import table
from soyops.inference.batch import predict_files
from soyops.serving.launch import running_server, running_service

_ROUNDS, _SECONDS_A_TURN, _CLIENTS = 4, 2.5, 4
Contender = Callable[[float], list[float]]  # works for that many seconds, and gives each photo's seconds


def in_process(detector: Detector, photos: list[Path], seconds: float) -> list[float]:
    started = time.monotonic()
    in_time = itertools.takewhile(lambda _: time.monotonic() < started + seconds, itertools.cycle(photos))
    return [math.nan] * len(predict_files(partial(detector, outlines=False), in_time).predictions)


@contextlib.contextmanager
def peer(venv: Path, model: Path, workers: int, scratch: Path) -> Iterator[int]:
    port = require_free_port("127.0.0.1", 0)
    environment = os.environ | {"PEER_MODEL": str(model.resolve()), "PEER_WORKERS": str(workers)}
    environment |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(scratch)}
    environment["BENTOML_HOME"] = str(scratch / f"bentoml-{port}")
    command = [venv.absolute() / "bin/python", "-m", "bentoml", "serve", "peer_service:Peer", "--host=127.0.0.1"]
    command += [f"--port={port}", f"--working-dir={Path(__file__).resolve().parent}"]
    with running_server(command, environment, port, scratch / f"peer-{port}.log"):
        yield port


def in_turns(contenders: dict[str, Contender]) -> Iterator[list[str]]:
    """So that a slow spell of the machine falls on all alike. The first round only warms up."""
    latencies: dict[str, list[float]] = {name: [] for name in contenders}
    seconds = dict.fromkeys(contenders, 0.0)
    for lap, (name, contender) in itertools.product(range(1 + _ROUNDS), contenders.items()):
        started, found = time.monotonic(), contender(_SECONDS_A_TURN if lap else 1)
        if lap:
            seconds[name] += time.monotonic() - started
            latencies[name] += found
    for name, found in latencies.items():
        percentiles = ["" if math.isnan(one) else f"{1000 * one:.0f}" for one in np.percentile(found, [50, 99])]
        yield [name, f"{len(found) / seconds[name]:.1f}", *percentiles]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--peer-venv", type=Path, help="with ultralytics, openvino and bentoml")
    parser.add_argument("--peer-model", type=Path, help="an export that against_peer.py kept")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as servers:
        root, registry, version = approved_copy(options.workspace, Path(scratch))
        detector = Detector(registry.bundle(version), parallel=True)
        peers = {
            workers: servers.enter_context(peer(options.peer_venv, options.peer_model, workers, Path(scratch)))
            for workers in ((1, 2) if options.peer_venv else ())
        }
        ours = servers.enter_context(running_service(root)).base_url.port or 0
        for size, photos in {"small": find_photos(root / "data")[:300], "12 MP": find_photos(options.large)}.items():
            raw = [Call(f"/v1/models/{version.name}/detect?outlines=false", photo.read_bytes()) for photo in photos]
            forms = [call.as_multipart() for call in raw]
            theirs, load = [call._replace(path="/detect") for call in forms], partial(latencies_for, clients=_CLIENTS)
            contenders: dict[str, Contender] = {
                "in process": partial(in_process, detector, photos),
                "raw": partial(load, port=ours, calls=raw),
                "multipart": partial(load, port=ours, calls=forms),
                **{f"the peer, workers={n}": partial(load, port=port, calls=theirs) for n, port in peers.items()},
            }
            rows += [[size, *row] for row in in_turns(contenders)]
    print(table(["Photos", "Through", "A second", "p50 ms", "p99 ms"], rows))


if __name__ == "__main__":
    main()
