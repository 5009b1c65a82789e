"""SoyOps and Ultralytics in turn on this machine, with the ratios. docs/performance.md has the method.

python benchmarks/against_peer.py GROWINGSOY FOLDER_WITH_12MP_PHOTOS --peer-venv VENV --keep DIR

What is measured is kept in DIR, so the same command goes on after a stop.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from measuring import SOYOPS, measure, quickest
from suite import SOY, kept

from soyops import Detector
from soyops.core.boxes import Boxes
from soyops.core.images import find_photos
from soyops.core.text import table
from soyops.data.conversion import write_dataset
from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.evaluation.metrics import evaluate
from soyops.inference.batch import predict_files
from soyops.inference.prediction import Prediction
from soyops.training.record import TRAINING_FOLDER, TrainingRecord
from soyops.workflows.add_data import add_source
from soyops.workspace.context import Context

PARTS = ("accuracy", "scratch", "inference", "training")
_TRAINING_SIZE, _TRAINING_BATCH = 320, 16
_LARGE_PHOTOS = 40
Row = list[str]


class SideBySide:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder = options, options.keep.resolve()
        self.source = options.growingsoy.resolve()
        self.device = ["--set", f"training.device={options.device}"]
        fonts = self.folder / "peer" / "Ultralytics"
        fonts.mkdir(parents=True, exist_ok=True)
        # With a font of this name at hand, the peer downloads none.
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), fonts / "Arial.ttf")
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(fonts.parent))
        del os.environ["GOMP_SPINCOUNT"]  # ours sets it again, and the peer keeps its own default

    def kept(self, name: str, work: Callable[[], Any]) -> Any:
        return kept(self.folder / name, work)

    def peer(self, task: str, /, **options: Any) -> Any:
        python, script = self.options.peer_venv.absolute() / "bin/python", Path(__file__).resolve().with_name("peer.py")
        return measure([python, script, task, json.dumps(options, default=str)], self.folder / "peer").json

    @cached_property
    def dataset(self) -> Dataset:
        root = self.folder / "split"
        if not root.exists():
            add_source(SOY.make_workspace(root), self.source, Context.open(root).settings.data)
        return load_dataset(root / "data")

    @cached_property
    def peer_data(self) -> Path:
        """The peer trains on all seven videos, and spends no time on validation."""
        folder = self.folder / "yolo"
        if not folder.exists():
            photos = tuple(replace(photo, split=None) for photo in self.dataset.photos if photo.split != "test")
            write_dataset(Dataset(self.dataset.classes, photos), folder, "yolo")
            (folder / "val.txt").write_text("".join(f"{path}\n" for path in find_photos(folder)[::16]))
            with (folder / "data.yaml").open("a") as description:
                description.write("val: val.txt\n")
        return folder / "data.yaml"

    def ours(self, name: str, *options: Any) -> Any:
        return self.kept(name, partial(SOY.run, self.source, self.folder / name, [*options, *self.device]))

    def our_seed(self, seed: int) -> Any:
        return self.ours(f"sprout-{seed}", "--minutes", self.options.minutes, "--seed", seed)

    def their_seed(self, peer: str, seed: int) -> Any:
        def train() -> Any:
            model, size = peer.split("-")
            classes, photos = self.dataset.classes, self.dataset.subset("test").photos
            run = {"minutes": self.options.minutes, "seed": seed, "device": self.options.device}
            paths = [photo.path for photo in photos]
            answer = self.peer("accuracy", model=model, size=int(size), data=self.peer_data, photos=paths, **run)
            rows = [np.reshape(boxes, (-1, 6)) for boxes in answer.pop("boxes")]
            found = [Boxes(one[:, :4], one[:, 5], one[:, 4]) for one in rows]
            return answer | SOY.accuracy(
                evaluate(classes, [p.boxes for p in photos], found, [1] * len(classes)).metrics
            )

        return self.kept(f"{peer}-{seed}", train)

    def accuracy(self) -> list[Row]:
        options = self.options
        ours = [self.our_seed(seed) for seed in options.seeds]
        peers = {peer: [self.their_seed(peer, seed) for seed in options.peer_seeds] for peer in options.peers}
        best = max(peers, key=lambda peer: mean(peers[peer], "map50"))
        theirs = peers[best]
        rows = [compared(f"{key} ({best})", mean(ours, key), mean(theirs, key)) for key in ("map50", "map50_95")]
        for name in self.dataset.classes:
            rows.append(
                compared(f"AP50 {name}", *(mean([run["ap50"] for run in runs], name) for runs in (ours, theirs)))
            )
        short = self.ours("sprout-short", "--minutes", options.minutes / 10)
        rows.append(compared("mAP50, ours in a tenth of the time", short["map50"], mean(theirs, "map50")))
        return [
            *rows,
            compared("Seconds of that training", short["training_seconds"], mean(theirs, "training_seconds")),
        ]

    def scratch(self) -> list[Row]:
        run = self.ours("scratch", "--minutes", self.options.minutes, "--set", "training.backbone_weights=none")
        return [["mAP50 from random weights", f"{run['map50']:.3f}", "", ""]]

    def inference(self) -> list[Row]:
        """With the model of the accuracy rows."""
        self.our_seed(seed := self.options.seeds[0])
        workspace, registry = self.folder / f"sprout-{seed}", Context.open(self.folder / f"sprout-{seed}").registry
        detector = Detector(registry.bundle(registry.version("soy", 1)), parallel=True)
        frames = self.copied("frames", [photo.path for photo in self.dataset.photos[::3]])
        large = self.copied(
            "large", list(itertools.islice(itertools.cycle(find_photos(self.options.large)), _LARGE_PHOTOS))
        )
        folders = {"640 px frames": frames, "12 MP photos": large}
        rows = [row for outlines in (False, True) for row in self.rates(detector, folders, outlines)]

        photo, yolo = find_photos(frames)[0], self.options.peer_venv.absolute() / "bin/yolo"
        ours = quickest([*SOYOPS, "predict", photo, "--model", "soy:1"], workspace)
        commands = [
            [yolo, "predict", f"model={file}", f"source={photo}", "save=False"]
            for file in self.exports("yolo26n").values()
        ]
        starts = [quickest(command, self.folder / "peer", runs=2) for command in commands]
        rows.append(compared("Seconds to a first result", ours.seconds, min(start.seconds for start in starts)))
        return [*rows, compared("Its peak memory in MB", ours.megabytes, min(start.megabytes for start in starts))]

    def exports(self, model: str) -> dict[str, str]:
        return self.kept(f"exports-{model}", partial(self.peer, "export", model=model, data=self.peer_data))

    def rates(self, detector: Detector, folders: dict[str, Path], outlines: bool) -> Iterator[Row]:
        model, task = ("yolo26n-seg", "segment") if outlines else ("yolo26n", "detect")
        time_peer = partial(self.peer, "throughput", task=task, folders=[*folders.values()], device=self.options.device)
        theirs = {
            name: self.kept(f"{model} {name}", partial(time_peer, model=file))
            for name, file in self.exports(model).items()
            if (name == "PyTorch") == (self.options.device == "cuda")
        }
        for place, (what, folder) in enumerate(folders.items()):
            fastest = max(theirs, key=lambda name: theirs[name][place])
            ours = our_rate(partial(detector, outlines=outlines), find_photos(folder))
            yield compared(f"{what} a second ({detector.precision}; {model}, {fastest})", ours, theirs[fastest][place])

    def training(self) -> list[Row]:
        """The same network, size, batch and kinds of augmentation."""
        recipe = ["--recipe", "fei-yolo", "--arch", "yolov5su", "--image-size", _TRAINING_SIZE, "--steps", 41]
        self.ours("yolov5su", *recipe, "--set", f"training.batch_size={_TRAINING_BATCH}", "--set", "export.fast=false")
        registry = Context.open(self.folder / "yolov5su").registry
        first, second, _ = TrainingRecord.load(registry.download(registry.version("soy", 1), TRAINING_FOLDER)).history
        ours = _TRAINING_BATCH * (second.step - first.step) / (second.seconds - first.seconds)
        run = {"size": _TRAINING_SIZE, "batch": _TRAINING_BATCH, "steps": 12, "device": self.options.device}
        theirs = self.kept("yolov5s", partial(self.peer, "training_speed", data=self.peer_data, **run))
        return [compared("Training images a second, yolov5su", ours, theirs)]

    def copied(self, name: str, photos: list[Path]) -> Path:
        (self.folder / name).mkdir(exist_ok=True)
        for count, photo in enumerate(photos):
            shutil.copyfile(photo, self.folder / name / f"{count}.jpg")
        return self.folder / name


def our_rate(detector: Callable[[Any], Prediction], photos: list[Path]) -> float:
    predict_files(detector, photos[:4])
    started = time.monotonic()
    return len(predict_files(detector, photos).predictions) / (time.monotonic() - started)


def mean(runs: list[Any], key: str) -> float:
    return statistics.mean(run[key] for run in runs)


def compared(what: str, ours: float, theirs: float) -> Row:
    row = [what, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}" if theirs >= 0.01 else ""]
    print(*row, sep="  ", file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("growingsoy", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--peer-venv", type=Path, required=True)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--peer-seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--peers", nargs="+", default=["yolo11n-320", "yolo11n-640", "yolo26n-320", "yolo26n-640"])
    benchmark = SideBySide(parser.parse_args())
    rows = [row for part in benchmark.options.parts for row in getattr(benchmark, part)()]
    print(table(["Measure", "SoyOps", "Peer", "Ours ÷ theirs"], rows))


if __name__ == "__main__":
    main()
