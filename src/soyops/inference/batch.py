"""A detector over many files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soyops.errors import InputError
from soyops.images import PHOTO_SUFFIXES, find_photos
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.inference.threads import map_in_threads


@dataclass(frozen=True)
class Batch:
    predictions: list[Prediction]
    failures: dict[str, str]  # file: cause and remedy

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": [prediction.to_dict() for prediction in self.predictions],
            "failed": [{"file": file, "error": error} for file, error in self.failures.items()],
        }


def photos_at(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a photo, or a folder of them.")
    if not (photos := find_photos(path) if path.is_dir() else [path]):
        raise InputError(f"{path} holds no photos. Their names must end in {', '.join(sorted(PHOTO_SUFFIXES))}.")
    return photos


def predict_photos(
    detector: Detector,
    photos: list[Path],
    min_score: float | None = None,
    on_prediction: Callable[[Path, Prediction], None] | None = None,
) -> Batch:
    def attempt(photo: Path) -> Prediction | InputError:
        try:
            prediction = detector(photo, min_score)
        except InputError as error:
            return error
        if on_prediction:
            on_prediction(photo, prediction)
        return prediction

    outcomes = dict(zip(photos, map_in_threads(attempt, photos), strict=True))
    return Batch(
        [outcome for outcome in outcomes.values() if isinstance(outcome, Prediction)],
        {str(photo): str(outcome) for photo, outcome in outcomes.items() if isinstance(outcome, InputError)},
    )
