"""How often the 90% intervals hold the labels' count, on test photos that neither set nor calibrated anything.

python benchmarks/count_intervals.py WORKSPACE...

Each workspace has a trained version 1, as `suite.py --keep` leaves it. One that records no validation counts gets them.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from soyops import Workspace
from soyops.core.text import table
from soyops.core.threads import map_in_threads
from soyops.data.store import load_dataset
from soyops.inference.count_errors import CountError
from soyops.inference.detector import Detector
from soyops.training.thresholds import count_held_out

Pair = tuple[int, int, int]  # found, labelled, photos


def _held(error: CountError, pairs: list[Pair]) -> list[bool]:
    intervals = [(error.interval(found, photos), labelled) for found, labelled, photos in pairs]
    return [one.low <= labelled <= one.high for one, labelled in intervals]


def _rows(root: Path) -> list[list[str]]:
    space, dataset = Workspace(root), load_dataset(root / "data")
    detector: Detector = space.detector(f"{space.settings.name}:1", parallel=True)
    manifest = detector.bundle.manifest
    if not manifest.held_out_counts:
        photos = dataset.subset("validation").photos
        boxes = [one.boxes for one in detector([photo.path for photo in photos])]
        counts = count_held_out(photos, boxes, list(manifest.thresholds.values()))
        detector.bundle = replace(detector.bundle, manifest=manifest.model_copy(update={"held_out_counts": counts}))
    test = dataset.subset("test").photos
    answers = map_in_threads(lambda photo: detector(photo.path, intervals=True), test)
    usual = [(photo, answer) for photo, answer in zip(test, answers, strict=True) if answer.has_intervals]
    errors, rows = detector.count_errors, []
    counted = [(name, error, [place]) for place, (name, error) in enumerate(errors.classes.items())]
    if len(counted) > 1:
        counted.append(("total", errors.total, list(range(len(counted)))))
    for name, error, columns in counted:
        groups: dict[str, list[Pair]] = defaultdict(list)
        for photo, answer in usual:
            found, labelled = (int(one.boxes.counts(len(dataset.classes))[columns].sum()) for one in (answer, photo))
            groups[photo.group].append((found, labelled, 1))
        pairs = [pair for own in groups.values() for pair in own]
        sums = [tuple(np.sum(own, axis=0).tolist()) for own in groups.values()]
        intervals = [error.interval(found) for found, _, _ in pairs]
        rows.append(
            [
                f"{space.settings.name}: {name}",
                f"{len(pairs)} of {len(test)}",
                f"{np.mean(_held(error, pairs)):.0%}",
                f"{np.mean([labelled for _, labelled, _ in pairs]):.1f}",
                f"{np.mean([one.high - one.low for one in intervals]):.1f}",
                f"{np.mean([one.bias for one in intervals]):+.1f}",
                f"{np.mean([found - labelled for found, labelled, _ in pairs]):+.1f}",
                f"{sum(_held(error, sums))} of {len(sums)}" if errors.holds_for_sums else "no intervals",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspaces", type=Path, nargs="+")
    header = ["Count", "With intervals", "Held", "Mean count", "Width", "Expected bias", "Bias", "Groups' sums held"]
    print(table(header, [row for root in parser.parse_args().workspaces for row in _rows(root)]))


if __name__ == "__main__":
    main()
