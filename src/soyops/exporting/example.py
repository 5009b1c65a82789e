"""Finds the objects in photos, and prints a line of JSON for each photo: python example.py PHOTO...

README.txt describes each step, and model.json has the numbers. This is the code that the gate scored.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
Network = Callable[[np.ndarray], Any]  # from `image` to `xyxy` and `scores`


def load_onnx(folder: Path) -> Network:
    import onnxruntime

    wanted = {"TensorrtExecutionProvider": {}, "CUDAExecutionProvider": {"use_tf32": 0}, "CPUExecutionProvider": {}}
    providers = [one for one in wanted.items() if one[0] in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes(), providers=providers)
    return lambda image: [output[0] for output in session.run(["xyxy", "scores"], {"image": image[None]})]


def load_openvino(folder: Path) -> Network:
    import openvino

    # Left alone, OpenVINO computes in 16 bits where it can, and that was not gated.
    model = openvino.Core().compile_model(folder / "model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: [output[0] for output in model(image[None]).to_tuple()]


def load_ncnn(folder: Path) -> Network:
    import ncnn

    net = ncnn.Net()
    # So does ncnn, on ARM.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(folder / "model.param")) or net.load_model(str(folder / "model.bin")):
        raise OSError(f"ncnn cannot load the model in {folder}")

    def run(image: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("image", ncnn.Mat(image).clone())
            return [np.array(extractor.extract(name)[1]) for name in ("xyxy", "scores")]

    return run


class Detector:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.model = json.loads((folder / "model.json").read_text("utf-8"))
        self.network = {"onnx": load_onnx, "openvino": load_openvino, "ncnn": load_ncnn}[self.model["format"]](folder)

    def __call__(self, path: str | Path, min_score: float | None = None) -> list[dict[str, Any]]:
        with Image.open(path) as photo:
            if photo.mode.startswith(("I", "F")):
                raise OSError("it has more than 8 bits a colour")
            width, height = photo.size
            scale = self.model["image_size"] / max(width, height)
            photo.draft("RGB", (math.ceil(width * scale), math.ceil(height * scale)))  # a large JPEG decodes quicker
            is_turned = photo.getexif().get(0x0112) in (5, 6, 7, 8)
            upright = ImageOps.exif_transpose(photo).convert("RGB")
        return self.detect(upright, min_score, (height, width) if is_turned else (width, height))

    def detect(
        self, photo: Image.Image, min_score: float | None = None, full_size: tuple[int, int] | None = None
    ) -> list[dict[str, Any]]:
        """For an upright RGB image, such as a camera's frame. `min_score` replaces the model's thresholds."""
        classes, full_size = self.model["classes"], full_size or photo.size
        thresholds = self.model["thresholds"] if min_score is None else dict.fromkeys(classes, min_score)
        least = min(thresholds.values())
        width, height = (max(1, round(side * self.model["image_size"] / max(full_size))) for side in full_size)
        xyxy, scores = self.candidates(resized(photo, width, height))
        rows, class_ids = np.nonzero(scores >= least / 2)  # the weaker ones only vote
        xyxy, scores = xyxy[rows].clip(0, [width, height] * 2), scores[rows, class_ids]
        to_photo = np.tile(np.divide(full_size, (width, height)), 2)
        return [
            {"label": label, "score": float(scores[row]), "xyxy": (box * to_photo).round(2).tolist()}
            for row, box in self.suppress(xyxy, scores, class_ids, least)
            if scores[row] >= thresholds[label := classes[class_ids[row]]]
        ]

    def candidates(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A photo that is larger than the input is cut into tiles. A box counts in the tile that it lies deepest in."""
        side, boxes, scores = self.model["input_size"], [], []
        for down, across in itertools.product(*(self.tiles(length) for length in pixels.shape[:2])):
            start, low, high = np.array([across, down]).T
            tile = pixels[int(start[1]) :, int(start[0]) :][:side, :side]
            image = np.full((3, side, side), self.model["pad_value"], np.float32)
            image[:, : tile.shape[0], : tile.shape[1]] = tile.transpose(2, 0, 1)
            xyxy, tile_scores = self.network(image)
            centres = start + (xyxy[:, :2] + xyxy[:, 2:]) / 2
            owned = ((centres >= low) & (centres <= high)).all(axis=1)
            boxes.append(xyxy[owned] + np.tile(start, 2))
            scores.append(tile_scores[owned])
        return np.concatenate(boxes), np.concatenate(scores)

    def tiles(self, length: int) -> list[tuple[float, float, float]]:
        """Where each starts, and between which two places its boxes' centres lie."""
        side, overlap = self.model["input_size"], self.model["tile_overlap"]
        count = max(1, math.ceil((length - overlap) / (side - overlap)))
        starts = np.ceil(np.linspace(0, max(0, length - side), count) / 32) * 32
        seams = [-math.inf, *(starts[:-1] + side + starts[1:]) / 2, math.inf]
        return [(start, seams[place] - 8, seams[place + 1] + 8) for place, start in enumerate(starts)]

    def suppress(
        self, xyxy: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, least: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The row and the box of each object, best score first."""
        left, top, right, bottom = xyxy.T.copy()
        areas = (right - left) * (bottom - top)
        waiting = (scores >= least) & (areas > 0)
        for row in np.argsort(-scores, kind="stable"):
            if waiting[row]:
                shared = (np.minimum(right, right[row]) - np.maximum(left, left[row])).clip(0)
                shared *= (np.minimum(bottom, bottom[row]) - np.maximum(top, top[row])).clip(0)
                ious, alike = shared / (areas + areas[row] - shared), class_ids == class_ids[row]
                waiting &= (ious <= self.model["suppression_iou"]) | ~(alike | self.model["suppress_across_classes"])
                voters = alike & (ious >= 0.7) & (scores >= scores[row] / 2)
                yield row, np.average(xyxy[voters], 0, scores[voters]) if self.model["box_voting"] else xyxy[row]


def resized(photo: Image.Image, width: int, height: int) -> np.ndarray:
    if photo.width >= 2 * width:
        return np.asarray(photo.resize((width, height), Image.Resampling.BOX))
    # `resize` would soften the photo more than training did.
    whole = (0, 0, *photo.size)
    return np.asarray(photo.transform((width, height), Image.Transform.EXTENT, whole, Image.Resampling.BILINEAR))


def count(detections: list[dict[str, Any]], classes: list[str]) -> dict[str, int]:
    return {name: sum(one["label"] == name for one in detections) for name in classes}


def main(paths: list[str]) -> None:
    detector, status = Detector(), 0
    for path in paths:
        try:
            found = detector(path)
            print(json.dumps({"file": path, "counts": count(found, detector.model["classes"]), "detections": found}))
        except OSError as error:
            print(f"{path} cannot be read: {error}", file=sys.stderr)
            status = 2
    sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
