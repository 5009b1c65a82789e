"""Predictions as a COCO results file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np

from soyops.data.coco_scoring import read_ids
from soyops.data.formats.coco import Id
from soyops.errors import InputError
from soyops.inference.prediction import Prediction


class CocoResults:
    """Ids come from an annotations file. Without one they count from 1, in the order of the names and the classes."""

    def __init__(self, photos: Sequence[PurePath], annotations: Path | None) -> None:
        self._annotations = annotations
        self._images: dict[PurePath, tuple[Id, str]] = {
            photo: (place, photo.as_posix()) for place, photo in enumerate(photos, 1)
        }
        self._category_ids: dict[str, Id] = {}
        if annotations:
            file_names, categories = read_ids(annotations)
            self._images = _match_photos(photos, file_names, annotations)
            self._category_ids = {name: category_id for category_id, name in categories.items()}

    def render(self, predictions: dict[PurePath, Prediction]) -> str:
        results = []
        for photo, prediction in predictions.items():
            boxes, (image_id, file_name) = prediction.boxes, self._images[photo]
            rows = np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh]).round(2).tolist()
            for box, class_id, score in zip(rows, boxes.class_ids.tolist(), boxes.scores.tolist(), strict=True):
                label = prediction.classes[class_id]
                ids = {"image_id": image_id, "category_id": self._category_id(label, class_id)}
                results.append(ids | {"bbox": box, "score": round(score, 5), "file_name": file_name, "label": label})
        return json.dumps(results)

    def _category_id(self, label: str, class_id: int) -> Id:
        if self._annotations and label not in self._category_ids:
            raise InputError(f"{self._annotations} has no category called {label}, which the model found. Add it.")
        return self._category_ids.get(label, class_id + 1)


def _match_photos(
    photos: Sequence[PurePath], file_names: dict[Id, str], annotations: Path
) -> dict[PurePath, tuple[Id, str]]:
    """One path must end with the other."""
    by_name = defaultdict(list)
    for image_id, file_name in file_names.items():
        by_name[PureWindowsPath(file_name).name].append((image_id, file_name))
    matched = {}
    owners: dict[tuple[Id, str], PurePath] = {}
    for photo in photos:
        fitting = [
            (image_id, file_name)
            for image_id, file_name in by_name[photo.name]
            if all(a == b for a, b in zip(photo.parts[::-1], PureWindowsPath(file_name).parts[::-1], strict=False))
        ]
        if len(fitting) != 1 or owners.setdefault(fitting[0], photo) != photo:
            raise InputError(
                f"{annotations} has {'no image' if not fitting else 'no single image'} for {photo}. "
                "Predict on the folder that holds just its photos."
            )
        matched[photo] = fitting[0]
    return matched
