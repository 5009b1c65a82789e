"""How many of a mosaic's pixels show as much ground as a training photo does."""

import itertools
import statistics
from collections.abc import Callable

from soyops.core.errors import InputError
from soyops.geo.mosaic import Mosaic
from soyops.inference.detector import MAX_ENLARGEMENT, Detector
from soyops.inference.options import PredictOptions

_SAMPLES, _ROUNDS = 7, 3
_FINER = 4  # the next guess, where nothing is recognised at the training photos' own resolution


def photo_span(
    mosaic: Mosaic,
    detector: Detector,
    options: PredictOptions,
    model_mm_per_pixel: float | None,
    notify: Callable[[str], None],
) -> float:
    """From the tile options, from the two ground resolutions or, failing those, from how large things look."""
    manifest, own = detector.bundle.manifest, mosaic.ground.mm_per_pixel
    trained = model_mm_per_pixel or manifest.mm_per_pixel
    if options.is_mosaic or not manifest.photo_size:
        return detector.photo_size(options)
    if trained:
        span = manifest.photo_size * trained / own
        if manifest.processing.image_size > MAX_ENLARGEMENT * span:
            raise InputError(
                f"{mosaic.place} has {own:.3g} mm per pixel, and the model learned from {trained:.3g}. That leaves too "
                "little detail to count. Export it at full resolution, fly lower, or train on a mosaic like this one."
            )
        return span
    found = _search(mosaic, detector, manifest.photo_size)
    span = max(found or manifest.photo_size, manifest.processing.image_size / MAX_ENLARGEMENT)
    guess = "By the size of the objects, it was" if found else "The mosaic gives no sign of it, so it is taken to be"
    notify(
        f"The model does not record its training photos' ground resolution. {guess} about "
        f"{own * span / manifest.photo_size:.2g} mm per pixel. If you know it, give --model-mm-per-pixel."
    )
    return span


def _search(mosaic: Mosaic, detector: Detector, photo_size: int) -> float | None:
    """Cuts out would-be photos, and follows the zoom at which the detector reads them until it needs none."""
    for start in (photo_size, _FINER * photo_size):
        span, found = float(start), None
        for _ in range(_ROUNDS):
            if not (spans := _spans_read(mosaic, detector, round(span), photo_size)):
                break
            found = statistics.median_low(spans)
            if abs(found / span - 1) < 0.1:
                break
            span = found
        if found:
            return found
    return None


def _spans_read(mosaic: Mosaic, detector: Detector, side: int, photo_size: int) -> list[float]:
    """What each sample with objects and no warning points to."""
    options, step = PredictOptions(outlines=False), max(1, side // photo_size)
    images = filter(None, (one.image() for one in itertools.islice(mosaic.samples(side, step), 3 * _SAMPLES)))
    answers = (detector.answer(image.pixels, options) for image in images)
    sound = itertools.islice((one for one in answers if len(one.boxes) and not one.warnings), _SAMPLES)
    return [min(side, max(mosaic.size_wh)) / one.zoom for one in sound]
