"""A bundle, ready to run."""

import logging
import os

import numpy as np

from soyops.errors import InputError, SoyOpsError
from soyops.images import ImageSource, decode_image
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.prediction import Prediction
from soyops.inference.probe import Probe
from soyops.inference.processing import Runtime, above_thresholds, detect
from soyops.inference.runtimes import Engine, default_engine, open_runtime, supported_precisions
from soyops.registry.sources import open_model

_log = logging.getLogger(__name__)


class Detector:
    """Call it on a path, a file's bytes or an RGB array. It is safe to call from several threads.

    It runs the fastest gated precision that gives the right answer on this machine, unless `precision` names one.
    `parallel` tunes it for calls from several threads at once, not for the quickest single photo.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        version: int | None = None,
        engine: Engine | None = None,
        precision: Precision | None = None,
        parallel: bool = False,
    ) -> None:
        self.bundle = bundle
        self.version = version
        self.classes = bundle.manifest.classes
        self.engine = engine or default_engine()
        self._thresholds = np.array([bundle.manifest.thresholds[name] for name in self.classes])
        self.precision, self._runtime = self._first_right_runtime(precision, parallel)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        engine: Engine | None = None,
        precision: Precision | None = None,
        parallel: bool = False,
    ) -> "Detector":
        """`NAME` is the champion, `NAME:VERSION` any version, and a path with a separator in it a bundle's folder."""
        bundle, version = open_model(model)
        return cls(bundle, version=version, engine=engine, precision=precision, parallel=parallel)

    def __call__(self, source: ImageSource, min_score: float | None = None) -> Prediction:
        """`min_score` replaces the bundle's thresholds."""
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The least score is {min_score}. Give a number from 0 to 1.")
        thresholds = self._thresholds if min_score is None else np.full(len(self.classes), min_score)
        processing = self.bundle.manifest.processing
        image = decode_image(source, processing.image_size)
        boxes = above_thresholds(detect(image, self._runtime, processing, thresholds.min()), thresholds)
        file = None if isinstance(source, bytes | np.ndarray) else os.fspath(source)
        return Prediction(file, image.size_wh, self.classes, boxes)

    def _first_right_runtime(self, wanted: Precision | None, parallel: bool) -> tuple[Precision, Runtime]:
        usable = [name for name in self.bundle.manifest.precisions if name in supported_precisions(self.engine)]
        if wanted and wanted not in usable:
            raise InputError(f"This bundle cannot run as {wanted} on {self.engine} here. Choose {' or '.join(usable)}.")
        for precision in [wanted] if wanted else usable[::-1]:
            network, probe = self.bundle.network_and_probe(precision)
            runtime = open_runtime(network, self.engine, precision, parallel)
            if Probe.load(probe).agrees(runtime, precision):
                return precision, runtime
            if not wanted and precision != "fp32":
                _log.warning("%s gives other answers here than the gated ones, so a slower precision runs.", precision)
        raise SoyOpsError(
            f"{self.engine} answers the probe of {self.bundle.folder} wrongly. Reinstall it at the pinned version."
        )
