"""Each feature from the command line and Python, on a small and a large input. service.py times HTTP.

python benchmarks/interfaces.py WORKSPACE FOLDER_WITH_12MP_PHOTOS

The workspace needs one finished run. It is copied, and left as it is.
"""

import argparse
import contextlib
import io
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measuring import SOYOPS, approved_copy, measure, quickest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from soyops import Detector
from soyops.core.boxes import Boxes
from soyops.core.images import find_photos
from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.coco import render_coco
from soyops.evaluation.assessment import latencies_ms
from soyops.evaluation.metrics import evaluate
from soyops.inference.batch import predict_files

Figures = Iterator[tuple[str, str]]
_CLASSES = ("a", "b", "c", "d")


def seconds_of(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.monotonic()
    result = work(*arguments)
    return time.monotonic() - started, result


def commands(root: Path, name: str, inputs: dict[str, list[Path]]) -> Figures:
    listed: dict[str, list[Any]] = {"--help": ["--help"], "models list": ["models", "list"]}
    for size, photos in inputs.items():
        listed[f"predict, one {size} photo"] = ["predict", photos[0], "--model", name]
        listed[f"predict, {len(photos)} {size} photos"] = ["predict", photos[0].parent, "--model", name]
    for what, arguments in listed.items():
        run = quickest([*SOYOPS, *arguments], root, runs=2)
        yield f"soyops {what}", f"{run.seconds:.2f} s, {run.megabytes:.0f} MB"


def detecting(root: Path, name: str, inputs: dict[str, list[Path]]) -> Figures:
    with contextlib.chdir(root):
        one_at_a_time, many = Detector.load(name), Detector.load(name, parallel=True)
    for size, photos in inputs.items():
        predict_files(many, photos[:4])
        (latency,) = latencies_ms([one_at_a_time], photos[0])
        rate = len(photos) / seconds_of(predict_files, many, photos)[0]
        yield f"Python, {size} photos", f"{latency:.1f} ms for one, {rate:.0f} a second"


def scoring(folder: Path, photo_count: int) -> Figures:
    """At 100 boxes and 150 detections a photo. pycocotools gets one range of areas and one cap, as ours has."""
    random, photos, results = np.random.default_rng(0), [], []
    for image_id in range(1, photo_count + 1):
        corners, class_ids = random.uniform(0, 900, (100, 2)), random.integers(0, len(_CLASSES), 100)
        xywh = np.hstack([corners, random.uniform(20, 60, (100, 2))])
        boxes = Boxes(np.hstack([corners, corners + xywh[:, 2:]]), class_ids)
        photos.append(Photo("", f"{image_id}.jpg", Path(), (1000, 1000), boxes, ""))
        for row in random.integers(0, 100, 150):
            box, category_id = (xywh[row] + random.normal(0, 2, 4)).tolist(), int(class_ids[row]) + 1
            results.append({"image_id": image_id, "category_id": category_id, "bbox": box, "score": random.random()})
    truth, predictions = folder / "truth.json", folder / "predictions.json"
    truth.write_text(render_coco(Dataset(_CLASSES, tuple(photos)))["annotations.json"])
    predictions.write_text(json.dumps(results))

    _, _, truths, detections = read_scoring_pair(truth, predictions)
    ours, evaluation = seconds_of(evaluate, _CLASSES, truths, detections, [0.5] * len(_CLASSES))
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(truth)
        peer = COCOeval(labels, labels.loadRes(results), "bbox")
        peer.params.maxDets, peer.params.areaRng, peer.params.areaRngLbl = [1000], [[0, 1e10]], ["all"]
        theirs = seconds_of(peer.evaluate)[0] + seconds_of(peer.accumulate)[0]
    gap = abs(peer.eval["precision"].mean() - evaluation.metrics.map50_95)
    yield f"Evaluation, {photo_count} photos", f"{ours:.3f} s, {theirs / ours:.0f} times pycocotools, {gap:.0e} apart"
    yield (
        f"soyops score, {photo_count} photos",
        f"{measure([*SOYOPS, 'score', truth, predictions], folder).seconds:.2f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("large", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        root, _, version = approved_copy(options.workspace, folder)
        name = version.name
        shutil.rmtree(root / ".soyops" / "pipeline", ignore_errors=True)
        for _ in range(2):
            run = measure([*SOYOPS, "run", "--json", "--init-from", version, "--steps", 1], root, exit_codes=(0, 3))
            print(f"soyops run of one step, {len(run.json['reused'])} steps reused: {run.seconds:.1f} s", flush=True)
        inputs = {}
        for size, photos in {"small": find_photos(root / "data"), "12 MP": find_photos(options.large) * 10}.items():
            (folder / size).mkdir()
            inputs[size] = [shutil.copyfile(photo, folder / size / f"{n}.jpg") for n, photo in enumerate(photos)]
        parts = commands(root, name, inputs), detecting(root, name, inputs), scoring(folder, 50), scoring(folder, 1000)
        for part in parts:
            for what, figure in part:
                print(f"{what}: {figure}", flush=True)


if __name__ == "__main__":
    main()
