"""A bundle, ready to run."""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, get_args, overload

import numpy as np

from soyops.core.errors import InputError, SoyOpsError
from soyops.core.files import expand_home
from soyops.core.images import MAX_PIXELS, DecodedImage, ImageSource, decode_image, file_name, read_whole
from soyops.core.threads import map_in_threads
from soyops.inference.adaptation import Adaptation, FittedImage, fitted
from soyops.inference.appearance import Appearance
from soyops.inference.batch import Batch, files_named, predict_files
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.checks import Checks
from soyops.inference.count_errors import MIN_PHOTOS, CountErrors
from soyops.inference.identity import Identity
from soyops.inference.markers import SheetView
from soyops.inference.options import KeyframeOptions, PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.probe import Probe
from soyops.inference.processing import Processing
from soyops.inference.runtimes import (
    BundleRuntime,
    Engine,
    ImportedRuntime,
    default_engine,
    open_session,
    supported_precisions,
)
from soyops.inference.speed import fastest_first
from soyops.inference.totals import Outside
from soyops.inference.video import is_video

MAX_ENLARGEMENT = 4
_MOSAIC_ZOOM = 1.9
_log = logging.getLogger(__name__)


class Detector:
    """Call it on a path, a file's bytes, an RGB array, a PIL image, or a list of those.

    It runs the fastest gated precision that gives the right answer on this machine, unless `precision` names one.
    It is safe to call from several threads, and `parallel` tunes it for that, not for the quickest single photo.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        identity: Identity | None = None,
        engine: Engine | None = None,
        precision: Precision | None = None,
        parallel: bool = False,
    ) -> None:
        if engine and engine not in get_args(Engine):
            raise InputError(f"There is no engine called {engine}. Choose {' or '.join(get_args(Engine))}.")
        self.bundle = bundle
        self.identity = identity or Identity(bundle_hash=bundle.sha256)
        self.classes = bundle.manifest.classes
        self.engine = engine or default_engine()
        self._thresholds = np.array([bundle.manifest.thresholds[name] for name in self.classes])
        self.precision, self._runtime = self._first_right_runtime(precision, parallel)
        fitted_to = bundle.manifest.appearance_file(self.precision)
        self._checks = Checks(bundle.manifest, Appearance.load(bundle.folder / fitted_to) if fitted_to else None)

    @classmethod
    def from_folder(cls, folder: Path, **options: Any) -> Self:
        """A bundle, or a folder that `soyops models export` wrote."""
        bundle = Bundle.open(folder)
        return cls(bundle, identity=Identity.beside(bundle), **options)

    @property
    def version(self) -> int | None:
        return self.identity.version

    @property
    def gives_outlines(self) -> bool:
        return self.bundle.manifest.processing.outlines and self.identity.outlined != []

    @cached_property
    def count_errors(self) -> CountErrors:
        if not (held_out := self.bundle.manifest.held_out_counts):
            raise InputError(
                f"This model cannot give intervals: it is from an earlier release, or had under {MIN_PHOTOS} "
                "validation photos. Train it again, or leave out the option."
            )
        return CountErrors.fit(held_out, self.classes, self.identity.roles)

    @overload
    def __call__(self, source: ImageSource, min_score: float | None = None, **options: Any) -> Prediction: ...
    @overload
    def __call__(
        self, source: list[Any] | tuple[Any, ...] | Iterator[Any], min_score: float | None = None, **options: Any
    ) -> list[Prediction]: ...

    def __call__(self, source: Any, min_score: float | None = None, *, bgr: bool = False, **options: Any) -> Any:
        """`min_score` replaces the bundle's thresholds. The other options are those of `soyops predict`.

        With `bgr`, arrays are in OpenCV's order of colours. A list of photos gives a list of predictions.
        """
        chosen = PredictOptions.parse(min_score=min_score, **options)

        def predict(photo: Any) -> Prediction:
            if bgr and isinstance(photo, np.ndarray) and photo.ndim == 3:
                photo = photo[..., ::-1]
            elif hasattr(photo, "read"):  # it may be closed by the time the prediction is plotted
                photo = read_whole(photo)
            elif path := file_name(photo):
                photo = expand_home(path)
            return replace(self.answer(photo, chosen), photo=photo)

        is_several = isinstance(source, list | tuple | Iterator) and not hasattr(source, "read")
        return list(map_in_threads(predict, source)) if is_several else predict(source)

    def batch(
        self,
        path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        every_frame: bool = False,
        **options: Any,
    ) -> Batch:
        """Every photo or video in a folder or a list of paths. It goes on past a bad file.

        A video's objects are counted once, unless `every_frame` takes each frame for a photo.
        """
        files, chosen = files_named(path), PredictOptions.parse(**options)
        tracks = any(map(is_video, files)) and not every_frame
        return predict_files(partial(self.answer, options=chosen), files, chosen.for_keyframes() if tracks else None)

    def answer(self, source: ImageSource, options: PredictOptions) -> Prediction:
        return self.detect(self.decode(source, options), options, file_name(source))

    def decode(self, source: ImageSource, options: PredictOptions, max_pixels: int = MAX_PIXELS) -> DecodedImage:
        """At the scale at which the network sees it."""
        image_size = self.bundle.manifest.processing.image_size
        if not options.is_mosaic:
            image = decode_image(source, image_size, max_pixels=max_pixels)
        else:
            scale = image_size / self.photo_size(options)
            image = decode_image(source, scale=scale, max_pixels=max_pixels)
            if math.prod(image.size_wh) * scale**2 > max_pixels:
                raise InputError(
                    f"{file_name(source) or 'The photo'} would be enlarged to over {max_pixels:,} pixels. "
                    "Give a larger tile size, or cut it up."
                )
        processing = self._tiled(image, options) or self.bundle.manifest.processing
        again = partial(decode_image, source, max_pixels=max_pixels)
        return FittedImage(**vars(fitted(image, processing.image_size)), decode_again=again, max_pixels=max_pixels)

    def detect(
        self,
        image: DecodedImage,
        options: PredictOptions,
        file: str | None = None,
        *,
        near_misses: bool = False,
        window: int | None = None,
    ) -> Prediction:
        """A `window` of a mosaic is shown to the network in one piece, with that longer side."""
        manifest, tiled, roles = self.bundle.manifest, self._tiled(image, options), self.identity.roles
        if window:
            tiled = manifest.processing.model_copy(update={"image_size": window, "tiling": None})
        thresholds = self._thresholds if options.min_score is None else np.full(len(self.classes), options.min_score)
        least = min(thresholds.min(), self._thresholds.min())
        if is_keyframe := isinstance(options, KeyframeOptions):
            least *= KeyframeOptions.LEAST_SHARE
        outlines = options.outlines and self.gives_outlines
        adaptation = Adaptation(
            image, self._runtime, manifest, self._checks, self._thresholds, least, near_misses, outlines
        )
        (found, _, zoom), warnings = adaptation.run(tiled)
        sheet = SheetView.find(image) if options.marker else None
        found = found[~sheet.is_on_a_marker(found)] if sheet else found
        found = self.identity.with_gated_outlines(found, self.classes)
        kept = found.scores >= thresholds[found.class_ids]
        is_large = max(image.size_wh) >= _MOSAIC_ZOOM * (manifest.photo_size or math.inf)
        return Prediction(
            file,
            image.size_wh,
            self.classes,
            found[kept],
            roles,
            sheet.ground_width if sheet else options.metres_across(image.size_wh[0]),
            near_misses=found[~kept] if near_misses or is_keyframe else None,
            thresholds=tuple(thresholds.tolist()),
            warnings=warnings + (sheet.warnings(found[kept]) if sheet else ()),
            waived={name: reason for name, reason in self.identity.waived.items() if name in self.classes},
            outlined=self.identity.outlined,
            outside=Outside.of(image, found[kept], self.classes, roles),
            zoom=zoom,
            to_mm=sheet.to_mm if sheet else None,
            count_errors=self.count_errors if options.intervals else None,
            is_mosaic=options.is_mosaic or (is_large and zoom >= _MOSAIC_ZOOM),
        )

    def _tiled(self, image: DecodedImage, options: PredictOptions) -> Processing | None:
        own = self.bundle.manifest.processing
        return own.for_mosaic(image.size_wh, self.photo_size(options)) if options.is_mosaic else None

    def photo_size(self, options: PredictOptions) -> int:
        """How many of a tiled picture's pixels show as much as a training photo's longer side."""
        least = self.bundle.manifest.processing.image_size // MAX_ENLARGEMENT
        if options.tile_size and options.tile_size < least:
            raise InputError(f"Tiles would be enlarged over {MAX_ENLARGEMENT} times. Give a size of {least} or more.")
        manifest = self.bundle.manifest
        if options.mm_per_pixel and manifest.mm_per_pixel and manifest.photo_size and not options.tile_size:
            return max(least, round(manifest.photo_size * manifest.mm_per_pixel / options.mm_per_pixel))
        if size := options.tile_size or manifest.photo_size:
            return size
        raise InputError("This bundle does not record its training photos' size. Give their longer side as tile size.")

    def _first_right_runtime(self, wanted: Precision | None, parallel: bool) -> tuple[Precision, BundleRuntime]:
        usable = [name for name in self.bundle.manifest.precisions if name in supported_precisions(self.engine)]
        if wanted and wanted not in usable:
            raise InputError(f"This bundle cannot run as {wanted} on {self.engine} here. Choose {' or '.join(usable)}.")
        imported = self.bundle.manifest.imported
        for precision in [wanted] if wanted else fastest_first(self.bundle, self.engine, usable):
            network, probe = self.bundle.network_and_probe(precision)
            session, expected = open_session(network, self.engine, precision, parallel), Probe.load(probe)
            runtime = (
                ImportedRuntime(session, imported.conventions, self.classes) if imported else BundleRuntime(session)
            )
            if expected.agrees_in_any_order(runtime) if imported else expected.agrees(runtime, precision):
                return precision, runtime
            if not wanted and precision != "fp32":
                _log.warning("%s gives other answers here than the gated ones, so a slower precision runs.", precision)
        raise SoyOpsError(
            f"{self.engine} answers the probe of {self.bundle.folder} wrongly. Reinstall it at the pinned version."
        )
