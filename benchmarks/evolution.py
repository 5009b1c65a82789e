"""ESWIM's loop on GrowingSoy: December is the base, January a new field, and the published labels are the reviewer.

python benchmarks/evolution.py GROWINGSOY --keep DIR [--unseen GX010226] [--reviews 25 50 100]
    [--orders queue random wrong] [--seeds 0] [OPTIONS FOR soyops evolve]
"""

import argparse
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from measuring import SOYOPS, measure
from suite import SOY

from soyops.data.conversion import write_dataset
from soyops.data.dataset import Dataset, Photo
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset
from soyops.evaluation.assessment import run_bundle
from soyops.inference.detector import Detector
from soyops.reviews.queue import Queue
from soyops.reviews.ranking import rank_queue
from soyops.reviews.records import Decision, Labelled
from soyops.workspace.context import Context

_DECEMBER_TEST = "GX010110"


def part(dataset: Dataset, month: str, video: str = "", but: str = "none") -> Dataset:
    chosen = (one for one in dataset.photos if one.group.startswith(month) and video in one.group)
    return replace(dataset, photos=tuple(one for one in chosen if but not in one.group))


def train_base(dataset: Dataset, folder: Path) -> Path:
    """With the default settings. Its time is that of training afresh, short of the reviewed photos."""
    if not (root := folder / "base").exists():
        write_dataset(part(dataset, "202212"), folder / "december", "coco")
        Context.create(root, {"name": "soy", "data": SOY.data | {"split": {"test_groups": [f"*{_DECEMBER_TEST}"]}}})
        run = measure([*SOYOPS, "run", folder / "december"], root, exit_codes=(0, 3))
        print(json.dumps({"training afresh": run.cost}), flush=True)
    measure([*SOYOPS, "models", "approve", "soy:1", "--override", "a benchmark"], root)
    return root


def review(queue: Queue, dataset: Dataset, count: int, order: str, seed: int) -> None:
    """Every order has the same test photos, so only the choice of training photos differs."""
    contents, by_hash = queue.contents(), {photo.sha256: photo for photo in dataset.photos}
    captures, chosen = queue.captures(contents.revisions), rank_queue(queue, contents).waiting[:count]
    if order == "random":
        tests = [one for one in chosen if captures[one].split == "test"]
        others = sorted(
            (one for one in captures if captures[one].split == "train"), key=lambda one: captures[one].sha256
        )
        chosen = tests + random.Random(seed).sample(others, count - len(tests))
    for one in chosen:
        labels = published(by_hash[captures[one].sha256], dataset.classes, wrong=order == "wrong")
        queue.decide(one, Decision(decision="correct", detections=labels))


def published(photo: Photo, classes: tuple[str, ...], wrong: bool) -> list[Labelled]:
    """A wrong reviewer gives every box the next class, in the field's test photos too."""
    rows = zip(photo.boxes.class_ids.tolist(), photo.boxes.xyxy.tolist(), strict=True)
    return [Labelled(label=classes[(class_id + wrong) % len(classes)], xyxy=xyxy) for class_id, xyxy in rows]


def scores(root: Path, number: int, sets: dict[str, Dataset]) -> dict[str, Any]:
    registry = Context.open(root).registry
    detector = Detector(registry.bundle(registry.version("soy", number)), parallel=True)
    metrics = {name: run_bundle(detector, photos)[0].metrics for name, photos in sets.items()}
    return {
        name: {"map50": round(one.map50 or 0, 3), **{k: round(v.ap50 or 0, 3) for k, v in one.classes.items()}}
        for name, one in metrics.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("growingsoy", type=Path)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--unseen", default="GX010226")
    parser.add_argument("--reviews", nargs="+", type=int, default=[25, 50, 100])
    parser.add_argument("--orders", nargs="+", choices=["queue", "random", "wrong"], default=["queue", "random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options, passed_on = parser.parse_known_args()
    folder = options.keep.resolve()
    dataset = read_dataset(options.growingsoy, DataSettings.model_validate({"group_by": SOY.data["group_by"]}))
    dataset = dataset.with_classes(sorted(dataset.classes))
    sets = {"january": part(dataset, "202301", options.unseen), "december": part(dataset, "202212", _DECEMBER_TEST)}
    if not (captured := folder / f"captured-{options.unseen}").exists():
        shutil.copytree(train_base(dataset, folder), captured, ignore=shutil.ignore_patterns("pipeline"))
        write_dataset(part(dataset, "202301", but=options.unseen), captured / "january", "coco")
        measure([*SOYOPS, "predict", captured / "january" / "images", "--field", "january"], captured)
    print(json.dumps({"reviews": 0, **scores(captured, 1, sets)}), flush=True)

    for seed, count, order in ((s, c, o) for s in options.seeds for c in options.reviews for o in options.orders):
        root = folder / f"{options.unseen}-{order}-{count}-{seed}"
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(captured, root)
        review(Queue.of(Context.open(root).store, "soy", "january"), dataset, count, order, seed)
        settings = ["--set", f"evolution.min_reviews={count}", "--set", f"training.seed={seed}", *passed_on]
        run = measure([*SOYOPS, "evolve", "--field", "january", "--json", *settings], root, exit_codes=(0, 3))
        row = {"reviews": count, "order": order, "seed": seed, "seconds": round(run.seconds)}
        if run.json["version"] is None:
            print(json.dumps(row | {"reason": run.json["reason"]}), flush=True)
            continue
        refusals = [rule["name"] for rule in run.json["gate"]["rules"] if rule["outcome"] in ("failed", "not shown")]
        row["alone"] = [(one["value"], one["limit"]) for one in run.json["gate"]["rules"] if "alone" in one["name"]]
        print(json.dumps(row | scores(root, run.json["version"], sets) | {"refused by": refusals}), flush=True)


if __name__ == "__main__":
    main()
