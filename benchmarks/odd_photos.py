"""How often a model warns on ordinary photos, and what it does with photos that were taken badly.

python benchmarks/odd_photos.py WORKSPACE [--model BUNDLE] [--foreign FOLDER ...] [--split test] [--photos 12]
"""

import argparse
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from soyops import Detector
from soyops.core.images import Pixels, decode_image, encode_jpeg
from soyops.data.dataset import Photo
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import run_bundle
from soyops.inference.prediction import Prediction
from soyops.workspace.context import Context


def scaled(pixels: Pixels, factor: float) -> Pixels:
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=method), np.uint8)


def on_a_table(pixels: Pixels, times: float) -> Pixels:
    """Off the middle of a plain surface, which is that many times as wide and as high."""
    height, width = pixels.shape[:2]
    table = np.empty((round(height * times), round(width * times), 3), np.uint8)
    table[:] = np.median(pixels[::8, ::8], axis=(0, 1))
    top, left = (len(table) - height) // 3, (table.shape[1] - width) * 2 // 3
    table[top : top + height, left : left + width] = pixels
    return table


def exposed(pixels: Pixels, gain: float, offset: float = 0) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(pixels, alpha=gain, beta=offset), np.uint8)


def noisy(pixels: Pixels, sigma: float) -> Pixels:
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    return (pixels + sigma * noise).clip(0, 255).astype(np.uint8)


def blurred(pixels: Pixels, sigma: float) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.uint8)


def shaken(pixels: Pixels, length: int) -> Pixels:
    return np.asarray(cv2.filter2D(pixels, -1, np.eye(length, dtype=np.float32) / length), np.uint8)


def recompressed(pixels: Pixels, quality: int) -> Pixels:
    return decode_image(encode_jpeg(pixels, quality)).pixels


CHANGES: dict[str, Callable[[Pixels], Pixels]] = {
    "twice the distance": lambda pixels: scaled(on_a_table(pixels, 2), 1 / 2),
    "three times the distance": lambda pixels: scaled(on_a_table(pixels, 3), 1 / 3),
    "five times the distance": lambda pixels: scaled(on_a_table(pixels, 5), 1 / 5),
    "three times, with more pixels": lambda pixels: on_a_table(pixels, 3),
    "enlarged five times": lambda pixels: scaled(pixels, 5),
    "a third of the light": lambda pixels: exposed(pixels, 1 / 3),
    "a tenth of the light": lambda pixels: recompressed(exposed(pixels, 0.1), 92),
    "haze": lambda pixels: exposed(pixels, 0.3, 150),
    "overexposed three times": lambda pixels: exposed(pixels, 3),
    "blur of 2 px": lambda pixels: blurred(pixels, 2),
    "blur of 4 px": lambda pixels: blurred(pixels, 4),
    "blur of 4 px, with grain": lambda pixels: noisy(blurred(pixels, 4), 3),
    "camera shake of 15 px": lambda pixels: shaken(pixels, 15),
    "noise of 30 levels": lambda pixels: noisy(pixels, 30),
    "JPEG quality 5": lambda pixels: recompressed(pixels, 5),
    "thumbnail, a sixth as wide": lambda pixels: scaled(pixels, 1 / 6),
    "grey": lambda pixels: np.array(Image.fromarray(pixels).convert("L").convert("RGB")),
    "red and blue swapped": lambda pixels: pixels[..., ::-1].copy(),
    "blank": lambda pixels: noisy(np.full_like(pixels, 8), 1),
}
MOSAICS = {"mosaic of 2 by 2": (2, 2), "mosaic of 1 by 5": (1, 5), "mosaic of 4 by 4": (4, 4)}


def outcome(answer: Prediction, labelled: int, before: int) -> str:
    """Right is no further from the labels than on the untouched photos, give or take a tenth or one of several."""
    slack = max(labelled / 10, labelled >= 3)
    if answer.warnings:
        return "warned"
    return "right" if abs(len(answer.boxes) - labelled) <= abs(before - labelled) + slack else "silent"


def mosaic_of(photos: Sequence[Photo], rows: int, border: int = 0) -> Pixels | bytes:
    tiles = [np.asarray(cv2.resize(decode_image(photo.path).pixels, photos[0].size_wh), np.uint8) for photo in photos]
    mosaic = np.vstack([np.hstack(tiles[row::rows]) for row in range(rows)])
    if not border:
        return mosaic
    file, rgba = io.BytesIO(), cv2.cvtColor(mosaic, cv2.COLOR_RGB2RGBA)
    Image.fromarray(np.pad(rgba, [(border, border), (border, border), (0, 0)])).save(file, "TIFF")
    return file.getvalue()


def trials(detector: Detector, photos: Sequence[Photo], count: int) -> Iterator[tuple[str, Prediction, int, int]]:
    """Each change's name and answer, with the labelled count and the count on the untouched photos."""
    before = {photo.sha256: len(detector(photo.path).boxes) for photo in photos}

    def counts(members: Sequence[Photo]) -> tuple[int, int]:
        return sum(len(one.boxes) for one in members), sum(before[one.sha256] for one in members)

    for photo in photos[:count]:
        pixels = decode_image(photo.path).pixels
        for name, change in CHANGES.items():
            yield name, detector(change(pixels)), *counts([photo])
        # The middle third, against the boxes that have their centre in it.
        size, whole = np.array(photo.size_wh), detector(pixels).boxes
        (left, top), (right, bottom) = size // 3, size * 2 // 3
        centres = ((boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2 for boxes in (photo.boxes, whole))
        labelled, found_before = (int((np.abs(found - size / 2) < size / 6).all(axis=1).sum()) for found in centres)
        yield "a third of the distance", detector(scaled(pixels[top:bottom, left:right], 3)), labelled, found_before
    for start in range(max(1, count // 3)):
        for name, (rows, columns) in (MOSAICS | {"mosaic of 3 by 3 with a no-data border": (3, 3)}).items():
            members = [photos[(5 * start + place) % len(photos)] for place in range(rows * columns)]
            yield name, detector(mosaic_of(members, rows, 400 * ("border" in name))), *counts(members)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--model", type=Path, help="a bundle, in place of the workspace's version 1")
    parser.add_argument("--foreign", type=Path, nargs="*", default=[], help="folders of photos of other things")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--photos", type=int, default=12, help="how many get each change")
    options = parser.parse_args()
    if options.model:
        detector = Detector.load(options.model, parallel=True)
    else:
        registry, name = Context.open(options.workspace).registry, Context.open(options.workspace).settings.name
        detector = Detector(registry.bundle(registry.version(name, 1)), parallel=True)
    held_out = load_dataset(options.workspace / "data").subset(options.split)

    answers = [detector(photo.path) for photo in held_out.photos]
    kinds = Counter(warning.kind for answer in answers for warning in answer.warnings)
    metrics = run_bundle(detector, held_out)[0].metrics
    figures = {"photos": len(answers), "warned": sum(bool(answer.warnings) for answer in answers), "kinds": kinds}
    print(json.dumps({"change": "none", **figures, "map50": metrics.map50, "count_error": metrics.count_error}))

    # Hashes stand in for a shuffle.
    photos = sorted((photo for photo in held_out.photos if photo.boxes), key=lambda photo: photo.sha256)
    results: dict[str, list[tuple[str, Prediction]]] = {}
    for name, answer, labelled, before in trials(detector, photos[: max(32, options.photos)], options.photos):
        results.setdefault(name, []).append((outcome(answer, labelled, before), answer))
    for folder in options.foreign:
        files = sorted(file for file in folder.rglob("*") if file.suffix.lower() == ".jpg")
        for file in files[:: max(1, 3 * len(files) // options.photos)]:
            answer = detector(file)
            results.setdefault("foreign", []).append((outcome(answer, 0, 0), answer))
    for name, found in results.items():
        kinds = Counter(warning.kind for _, answer in found for warning in answer.warnings)
        print(json.dumps({"change": name, **Counter(result for result, _ in found), "kinds": kinds}))


if __name__ == "__main__":
    main()
