"""What `mlflow.pyfunc.load_model` runs. The stored model is a bundle and this module's name, never a pickle."""

from pathlib import Path
from typing import Any

import numpy as np

from soyops.inference.detector import Detector


class _Model:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Takes one photo, a list of them or a one-column DataFrame; each is a path, a file's bytes or an RGB array."""
        if hasattr(model_input, "iloc"):
            model_input = model_input.to_numpy().ravel()
        single = isinstance(model_input, str | bytes | Path) or (
            isinstance(model_input, np.ndarray) and model_input.ndim == 3
        )
        return [self._detector(source).to_dict() for source in ([model_input] if single else model_input)]


def _load_pyfunc(data_path: str) -> _Model:
    return _Model(Detector.load(Path(data_path)))
