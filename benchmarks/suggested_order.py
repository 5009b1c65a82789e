"""Does labelling photos in the order of `soyops data suggest` teach a model more than a random order?

python benchmarks/suggested_order.py FOLDER_OF_SETS --keep DIR [--set soy] [--start 30] [--more 30] [--steps 400]

A first model learns from a few random training photos. More are then added in either order, with their labels.
"""

import argparse
import random
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from measuring import SOYOPS, measure
from suite import SUITE, Benchmark, kept

from soyops import Workspace
from soyops.core.text import table
from soyops.data.dataset import Dataset, Photo


def _learn(benchmark: Benchmark, whole: Workspace, photos: Sequence[Photo], folder: Path, options: list[Any]) -> Any:
    """In a copy of the workspace that has only those training photos."""
    space, names = Workspace(shutil.copytree(whole.root, folder, symlinks=True)), {photo.name for photo in photos}
    space.data.remove(*(photo.name for photo in whole.data.load().subset("train").photos if photo.name not in names))
    run = measure([*SOYOPS, "run", "--json", *options], folder, exit_codes=(0, 3))
    return benchmark.accuracy(run.json["metrics"])


def _suggested(space: Workspace, pool: Sequence[Photo], folder: Path, count: int) -> list[Photo]:
    by_path = {folder / photo.name: photo for photo in pool}
    for path, photo in by_path.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.path, path)
    return [by_path[one["path"]] for one in space.data.suggest(folder, top=count).photos]


def _rows(benchmark: Benchmark, whole: Workspace, seed: int, arguments: argparse.Namespace) -> list[list[str]]:
    train, folder = whole.data.load().subset("train"), whole.root.with_name(f"{benchmark.name}-{seed}")
    shuffled = random.Random(seed).sample(train.photos, len(train.photos))
    start, pool = shuffled[: arguments.start], shuffled[arguments.start :]
    folder.mkdir(exist_ok=True)

    def row(order: str, added: list[Photo]) -> list[str]:
        options = ["--steps", arguments.steps, "--seed", seed]
        found = kept(folder / order, partial(_learn, benchmark, whole, start + added, folder / order, options))
        boxes = dict(zip(train.classes, Dataset(train.classes, tuple(added)).box_counts(), strict=True))
        by_class = ", ".join(f"{name} {ap50:.3f} (+{boxes[name]})" for name, ap50 in found["ap50"].items())
        return [str(seed), order, f"{found['map50']:.3f}", by_class]

    return [
        row("start", []),
        row("suggested", _suggested(Workspace(folder / "start"), pool, folder / "unlabelled", arguments.more)),
        row("random", pool[: arguments.more]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="a folder in which to keep the workspaces")
    parser.add_argument("--set", choices=SUITE, default="soy")
    parser.add_argument("--start", type=int, default=30, help="how many photos the first model learns from")
    parser.add_argument("--more", type=int, default=30, help="how many are added")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    benchmark = SUITE[arguments.set]
    if not (root := arguments.keep.resolve() / benchmark.name).exists():
        Workspace(benchmark.make_workspace(root)).data.add(arguments.folder / benchmark.folder)
    rows = [row for seed in arguments.seeds for row in _rows(benchmark, Workspace(root), seed, arguments)]
    print(table(["Seed", "Order", "mAP50", "AP50 (boxes added)"], rows))


if __name__ == "__main__":
    main()
