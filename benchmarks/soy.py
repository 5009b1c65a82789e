"""The soy benchmark: train on seven GrowingSoy videos through `soyops run`, and score on the other two.

python benchmarks/soy.py PATH_TO_GROWINGSOY [--minutes 10] [--seeds 0 1] [--from-scratch] [OPTIONS FOR soyops run]
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from soyops.workspace import Workspace

SPLIT = {"group_by": r"^(\d+-GX\d+)", "split": {"test_groups": ["*GX010110", "*GX010226"]}}
SCORED_FRAMES = 239


def run_once(source: Path, folder: Path, options: list[str], from_scratch: bool) -> dict[str, Any]:
    training = {"backbone_weights": "none"} if from_scratch else {}
    Workspace.create(folder, {"name": "soy", "data": SPLIT, "training": training})
    started = time.monotonic()
    command = [sys.executable, "-m", "soyops", "run", str(source), "--json", *options]
    finished = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False)
    if finished.returncode not in (0, 3):  # the gate's opinion is not what is measured
        sys.exit(finished.returncode)
    metrics = json.loads(finished.stdout)["metrics"]
    if metrics["photos"] != SCORED_FRAMES:
        sys.exit(f"{metrics['photos']} frames were scored, and the benchmark has {SCORED_FRAMES}.")
    return {
        "map50": metrics["map50"],
        "map50_95": metrics["map50_95"],
        "ap50": {name: figures["ap50"] for name, figures in metrics["classes"].items()},
        "wall_seconds": round(time.monotonic() - started),
        "largest_process_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--minutes", default="10")
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--from-scratch", action="store_true", help="without ImageNet weights")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the workspaces")
    arguments, passed_on = parser.parse_known_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            folder = (arguments.keep or Path(scratch)) / f"seed-{seed}"
            options = ["--minutes", arguments.minutes, "--seed", seed, *passed_on]
            result = run_once(arguments.source.resolve(), folder, options, arguments.from_scratch)
            print(json.dumps({"seed": int(seed), **result}), flush=True)
            scores.append(result["map50"])
    print(f"mAP50 {statistics.mean(scores):.3f}, the mean of {len(scores)}")


if __name__ == "__main__":
    main()
