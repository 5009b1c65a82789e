"""Predictions as a COCO results file."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np

from soyops.core.errors import InputError
from soyops.core.outputs import OutputKind
from soyops.core.runs import Runs
from soyops.inference.prediction import Prediction
from soyops.reports.predictions import PredictionFormat, json_list

Id = int | str  # as in the COCO reader, which is imported only when it is needed


class CocoResults(PredictionFormat):
    """Ids come from an annotations file. Without one they count from 1, in the order of the names and the classes.

    `again` answers a photo down to the lowest scores, where the predictions were cut at the thresholds.
    """

    kind = OutputKind(
        "a file of COCO results",
        rb'\[\]$|\[\{"image_id": [^{}]+, "category_id": [^{}]+, "bbox": [^{}]+, "score": [^{}]+, '
        rb'"file_name": ".{,4096}?", "label": "',
    )

    def __init__(
        self,
        top: Path,
        files: Sequence[Path],
        classes: Sequence[str],
        annotations: Path | None,
        again: Callable[[str], Prediction] | None = None,
    ) -> None:
        self._top, self._again = top, again
        photos = [file.relative_to(top) for file in files]
        self._images: dict[PurePath, tuple[Id, str]] = {
            photo: (place, photo.as_posix()) for place, photo in enumerate(photos, 1)
        }
        self._category_ids: dict[str, Id] = {name: place for place, name in enumerate(classes, 1)}
        if annotations:
            from soyops.data.coco_scoring import read_ids

            file_names, categories = read_ids(annotations)
            self._images = _match_photos(photos, file_names, annotations)
            self._category_ids = {name: category_id for category_id, name in categories.items()}
        self.left_out = [name for name in classes if name not in self._category_ids]
        if len(self.left_out) == len(classes):
            raise InputError(f"{annotations} has none of the classes {', '.join(classes)}. Name its categories so.")

    def entry(self, prediction: Prediction) -> str:
        file = str(prediction.file)
        boxes = (self._again(file) if self._again else prediction).boxes
        image_id, file_name = self._images[PurePath(file).relative_to(self._top)]
        rows = np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh]).round(2).tolist()
        results = []
        masks = Runs.of(boxes.outlines).encoded(prediction.size_wh) if boxes.outlines else [None] * len(boxes)
        for box, class_id, score, mask in zip(
            rows, boxes.class_ids.tolist(), boxes.scores.tolist(), masks, strict=True
        ):
            if (label := prediction.classes[class_id]) in self._category_ids:
                ids = {"image_id": image_id, "category_id": self._category_ids[label]}
                results.append(ids | {"bbox": box, "score": round(score, 5), "file_name": file_name, "label": label})
                results[-1] |= {"segmentation": mask} if mask else {}
        return json.dumps(results)[1:-1]

    def render(self, entries: Iterable[str], failures: Mapping[str, str]) -> Iterator[bytes]:
        return json_list(entries)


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
