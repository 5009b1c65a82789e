"""A bundle as an MLflow model. What is stored is the bundle and this module's name, never a pickle."""

import importlib.metadata
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity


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
    bundle = Bundle.open(Path(data_path))
    return _Model(Detector(bundle, identity=Identity.beside(bundle, bundle.folder.parent)))


def save_model(bundle: Bundle, path: Path) -> None:
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        mlflow.pyfunc.save_model(
            path,
            loader_module=__name__,
            data_path=shutil.copytree(bundle.folder, f"{scratch}/bundle"),
            pip_requirements=[f"soyops>={importlib.metadata.version('soyops')}"],
        )
