"""Which photos raise the drift alert in a real Prometheus, for a model that trained on GrowingSoy's December.

python benchmarks/drift.py GROWINGSOY --keep DIR [--unseen GX010110] [--minutes 2] [--prometheus PROGRAM]
"""

import argparse
import io
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import httpx
from measuring import SOYOPS, measure
from PIL import Image, ImageEnhance, ImageFilter
from suite import SOY

from soyops.core.servers import require_free_port
from soyops.core.text import table
from soyops.data.conversion import write_dataset
from soyops.data.dataset import Dataset, Photo
from soyops.inference.drift import WINDOW
from soyops.serving.launch import running_server, running_service
from soyops.workflows.add_data import add_source
from soyops.workspace.context import Context

_RULES = Path(__file__).resolve().parents[1] / "infra/prometheus/alerts.yml"
_SIGNALS = ("brightness", "sharpness", "colour", "box_size", "class_mix", "score")
_CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "at 0.6 of its brightness": lambda photo: ImageEnhance.Brightness(photo).enhance(0.6),
    "blurred by 1.5 px": lambda photo: photo.filter(ImageFilter.GaussianBlur(1.5)),
}


def train_on_december(dataset: Dataset, unseen: str, folder: Path, minutes: float) -> Path:
    root = folder / "december"
    if not root.exists():
        photos = tuple(replace(photo, split=None) for photo in dataset.photos if photo.group.startswith("202212"))
        write_dataset(Dataset(dataset.classes, photos), folder / "source", "coco")
        Context.create(root, {"name": "soy", "data": SOY.data | {"split": {"test_groups": [f"*{unseen}"]}}})
        measure([*SOYOPS, "run", folder / "source", "--minutes", minutes], root, exit_codes=(0, 3))
        measure([*SOYOPS, "models", "approve", "soy:1", "--override", "a benchmark"], root)
    shutil.rmtree(root / ".soyops" / "serving", ignore_errors=True)
    return root


def scenarios(photos: tuple[Photo, ...], unseen: str) -> Iterator[tuple[str, list[bytes]]]:
    videos: dict[str, list[Path]] = {}
    for photo in sorted(photos, key=lambda photo: photo.name):
        videos.setdefault(photo.group, []).append(photo.path)
    (december,) = (paths for group, paths in videos.items() if group.endswith(unseen))
    yield f"December, {unseen}", [path.read_bytes() for path in december]
    for what, change in _CHANGES.items():
        buffers = [io.BytesIO() for _ in december]
        for path, buffer in zip(december, buffers, strict=True):
            change(Image.open(path)).save(buffer, "JPEG", quality=95)
        yield f"the same, {what}", [buffer.getvalue() for buffer in buffers]
    for group, paths in videos.items():
        if group.startswith("202301"):
            yield f"January, {group}", [path.read_bytes() for path in paths]


def query(prometheus: httpx.Client, expression: str) -> dict[str, float]:
    found = prometheus.get("/api/v1/query", params={"query": expression}).json()["data"]["result"]
    return {one["metric"]["signal"]: float(one["value"][1]) for one in found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("growingsoy", type=Path)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--unseen", default="GX010110")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--prometheus", default="prometheus")
    options = parser.parse_args()
    rows: list[list[str]] = []
    folder, port = options.keep.resolve(), require_free_port("127.0.0.1", 0)
    everything = folder / "all" if (folder / "all").exists() else SOY.make_workspace(folder / "all")
    dataset = add_source(everything, options.growingsoy.resolve(), Context.open(everything).settings.data).dataset
    with running_service(train_on_december(dataset, options.unseen, folder, options.minutes)) as client:
        job = {"job_name": "soyops", "static_configs": [{"targets": [f"127.0.0.1:{client.base_url.port}"]}]}
        every_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": every_second, "rule_files": [str(_RULES)], "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        command = [options.prometheus, f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/{port}"]
        command.append(f"--web.listen-address=127.0.0.1:{port}")
        with running_server(command, dict(os.environ), port, folder / "prometheus.log", "/-/ready") as prometheus:
            time.sleep(6)  # it finds its targets after five seconds
            for what, frames in scenarios(dataset.photos, options.unseen):
                for number in range(max(WINDOW, len(frames))):
                    client.post("/v1/models/soy/detect", content=frames[number % len(frames)]).raise_for_status()
                    time.sleep(0.035)  # slowly enough for every frame to be measured
                time.sleep(3)
                drift = query(prometheus, "soyops_drift")
                firing = query(prometheus, 'ALERTS{alertname="SoyOpsDrift", alertstate="firing"}')
                if not rows:
                    worst = max(query(prometheus, "max_over_time(soyops_drift[1h])").values())
                    print(f"The highest drift at any scrape of the unseen December video: {worst:.2f}")
                rows.append([what, *(f"{drift.get(name, 0):.2f}" for name in _SIGNALS), "fires" if firing else "quiet"])
    print(table(["Photos", *_SIGNALS, "Alert"], rows))


if __name__ == "__main__":
    main()
