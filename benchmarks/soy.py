"""The soy benchmark: train on seven GrowingSoy videos through `soyops run`, and score on the other two.

python benchmarks/soy.py GROWINGSOY [--minutes 10] [--seeds 0 1] [--keep DIR] [OPTIONS FOR soyops run]
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import SOYOPS, measure

from soyops.evaluation.metrics import Metrics
from soyops.training.record import TRAINING_FOLDER, TrainingRecord
from soyops.workspace.context import Context

DATA = {"group_by": r"^(\d+-GX\d+)", "split": {"test_groups": ["*GX010110", "*GX010226"]}}
SCORED_FRAMES = 239


def make_workspace(folder: Path) -> Path:
    return Context.create(folder, {"name": "soy", "roles": {"crop": ["soy_plant"]}, "data": DATA}).folder


def accuracy(metrics: dict[str, Any] | Metrics) -> dict[str, Any]:
    figures = metrics.model_dump() if isinstance(metrics, Metrics) else metrics
    if figures["photos"] != SCORED_FRAMES:
        sys.exit(f"{figures['photos']} frames were scored, and the benchmark has {SCORED_FRAMES}.")
    by_class = {name: one["ap50"] for name, one in figures["classes"].items()}
    return {"map50": figures["map50"], "map50_95": figures["map50_95"], "ap50": by_class}


def run_once(source: Path, folder: Path, options: list[Any]) -> dict[str, Any]:
    """In a new workspace. The gate's opinion is not what is measured."""
    run = measure([*SOYOPS, "run", source, "--json", *options], make_workspace(folder), exit_codes=(0, 3))
    registry = Context.open(folder).registry
    version = registry.version("soy", 1)
    record = TrainingRecord.load(registry.download(version, TRAINING_FOLDER))
    return accuracy(run.json["metrics"]) | {
        "steps": record.steps,
        "training_seconds": round(record.seconds, 1),
        "precision": registry.bundle(version).manifest.precisions[-1],
        **run.cost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--minutes", default="10")
    parser.add_argument("--steps", help="in place of --minutes")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the workspaces")
    arguments, passed_on = parser.parse_known_args()
    budget = ["--steps", arguments.steps] if arguments.steps else ["--minutes", arguments.minutes]
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            folder = (arguments.keep or Path(scratch)) / f"seed-{seed}"
            result = run_once(arguments.source.resolve(), folder, [*budget, "--seed", seed, *passed_on])
            print(json.dumps({"seed": seed, **result}), flush=True)
            scores.append(result["map50"])
    print(f"mAP50 {statistics.mean(scores):.3f}, the mean of {len(scores)}")


if __name__ == "__main__":
    main()
