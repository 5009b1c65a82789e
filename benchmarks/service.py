"""The service's speed on loopback, against the same model in process and the peer behind a plain BentoML service.

python benchmarks/service.py WORKSPACE FOLDER_WITH_12MP_PHOTOS [--peer-venv VENV --peer-model FOLDER]

The workspace's version 1 is served from a copy.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

from load import Call, rate_and_latency
from measuring import approved_copy

from soyops import Detector
from soyops.cli.output import table
from soyops.images import find_photos
from soyops.inference.batch import predict_files
from soyops.ports import require_free_port
from soyops.serving.launch import running_server, running_service

_SECONDS, _CLIENTS = 8, 4
Figures = tuple[float, float, float]


def in_process(detector: Detector, photos: list[Path]) -> float:
    predict_files(detector, photos[:4])
    started = time.monotonic()
    in_time = itertools.takewhile(lambda _: time.monotonic() < started + _SECONDS, itertools.cycle(photos))
    return len(predict_files(detector, in_time).predictions) / (time.monotonic() - started)


def peer(venv: Path, model: Path, workers: int, inputs: dict[str, list[Path]], scratch: Path) -> dict[str, Figures]:
    port = require_free_port("127.0.0.1", 0)
    environment = os.environ | {"PEER_MODEL": str(model.resolve()), "PEER_WORKERS": str(workers)}
    environment |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(scratch)}
    environment["BENTOML_HOME"] = str(scratch / "bentoml")
    command = [venv.absolute() / "bin/python", "-m", "bentoml", "serve", "peer_service:Peer", "--host=127.0.0.1"]
    command += [f"--port={port}", f"--working-dir={Path(__file__).resolve().parent}"]
    with running_server(command, environment, port, scratch / "peer.log"):
        calls = {size: [Call("/detect", one.read_bytes()).as_multipart() for one in inputs[size]] for size in inputs}
        # The first figures are dropped, since its workers are still loading.
        rate_and_latency(port, next(iter(calls.values())), _CLIENTS, _SECONDS)
        return {size: rate_and_latency(port, calls[size], _CLIENTS, _SECONDS) for size in inputs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--peer-venv", type=Path, help="with ultralytics, openvino and bentoml")
    parser.add_argument("--peer-model", type=Path, help="an export that against_peer.py kept")
    options, rows = parser.parse_args(), []

    def note(size: str, what: str, figures: Figures) -> None:
        rows.append([size, what, *(f"{figure:.1f}" for figure in figures), f"{figures[0] / own[size]:.2f}"])

    with tempfile.TemporaryDirectory() as scratch:
        root, registry, version = approved_copy(options.workspace, Path(scratch))
        inputs = {"small": find_photos(root / "data")[:300], "12 MP": find_photos(options.large)}
        detector, own = Detector(registry.bundle(version), parallel=True), {}
        with running_service(root) as client:
            for size, photos in inputs.items():
                own[size], port = in_process(detector, photos), client.base_url.port or 0
                rows.append([size, "in process", f"{own[size]:.1f}", "", "", ""])
                calls = [Call(f"/v1/models/{version.name}/detect", photo.read_bytes()) for photo in photos]
                note(size, "raw", rate_and_latency(port, calls, _CLIENTS, _SECONDS))
                forms = [call.as_multipart() for call in calls]
                note(size, "multipart", rate_and_latency(port, forms, _CLIENTS, _SECONDS))
                note(size, "raw, one client", rate_and_latency(port, calls, 1, _SECONDS / 2))
        for workers in (1, 2) if options.peer_venv else ():
            for size, figures in peer(options.peer_venv, options.peer_model, workers, inputs, Path(scratch)).items():
                note(size, f"the peer, workers={workers}", figures)
    print(table(["Photos", "Through", "A second", "p50 ms", "p99 ms", "Of in process"], rows))


if __name__ == "__main__":
    main()
