"""Benchmarks of the data commands. docs/performance.md has the figures.

python benchmarks/data_check.py speed GROWINGSOY --peer-python PYTHON_WITH_SUPERVISION
python benchmarks/data_check.py scale [--format yolo] [--add]
python benchmarks/data_check.py copies GROWINGSOY
python benchmarks/data_check.py groups GROWINGSOY PEAR POTATO SESAME
python benchmarks/data_check.py audit GROWINGSOY BUNDLE   (trained without videos GX010110 and GX010226)
"""

import argparse
import io
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from measuring import SOYOPS, measure
from PIL import Image, ImageEnhance

from soyops import Detector
from soyops.core.boxes import Boxes, pairwise_iou
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.coco import render_coco
from soyops.data.formats.yolo import render_yolo
from soyops.data.grouping import assign_groups
from soyops.data.inspection import Inspector
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset
from soyops.evaluation.audit import Suspect, audit_labels
from soyops.workspace.context import Context

PEER = """
import supervision as sv, sys
dataset = sv.DetectionDataset.from_coco(sys.argv[1] + "/images", sys.argv[1] + "/annotations.json")
print(sum(image is not None for _, image, _ in dataset))
"""
HELD_OUT = ("GX010110", "GX010226")
KINDS = ("missed", "wrong class", "badly placed")


def timed(command: list[Any], folder: Path) -> tuple[dict[str, float], Any]:
    run = measure(command, folder)
    return run.cost, run.json


def write_source(folder: Path, classes: tuple[str, ...], photos: Any, render: Callable[..., Any] = render_coco) -> Path:
    """`photos` yields a JPEG's bytes, its size and its boxes."""
    (folder / "images").mkdir(parents=True)
    listed = []
    for count, (content, size_wh, boxes) in enumerate(photos):
        path = folder / "images" / f"{folder.name}-{count:06d}.jpg"
        path.write_bytes(content)
        listed.append(Photo("", path.name, path, size_wh, boxes, ""))
    for file, text in render(Dataset(classes, tuple(listed))).items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(text)
    return folder


def speed(options: argparse.Namespace, folder: Path) -> Any:
    soy = read_dataset(options.growingsoy)
    frames = (soy.photos[count % len(soy.photos)] for count in range(10_000))
    # Bytes after a JPEG's end make each file unique, and every frame has a dozen near-duplicates to find.
    photos = (
        (frame.path.read_bytes() + b"%d" % count, frame.size_wh, frame.boxes) for count, frame in enumerate(frames)
    )
    source = write_source(folder / "soy", soy.classes, photos)
    ours, found = timed([*SOYOPS, "data", "check", source, "--json"], folder)
    theirs, opened = timed([options.peer_python, "-c", PEER, source], folder)
    if not found["images"] == opened == 10_000:
        sys.exit(f"SoyOps read {found['images']} photos and supervision {opened}.")
    return {"soyops": ours, "supervision": theirs, "ratio": round(theirs["seconds"] / ours["seconds"], 2)}


def random_photos(count: int, seed: int) -> Any:
    random = np.random.default_rng(seed)
    for _ in range(count):
        pixels = cv2.resize(random.integers(0, 256, (8, 8, 3), np.uint8), (128, 96))
        corners = random.uniform(0, 70, (10, 2)).round(1)
        boxes = Boxes(
            np.hstack([corners, corners + random.uniform(8, 25, (10, 2)).round(1)]), random.integers(0, 5, 10)
        )
        yield cv2.imencode(".jpg", pixels)[1].tobytes(), (128, 96), boxes


def write_random(folder: Path, count: int, format_name: str) -> Path:
    render = {"coco": render_coco, "yolo": render_yolo}[format_name]
    return write_source(folder, tuple("abcde"), random_photos(count, seed=count), render)


def scale(options: argparse.Namespace, folder: Path) -> Any:
    results: dict[str, Any] = {}
    for count in options.photos:
        source = write_random(folder / f"set{count}", count, options.format)
        results[f"check {count}"], found = timed([*SOYOPS, "data", "check", source, "--json"], folder)
        if (found["images"], found["boxes"]) != (count, 10 * count):
            sys.exit(f"{found['images']} photos and {found['boxes']} boxes were read.")
        if options.add:
            root = Context.create(folder / f"workspace{count}").folder
            more = write_random(folder / f"more{count}", 50, options.format)
            for step, added in {"add": source, "add the same": source, "add 50 to": more}.items():
                results[f"{step} {count}"], _ = timed([*SOYOPS, "data", "add", added, "--json"], root)
        print(json.dumps(results), file=sys.stderr)
    return results


def copies(options: argparse.Namespace, folder: Path) -> Any:
    """The share of altered copies that are found, under names that tell nothing."""

    def cropped(image: Image.Image, boxes: Boxes, pixels: int) -> tuple[Image.Image, Boxes]:
        image = image.crop((pixels, pixels, *image.size))
        boxes = boxes.moved_to(boxes.xyxy - pixels).clipped(image.size)
        return image, boxes[boxes.areas > 0]

    def mirrored(image: Image.Image, boxes: Boxes) -> tuple[Image.Image, Boxes]:
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), boxes.moved_to(np.abs(boxes.xyxy - (640, 0, 640, 0)))

    changes: dict[str, Callable[..., tuple[Image.Image, Boxes]]] = {
        "saved again": lambda image, boxes: (image, boxes),
        "half size": lambda image, boxes: (image.resize((320, 320)), boxes.scaled(0.5, 0.5)),
        "20% brighter": lambda image, boxes: (ImageEnhance.Brightness(image).enhance(1.2), boxes),
        "mirrored": mirrored,
        "2% cropped": lambda image, boxes: cropped(image, boxes, 13),
        "5% cropped": lambda image, boxes: cropped(image, boxes, 32),
    }
    soy, results = read_dataset(options.growingsoy), {}
    frames = soy.photos[::5]
    alone = DataSettings(group_by=".+")  # so that no copy is found through its neighbours in a sequence
    for place, (name, change) in enumerate(changes.items()):
        photos = [(frame.path.read_bytes(), frame.size_wh, frame.boxes) for frame in frames]
        for frame in frames:
            image, boxes = change(Image.open(frame.path), frame.boxes)
            image.save(buffer := io.BytesIO(), "JPEG", quality=60)
            photos.append((buffer.getvalue(), image.size, boxes))
        source = write_source(folder / f"c{place}", soy.classes, photos)
        groups = [photo.group for photo in read_dataset(source, alone).photos]
        results[name] = round(float(np.mean(np.equal(groups[: len(frames)], groups[len(frames) :]))), 3)
    everything = ((frame.path.read_bytes(), frame.size_wh, frame.boxes) for frame in soy.photos)
    found = read_dataset(write_source(folder / "all", soy.classes, everything), alone).photos
    videos_of: dict[str, set[str]] = {}
    for photo, frame in zip(found, soy.photos, strict=True):
        videos_of.setdefault(photo.group, set()).add(frame.group)
    return results | {
        "copies": len(frames),
        "groups that mix videos": sum(len(each) > 1 for each in videos_of.values()),
    }


def turned(photo: Photo, degrees: float, folder: Path) -> Photo:
    """As a camera that turned would see it."""
    turn = cv2.getRotationMatrix2D([side / 2 for side in photo.size_wh], degrees, 1.15)
    path = folder / photo.path.name
    Image.fromarray(cv2.warpAffine(np.asarray(Image.open(photo.path)), turn, photo.size_wh)).save(path, quality=95)
    corners = photo.boxes.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ turn[:, :2].T + turn[:, 2]
    boxes = photo.boxes.moved_to(np.hstack([corners.min(axis=1), corners.max(axis=1)])).clipped(photo.size_wh)
    return replace(photo, path=path, boxes=boxes[boxes.areas > 0])


def groups(options: argparse.Namespace, folder: Path) -> Any:
    """The groups that are found under other names, against the videos and photos that the published names give."""
    inspector, settings = Inspector(), DataSettings(near_duplicates=False, skip_bad=True)

    def read(source: Path, pattern: str) -> list[Photo]:
        photos = read_dataset(source, settings.model_copy(update={"group_by": pattern})).photos
        return sorted(photos, key=lambda photo: [int(part) for part in re.findall(r"\d+", photo.path.name)])

    def score(photos: list[Photo], name: str) -> dict[str, int]:
        facts: Any = inspector.inspect([str(photo.path) for photo in photos])
        names = [name.format(at=at, true=photo.group, own=photo.name) for at, photo in enumerate(photos)]
        renamed = [replace(p, name=n, sha256=f.sha256) for p, n, f in zip(photos, names, facts, strict=True)]
        found = assign_groups(renamed, inspector, DataSettings())
        pairs = {(photo.group, mine.group) for photo, mine in zip(photos, found, strict=True)}
        true, mine = (Counter(column) for column in zip(*pairs, strict=True))
        divided, mixed = (sum(count > 1 for count in each.values()) for each in (true, mine))
        return {"true": len(true), "found": len(mine), "true ones divided": divided, "found ones mixed": mixed}

    soy = read(options.growingsoy, r"GX01(\d+)")
    sets = {f"soy, 1 frame in {step}": soy[::step] for step in (1, 2, 5)}
    sets["soy, turning"] = [turned(photo, 12 * at, folder) for at, photo in enumerate(soy)]
    results = {
        f"{title}, as {name}": score(photos, name)
        for title, photos in sets.items()
        for name in ("60-{true}_{at}.jpg", "IMG_{at:04}.jpg")
    }
    pear = read(options.pear, r"DSC_(\d+)")
    return results | {
        "pear": score(pear, "{own}"),
        "pear, as IMG_{at:04}.jpg": score(pear, "IMG_{at:04}.jpg"),
        "potato": score(read(options.potato, r"tile_(\d+)"), "{own}"),
        "sesame": score(read(options.sesame, r"agri_0_(\d+)"), "{own}"),
    }


def plant_mistakes(dataset: Dataset, seed: int) -> tuple[Dataset, list[tuple[str, str, Boxes]]]:
    """One mistake on every second photo: a box removed, given another class, or moved by 30–50% of its size."""
    random, photos, planted = np.random.default_rng(seed), list(dataset.photos), []
    labelled = [place for place, photo in enumerate(photos) if len(photo.boxes)]
    for count, place in enumerate(random.permutation(labelled)[: len(labelled) // 2]):
        photo, kind = photos[place], KINDS[count % 3]
        row = random.integers(len(photo.boxes))
        boxes = Boxes(photo.boxes.xyxy.copy(), photo.boxes.class_ids.copy())
        if kind == "wrong class":
            boxes.class_ids[row] = (boxes.class_ids[row] + random.integers(1, 3)) % 3
        elif kind == "badly placed":
            inwards = np.where(boxes.xyxy[row, :2] + boxes.xyxy[row, 2:] < photo.size_wh, 1, -1)
            shift = np.eye(2)[random.integers(2)] * inwards * boxes.sizes_wh[row] * random.uniform(0.3, 0.5)
            boxes.xyxy[row] += np.tile(shift, 2)
        planted.append((photo.name, kind, boxes[row : row + 1]))
        photos[place] = replace(photo, boxes=boxes[np.arange(len(boxes)) != row] if kind == "missed" else boxes)
    return replace(dataset, photos=tuple(photos)), planted


def points_at(suspect: Suspect, photo: str, box: Boxes) -> bool:
    return suspect.photo == photo and pairwise_iou(Boxes(suspect.xyxy or suspect.suggested_xyxy, [0]), box)[0, 0] >= 0.5


def audit(options: argparse.Namespace, folder: Path) -> Any:
    """The published labels have mistakes of their own, which count against the audit here."""
    soy, detector, results = read_dataset(options.growingsoy), Detector.load(options.bundle, parallel=True), []
    soy = replace(soy, photos=tuple(photo for photo in soy.photos if photo.group.endswith(HELD_OUT)))
    for seed in range(3):
        spoiled, planted = plant_mistakes(soy, seed)
        suspects = audit_labels(spoiled, detector)
        ranks = np.array(
            [
                next((rank for rank, each in enumerate(suspects) if points_at(each, photo, box)), np.inf)
                for photo, _, box in planted
            ]
        )
        kinds = np.array([kind for _, kind, _ in planted])
        result = {
            "boxes": int(soy.box_counts().sum()),
            "planted": len(planted),
            "top 50 planted": (ranks < 50).sum() / 50,
        }
        for depth in (len(planted), 2 * len(planted)):
            result[f"found in top {depth}"] = (ranks < depth).mean()
            result |= {f"{kind} in top {depth}": (ranks[kinds == kind] < depth).mean() for kind in KINDS}
        results.append(result)
    return {key: round(float(np.mean([result[key] for result in results])), 3) for key in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (speed, scale, copies, groups, audit)}
    for run, each in parsers.items():
        each.set_defaults(run=run)
        if run is not scale:
            each.add_argument("growingsoy", type=Path)
    parsers[speed].add_argument("--peer-python", required=True)
    parsers[scale].add_argument("--format", choices=["coco", "yolo"], default="coco")
    parsers[scale].add_argument("--photos", type=int, nargs="+", default=[10_000, 100_000])
    parsers[scale].add_argument("--add", action="store_true", help="time `soyops data add` too")
    for name in ("pear", "potato", "sesame"):
        parsers[groups].add_argument(name, type=Path)
    parsers[audit].add_argument("bundle", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(options.run(options, Path(folder)), indent=1))


if __name__ == "__main__":
    main()
