"""Ultralytics' side of against_peer.py. It runs in the peer's own venv, through the peer's documented interface.

python peer.py TASK OPTIONS_AS_JSON
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from ultralytics import YOLO

_QUIET = {"plots": False, "val": False, "amp": False, "verbose": False, "exist_ok": True}
_UNTIMED_STEPS = 3


class _Enough(Exception):
    pass


def _trainee(model: str) -> Any:
    """It is given every core, as ours is, whatever its own default."""
    detector = YOLO(model)
    detector.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count() or 1))
    return detector


def accuracy(model: str, size: int, minutes: float, seed: int, data: str, photos: list[str], device: str) -> Any:
    """Trains for that long, and gives each photo's rows of x1, y1, x2, y2, score and class."""
    # At 640 px only a few epochs fit, so the default warm-up and accumulation would waste most of them.
    short_run = {"warmup_epochs": 1, "nbs": 16, "close_mosaic": 2} if size > 320 else {}
    detector, moments = _trainee(f"{model}.yaml"), []
    for event in ("on_train_start", "on_train_batch_end"):
        detector.add_callback(event, lambda _: moments.append(time.monotonic()))
    detector.train(
        data=data, imgsz=size, time=minutes / 60, seed=seed, device=device, cache="ram", **_QUIET, **short_run
    )
    found = [detector.predict(photo, imgsz=size, conf=0.001, device=device, verbose=False)[0] for photo in photos]
    return {"training_seconds": moments[-1] - moments[0], "boxes": [one.boxes.data.tolist() for one in found]}


def training_speed(size: int, batch: int, steps: int, data: str, device: str) -> float:
    """Images a second."""
    moments = []

    def note_step(_: object) -> None:
        moments.append(time.monotonic())
        if len(moments) == _UNTIMED_STEPS + steps:
            raise _Enough

    detector = _trainee("yolov5s.yaml")
    detector.add_callback("on_train_batch_end", note_step)
    try:
        detector.train(data=data, imgsz=size, batch=batch, device=device, cache="ram", **_QUIET)
    except _Enough:
        return batch * steps / (moments[-1] - moments[_UNTIMED_STEPS - 1])
    sys.exit("Training ended before it was timed.")


def export(model: str, data: str) -> dict[str, str]:
    """YOLO26n has no suppression, so it needs no training to be timed. Finding nothing only helps it."""
    files = {"PyTorch": f"untrained-{model}.pt"}
    YOLO(f"{model}.yaml").save(files["PyTorch"])
    for name, options in {"OpenVINO float": {}, "OpenVINO INT8": {"int8": True, "data": data}}.items():
        files[name] = YOLO(files["PyTorch"]).export(format="openvino", imgsz=640, **options)
    return {name: str(Path(file).resolve()) for name, file in files.items()}


def throughput(model: str, task: str, folders: list[str], device: str) -> list[float]:
    """Photos a second, from file to boxes, for each folder."""
    detector, rates = YOLO(model, task=task), []
    for folder in folders:
        detector.predict(next(Path(folder).iterdir()), imgsz=640, device=device, verbose=False)
        started = time.monotonic()
        count = sum(1 for _ in detector.predict(folder, imgsz=640, device=device, stream=True, verbose=False))
        rates.append(count / (time.monotonic() - started))
    return rates


if __name__ == "__main__":
    tasks: dict[str, Any] = {task.__name__: task for task in (accuracy, training_speed, export, throughput)}
    print("\n" + json.dumps(tasks[sys.argv[1]](**json.loads(sys.argv[2]))))
