"""How many clicks does labelling take with the click tools, against drawing boxes?

python benchmarks/clicks.py count FOLDER_OF_SETS --keep DIR [--sets potato ...] [--photos 4] [--models DIR]
python benchmarks/clicks.py learn FOLDER_OF_SETS --keep DIR [--sets potato] [--first 5] [--photos 20] [--steps 150]
python benchmarks/clicks.py speed FOLDER_OF_SETS --keep DIR
python benchmarks/clicks.py outline FOLDER_OF_SETS --keep DIR [--photos 4]

`count` labels a few test photos in each way, and trains nothing. --models is the --keep folder of suite.py.
`learn` starts from nothing: the person labels the first photos, a model learns from them, and the person corrects its
boxes on the rest. The final model is scored beside those that drawn boxes give. All of them use the set's own
validation photos, whose labels are not counted.
`speed` times clicks on the real server while it embeds the next photos.
`outline` compares the outlines that `soyops data outline` makes from boxes with the published ones.
"""

import argparse
import shutil
import statistics
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from measuring import SOYOPS, measure
from simulated_labeller import Labeller
from suite import SUITE, Benchmark, kept

from soyops import Workspace
from soyops.core.boxes import Boxes
from soyops.core.servers import require_free_port
from soyops.core.text import table
from soyops.data.dataset import Dataset, Photo, Split
from soyops.inference.detector import Detector
from soyops.sam.network import Sam
from soyops.sam.outlining import outline_boxes
from soyops.sam.weights import DEFAULT_SAM, find_weights
from soyops.workflows.add_data import add_labelled
from soyops.workspace.context import Context


def _shuffled(dataset: Dataset, split: Split) -> list[Photo]:
    return sorted(dataset.subset(split).photos, key=lambda photo: photo.sha256)  # hashes stand in for a shuffle


def _proposed(detector: Detector, photo: Photo, classes: Sequence[str]) -> Boxes:
    boxes = detector(photo.path).boxes
    return boxes.replace(class_ids=[classes.index(detector.classes[one]) for one in boxes.class_ids])


def count(benchmark: Benchmark, whole: Workspace, sam: Sam, arguments: argparse.Namespace) -> list[list[str]]:
    dataset = whole.data.load()
    photos = _shuffled(dataset, "test")[: arguments.photos or 4]
    detector = arguments.models and Workspace(arguments.models / f"{benchmark.name}-0").detector(f"{benchmark.name}:1")
    objects, rows, drawn = sum(int((~photo.boxes.ignore).sum()) for photo in photos), [], 0
    ways = [("draw", None, False), ("click", sam, False), ("click, find similar", sam, False)]
    for way, tool, corrects in ways + [("model, draw", None, True), ("model, click", sam, True)] * bool(detector):
        person = Labeller(tool, arguments.keep / "embeddings", arguments.iou, finds_similar="similar" in way)
        for photo in photos:
            person.label(photo, _proposed(detector, photo, dataset.classes) if corrects else None)
        total, firsts = person.clicks.total(), person.first_clicks
        drawn = drawn or total
        spent = ", ".join(f"{purpose} {clicks}" for purpose, clicks in person.clicks.most_common() if clicks)
        right = f"{sum(firsts)} of {len(firsts)}" if firsts else ""
        rows.append([benchmark.name, str(objects), way, str(total), f"{total / drawn:.2f}", right, spent])
    return rows


def _train(benchmark: Benchmark, whole: Workspace, photos: Sequence[Photo], folder: Path, steps: int) -> Any:
    """In a copy of the workspace that has only those training photos, with those labels."""
    space, names = Workspace(shutil.copytree(whole.root, folder, symlinks=True)), {photo.name for photo in photos}
    dataset = whole.data.load()
    space.data.remove(*(photo.name for photo in dataset.subset("train").photos if photo.name not in names))
    add_labelled(folder, Dataset(dataset.classes, tuple(photos)), Context.open(folder).settings.data)
    run = measure([*SOYOPS, "run", "--json", "--steps", steps], folder, exit_codes=(0, 3))
    return benchmark.accuracy(run.json["metrics"])


def learn(benchmark: Benchmark, whole: Workspace, sam: Sam, arguments: argparse.Namespace) -> list[list[str]]:
    dataset, rows = whole.data.load(), []
    photos = _shuffled(dataset, "train")[: arguments.photos or 20]
    for way, tool in (("draw", None), ("click", sam)):
        person = Labeller(tool, arguments.keep / "embeddings", arguments.iou, finds_similar=True)
        labelled: list[Photo] = []
        detector = None
        for end in (arguments.first, len(photos)):
            for photo in photos[len(labelled) : end]:
                boxes = person.label(photo, _proposed(detector, photo, dataset.classes) if detector else None)
                # Only boxes are learned and scored, so that both ways train the same network.
                labelled.append(replace(photo, boxes=boxes.replace(outlines=None).clipped(photo.size_wh)))
            folder = (
                arguments.keep / f"{benchmark.name}-{way}-{arguments.first}-{end}-{arguments.steps}-{arguments.iou}"
            )
            found = kept(folder, partial(_train, benchmark, whole, labelled, folder, arguments.steps))
            figures = [f"{found[key]:.3f}" for key in ("map50", "map50_95")]
            rows.append([benchmark.name, way, str(end), str(person.clicks.total()), *figures])
            detector = Workspace(folder).detector(f"{benchmark.name}:1") if tool else None
    return rows


def outline(benchmark: Benchmark, whole: Workspace, sam: Sam, arguments: argparse.Namespace) -> list[list[str]]:
    dataset = whole.data.load()
    ious: dict[str, list[float]] = {name: [] for name in dataset.classes}
    for photo in _shuffled(dataset, "test")[: arguments.photos or 4]:
        truth = photo.boxes[photo.boxes.all_outlines.present]
        proposed = outline_boxes(sam, photo.path, photo.size_wh, truth)
        ours, theirs = (one.masks(truth.xyxy, (128, 128)) for one in (proposed, truth.all_outlines))
        for class_id, one, other in zip(truth.class_ids, ours, theirs, strict=True):
            ious[dataset.classes[class_id]].append((one & other).sum() / (one | other).sum())
    return [[benchmark.name, name, str(len(some)), f"{np.mean(some):.2f}"] for name, some in ious.items() if some]


def speed(benchmark: Benchmark, whole: Workspace) -> list[str]:
    port, seconds = require_free_port("127.0.0.1", 0), []
    server = subprocess.Popen([*SOYOPS, "label", "--port", str(port)], cwd=whole.root)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", trust_env=False, timeout=60) as client:
            queues = None
            while not queues and server.poll() is None:
                with suppress(httpx.TransportError):
                    queues = client.get("/queues").json()
                time.sleep(0.2)
            photo = client.post(f"/queues/{(queues or [])[0]['queue']}/next", json={"tab": "0" * 8}).json()["photo"]
            route, view = f"/reviews/{photo['review_id']}/sam", {"view": [0, 0, photo["width"], photo["height"]]}
            client.post(f"{route}/embedding", json=view | {"waits": False})
            while not client.post(f"{route}/embedding", json=view).raise_for_status().json()["ready"]:
                pass
            for place in range(30):
                one = photo["detections"][place % len(photo["detections"])]
                middle = [statistics.mean(one["xyxy"][axis::2]) for axis in (0, 1)]
                asked, started = (
                    view | {"prompt": {"clicks": [{"xy": middle}]}, "label": one["label"]},
                    time.monotonic(),
                )
                client.post(f"{route}/outline", json=asked).raise_for_status()
                seconds.append(time.monotonic() - started)
    finally:
        server.terminate()
        server.wait()
    return [benchmark.name, *(f"{1000 * figure:.0f}" for figure in (statistics.median(seconds), max(seconds)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["count", "learn", "speed", "outline"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=lambda text: Path(text).resolve(), required=True, help="for what can be reused")
    parser.add_argument("--sets", nargs="+", choices=SUITE, help="by default all for `count`, and otherwise potato")
    parser.add_argument("--photos", type=int)
    parser.add_argument("--first", type=int, default=5, help="how many photos the first model learns from")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--iou", type=float, default=0.6, help="with the true box, at which a box is left alone")
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    rows, sam = [], None if arguments.part == "speed" else Sam(find_weights(DEFAULT_SAM, print))
    for name in arguments.sets or (SUITE if arguments.part == "count" else ["potato"]):
        benchmark = SUITE[name]
        if not (root := arguments.keep / name).exists():
            Workspace(benchmark.make_workspace(root)).data.add(arguments.folder / benchmark.folder)
        simulate = {"count": count, "learn": learn}.get(arguments.part, outline)
        rows += simulate(benchmark, Workspace(root), sam, arguments) if sam else [speed(benchmark, Workspace(root))]
    headings = {
        "count": ["Set", "Objects", "Way", "Clicks", "Of drawing", "First click right", "Spent on"],
        "learn": ["Set", "Way", "Photos", "Clicks", "mAP50", "mAP50-95"],
        "outline": ["Set", "Class", "Objects", "Mean IoU"],
        "speed": ["Set", "Median ms", "Slowest ms"],
    }
    print(table(headings[arguments.part], rows))


if __name__ == "__main__":
    main()
