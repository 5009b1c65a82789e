"""The accuracy suite: `soyops run` with its defaults on each real set, scored on groups that it never saw.

python benchmarks/suite.py FOLDER_OF_SETS [--sets potato pear ...] [--seeds 0 1] [--keep DIR] [OPTIONS FOR soyops run]

With --keep, the same command goes on after a stop.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from measuring import SOYOPS, measure

from soyops import Workspace
from soyops.core.text import table
from soyops.evaluation.metrics import Metrics
from soyops.training.record import TRAINING_FOLDER, TrainingRecord
from soyops.workspace.context import Context


@dataclass(frozen=True)
class Benchmark:
    name: str
    folder: str
    minutes: float
    scored_photos: int
    data: dict[str, Any]
    crop: str | None = None

    def make_workspace(self, folder: Path) -> Path:
        roles = {"crop": [self.crop]} if self.crop else {}
        return Context.create(folder, {"name": self.name, "roles": roles, "data": self.data}).folder

    def accuracy(self, metrics: dict[str, Any] | Metrics) -> dict[str, Any]:
        figures = metrics.model_dump() if isinstance(metrics, Metrics) else metrics
        if figures["photos"] != self.scored_photos:
            sys.exit(f"{figures['photos']} photos were scored, and {self.name} has {self.scored_photos}.")
        by_class = {name: one["ap50"] for name, one in figures["classes"].items()}
        return {key: figures[key] for key in ("map50", "map50_95", "count_error")} | {"ap50": by_class}

    def run(self, source: Path, folder: Path, options: list[Any], training_photos: int | None = None) -> dict[str, Any]:
        """In a new workspace. The gate's opinion is recorded, but is not what is measured."""
        self.make_workspace(folder)
        if training_photos:
            data = Workspace(folder).data
            data.add(source)
            # Hashes stand in for a shuffle.
            photos = sorted(data.load().subset("train").photos, key=lambda photo: photo.sha256)
            data.remove(*(photo.name for photo in photos[training_photos:]))
        sources = [] if training_photos else [source]
        run = measure([*SOYOPS, "run", *sources, "--json", *options], folder, exit_codes=(0, 3))
        registry = Context.open(folder).registry
        version = registry.version(self.name, 1)
        record = TrainingRecord.load(registry.download(version, TRAINING_FOLDER))
        return self.accuracy(run.json["metrics"]) | {
            "passed": run.json["gate"]["passed"],
            "steps": record.steps,
            "training_seconds": round(record.seconds, 1),
            "precision": registry.bundle(version).manifest.precisions[-1],
            **run.cost,
        }


def _held_out(group_by: str, *test_groups: str) -> dict[str, Any]:
    return {"group_by": group_by, "split": {"test_groups": test_groups}}


SOY = Benchmark("soy", "growingsoy", 10, 239, _held_out(r"^(\d+-GX\d+)", "*GX010110", "*GX010226"), "soy_plant")
SUITE = {
    "potato": Benchmark("potato", "potato", 5, 20, _held_out(r"^tile_(\d+)_", "13", "14"), "potato"),
    "pear": Benchmark("pear", "pear", 3, 99, _held_out(r"DSC_\d+", *(f"DSC_{n}" for n in range(1408, 1416)))),
    "sesame": Benchmark("sesame", "sesame", 2, 19, {}),
    "soy": SOY,
}


def kept(folder: Path, work: Callable[[], Any]) -> Any:
    """The result of work in that folder, which is done only once."""
    file = folder.with_name(f"{folder.name}.json")
    if not file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        file.write_text(json.dumps(work()))
    return json.loads(file.read_text())


def _row(name: str, runs: list[dict[str, Any]]) -> list[str]:
    means = (statistics.mean(run[key] for run in runs) for key in ("map50", "map50_95", "count_error"))
    by_class = (f"{label} {statistics.mean(run['ap50'][label] for run in runs):.3f}" for label in runs[0]["ap50"])
    return [name, *(f"{mean:.3f}" for mean in means), ", ".join(by_class)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--minutes", help="in place of each set's own")
    parser.add_argument("--steps", help="in place of minutes")
    parser.add_argument("--training-photos", type=int, help="learn from only this many")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the workspaces")
    arguments, passed_on = parser.parse_known_args()
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in arguments.sets}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            for name in arguments.sets:
                one, folder = SUITE[name], (arguments.keep or Path(scratch)).resolve() / f"{name}-{seed}"
                budget = (
                    ["--steps", arguments.steps] if arguments.steps else ["--minutes", arguments.minutes or one.minutes]
                )
                source = arguments.folder.resolve() / one.folder
                options = [*budget, "--seed", seed, *passed_on]
                runs[name].append(kept(folder, partial(one.run, source, folder, options, arguments.training_photos)))
                print(json.dumps({"set": name, "seed": seed, **runs[name][-1]}), flush=True)
    print(table(["Set", "mAP50", "mAP50-95", "Count error", "AP50"], [_row(*item) for item in runs.items()]))


if __name__ == "__main__":
    main()
