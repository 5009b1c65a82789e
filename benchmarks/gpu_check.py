"""Checks and times training on a GPU box that has PyTorch but no network and none of the MLOps tools.

PYTHONPATH=src python benchmarks/gpu_check.py WORKSPACE [--quick]

It prints a Markdown report, and exits with 1 if a check fails.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import run_bundle
from soyops.inference.detector import Detector
from soyops.inference.suppression import SuppressionSettings
from soyops.storage.base import FolderStore
from soyops.training.batches import endless_batches
from soyops.training.checkpoints import CheckpointStore
from soyops.training.export import export_bundle
from soyops.training.hardware import choose_device
from soyops.training.onnx_export import export_onnx
from soyops.training.plan import plan_training
from soyops.training.record import Progress, TrainingRecord
from soyops.training.settings import AugmentationSettings, Budget, ExportSettings, TrainingSettings
from soyops.training.trainer import train
from soyops.training.views import open_views
from soyops.training.weights import load_network

# A network for each head, with its recipe's optimiser.
HEADS: dict[str, Literal["adamw", "sgd"]] = {"sprout": "adamw", "swim": "sgd", "fei-yolo": "sgd"}


class StoppedError(Exception):
    pass


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


class Checks:
    def __init__(self, dataset: Dataset, folder: Path, quick: bool) -> None:
        self.dataset, self.folder, self.quick = dataset, folder, quick
        self.plan = plan_training(
            dataset, AugmentationSettings(image_size=192, crop_size=64) if quick else AugmentationSettings()
        )

    def train(self, settings: TrainingSettings, **options: Any) -> TrainingRecord:
        if self.quick:
            settings = settings.model_copy(update={"batch_size": 2})
        return train(self.dataset, self.plan, settings, SuppressionSettings(), self.folder / "checkpoint", **options)

    def head(self, arch: str, mixed_precision: bool | Literal["fp16"]) -> str:
        budget = Budget(steps=2 if self.quick else 60)
        record = self.train(
            TrainingSettings(arch=arch, optimiser=HEADS[arch], mixed_precision=mixed_precision, budget=budget)
        )
        network = load_network(self.folder / "checkpoint", arch, None, len(self.dataset.classes))
        require(all(tensor.isfinite().all() for tensor in network.state_dict().values()), "a weight is not finite")
        export_onnx(network, self.folder / "network.onnx")
        first, last = (_loss(record.history[place]) for place in (0, -1))
        require(self.quick or last < first, f"the loss went from {first:.2f} to {last:.2f}")
        return f"{record.device}: the loss went from {first:.2f} to {last:.2f}; exported"

    def resuming(self) -> str:
        settings = TrainingSettings(budget=Budget(steps=22), checkpoint_seconds=1e-6)
        checkpoints, steps = CheckpointStore("check", FolderStore(self.folder), None, print), []

        def stop(progress: Progress) -> None:
            raise StoppedError

        try:
            self.train(settings, checkpoints=checkpoints, on_progress=stop)
        except StoppedError:
            self.train(settings, checkpoints=checkpoints, on_progress=lambda progress: steps.append(progress.step))
        require(steps == [22], f"the second run reported steps {steps}")
        return "stopped at step 20, and went on from there"

    def speed(self, batch_size: int) -> str:
        batch_size, steps = (2, 22) if self.quick else (batch_size, 160)
        settings = TrainingSettings(batch_size=batch_size, budget=Budget(steps=steps), keep="last")
        batches = endless_batches(open_views(self.dataset, self.plan, 0), batch_size, choose_device(settings))
        times = [time.perf_counter() for _ in itertools.islice(batches, 2 * steps)]
        del batches  # which ends its workers
        loader = (steps - 1) * batch_size / (times[-1] - times[steps])  # the first half holds the workers' start
        first, *_, last = self.train(settings).history
        trained = (last.step - first.step) * batch_size / (last.seconds - first.seconds)
        return f"{trained:,.0f} views a second; the loader alone gives {loader:,.0f}"

    def full_run(self) -> str:
        record = self.train(TrainingSettings(budget=Budget(steps=2) if self.quick else Budget()))
        bundle = export_bundle(self.folder / "checkpoint", self.dataset, "", ExportSettings(), self.folder / "bundle")
        metrics = run_bundle(Detector(bundle, parallel=True), self.dataset.subset("test"))[0].metrics
        return (
            f"{record.steps:,} steps in {record.seconds:.0f} s; the exported file has mAP50 {metrics.map50:.3f} "
            f"and mAP50-95 {metrics.map50_95:.3f}"
        )


def _loss(progress: Progress) -> float:
    return sum(value for name, value in progress.figures.items() if name.startswith("loss/"))


def report(dataset: Dataset, quick: bool) -> bool:
    on_gpu = choose_device(TrainingSettings()).type == "cuda"
    print(f"{torch.cuda.get_device_name() if on_gpu else 'No GPU'}, PyTorch {torch.__version__}\n")
    print("| Check | Seconds | Result |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        checks, passed = Checks(dataset, Path(folder), quick), True
        precisions: tuple[bool | Literal["fp16"], ...] = (True, "fp16") if on_gpu else (True,)
        rows: list[tuple[str, Callable[[], str]]] = [
            *((f"`{arch}`", partial(checks.head, arch, precision)) for arch in HEADS for precision in precisions),
            ("Resuming", checks.resuming),
            *((f"`sprout`, batch {size}", partial(checks.speed, size)) for size in ((2,) if quick else (16, 64, 128))),
            ("A default `sprout` run", checks.full_run),
        ]
        for name, check in rows:
            started = time.monotonic()
            try:
                result = check()
            except Exception as error:  # one failure must not waste the rest of the box's time
                result, passed = f"FAILED: {error!r}", False
            print(f"| {name} | {time.monotonic() - started:.0f} | {result} |", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path, help="only its data folder is read")
    parser.add_argument("--quick", action="store_true", help="a few tiny steps, to try the script on a CPU")
    arguments = parser.parse_args()
    sys.exit(not report(load_dataset(arguments.workspace / "data"), arguments.quick))


if __name__ == "__main__":
    main()
