"""Plants each cause of a refusal in the potato set, trains, and shows which causes the gate names.

python benchmarks/planted_causes.py POTATO --keep DIR [--steps 400] [--plants NAME ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from measuring import SOYOPS, measure
from PIL import Image, ImageFilter
from suite import SUITE

from soyops.core.boxes import Boxes
from soyops.core.text import table
from soyops.data.conversion import write_dataset
from soyops.data.dataset import Photo
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset

_COLUMN = r"tile_(\d+)_"
_WEED = 1
_FLOOR = 0.7  # a sound run clears it, so a planted fault need not be gross to be refused
_random = np.random.default_rng(0)


def _column(photo: Photo) -> int:
    return int(Path(photo.name).name.split("_")[1])


def _without_labels(photo: Photo, folder: Path) -> Photo:
    return replace(photo, boxes=photo.boxes[_random.random(len(photo.boxes)) > 0.4])


def _with_other_classes(photo: Photo, folder: Path) -> Photo:
    return replace(
        photo, boxes=Boxes(photo.boxes.xyxy, photo.boxes.class_ids ^ (_random.random(len(photo.boxes)) < 0.3))
    )


def _blurred_test(photo: Photo, folder: Path) -> Photo:
    if _column(photo) < 13:
        return photo
    Image.open(photo.path).filter(ImageFilter.GaussianBlur(6)).save(path := folder / photo.path.name)
    return replace(photo, path=path)


def _few_weeds(photo: Photo, folder: Path) -> Photo:
    """Outside the test columns, the weeds of all but two tiles are painted over in the colour of the soil."""
    if _column(photo) >= 13 or Path(photo.name).stem in ("tile_3_6", "tile_4_0"):
        return photo
    pixels, is_weed = np.array(Image.open(photo.path)), photo.boxes.class_ids == _WEED
    soil = np.median(pixels, axis=(0, 1))
    for left, top, right, bottom in photo.boxes.xyxy[is_weed].astype(int):
        pixels[top:bottom, left:right] = soil
    Image.fromarray(pixels).save(path := folder / photo.path.name, quality=95)
    return replace(photo, path=path, boxes=photo.boxes[~is_weed])


@dataclass(frozen=True)
class Plant:
    cause: str
    change: Callable[[Photo, Path], Photo] = lambda photo, folder: photo
    options: tuple[str, ...] = ()
    steps: int | None = None


PLANTS = {
    "short-run": Plant("little-training", steps=40),
    "missing-labels": Plant("wrong-labels", _without_labels),
    "small-size": Plant("small-objects", options=("--image-size", "64")),
    "blurred-test": Plant("unlike-training", _blurred_test),
    "few-weeds": Plant("few-examples", _few_weeds),
    "swapped-classes": Plant("wrong-labels", _with_other_classes),
}


def named_causes(plant: Plant, source: Path, folder: Path, steps: int) -> list[str]:
    """A workspace that is there already is gated again, without training."""
    command = ["models", "gate", "potato:1"]
    if not (space := folder / "workspace").exists():
        (scratch := folder / "changed").mkdir(parents=True)
        dataset = read_dataset(source, DataSettings(group_by=_COLUMN))
        planted = replace(dataset, photos=tuple(plant.change(photo, scratch) for photo in dataset.photos))
        write_dataset(planted.unsplit(), folder / "source", "coco")
        replace(SUITE["potato"], data=SUITE["potato"].data | {"group_by": _COLUMN}).make_workspace(space)
        with (space / "soyops.yaml").open("a") as settings:
            settings.write(f"gate: {{min_class_ap50: {_FLOOR}}}\nexport: {{fast: false, int8: false}}\n")
        command = ["run", str(folder / "source"), "--steps", str(plant.steps or steps), *plant.options]
    verdict = measure([*SOYOPS, *command, "--json"], space, exit_codes=(0, 3)).json["gate"]
    named = "; ".join(f"{cause['id']} ({', '.join(cause['labels'])})" for cause in verdict["causes"])
    return [f"{verdict['map50']:.2f}", "passed" if verdict["passed"] else "refused", named]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("potato", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="a folder in which to keep the workspaces")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    arguments, rows = parser.parse_args(), []
    for name in arguments.plants:
        outcome = named_causes(PLANTS[name], arguments.potato, arguments.keep.resolve() / name, arguments.steps)
        rows.append([name, PLANTS[name].cause, *outcome])
        print(*rows[-1], flush=True)
    print(table(["Planted", "Cause", "mAP50", "Gate", "Named"], rows))


if __name__ == "__main__":
    main()
