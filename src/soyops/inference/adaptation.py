"""Showing a photo to the network in the light and at the scale that it learned from.

An ordinary photo costs one pass. Only where that pass is unusual is the light corrected, and a scale searched for in a
few windows. Zoom is the photo's longer side at the network, over the bundle's `image_size`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, above_thresholds
from soyops.core.errors import InputError
from soyops.core.images import MAX_PIXELS, PAD_VALUE, DecodedImage, fit_long_side, fitted_size
from soyops.inference.appearance import FeatureRecorder
from soyops.inference.bundle import Manifest
from soyops.inference.checks import Checks, PhotoWarning, Reading, grey_levels
from soyops.inference.processing import Processing, detect
from soyops.inference.runtimes import BundleRuntime

_MIN_ZOOM, _MAX_ENLARGEMENT = 1 / 8, 6
_STEPS, _SETTLED = 4, 0.15  # the search from one start ends once the scale is within this power of 2
_USUAL_LEVELS = (20, 215)  # for a bundle that records none
_SAME_SCALE = (-0.7, 0.35)
_NEAR_USUAL_SCALE = 0.4
_NEARLY_FAMILIAR = 1.5
_SEVERAL, _MORE_THAN_SPECKS = 3, 10
_MAP_SIDE = 96


@dataclass(frozen=True)
class FittedImage(DecodedImage):
    """A photo at the network's scale, which can be decoded again with a longer side."""

    decode_again: Callable[[int], DecodedImage] | None = None
    max_pixels: int = MAX_PIXELS


class Pass(NamedTuple):
    boxes: Boxes  # in pixels of the full-size photo, down to the least score that was asked for
    reading: Reading
    zoom: float


def fitted(image: DecodedImage, long_side: int) -> DecodedImage:
    pixels, valid = fit_long_side(image, long_side), image.valid
    if valid is not None:
        valid = cv2.resize(valid.view(np.uint8), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
    return replace(image, pixels=pixels, valid=valid)


class Adaptation:
    """The work on one photo. Its choices rest on the bundle's thresholds, never on the least score asked for."""

    def __init__(
        self,
        image: DecodedImage,
        runtime: BundleRuntime,
        manifest: Manifest,
        checks: Checks,
        thresholds: NDArray[np.float64],
        least_score: float,
        near_misses: bool,
        outlines: bool,
    ) -> None:
        self._image = self._largest = image
        self._runtime, self._checks, self._thresholds = runtime, checks, thresholds
        self._own, self._least_score, self._near_misses = manifest.processing, least_score, near_misses
        self._outlines = outlines and manifest.processing.outlines
        self._long_side = max(image.size_wh)
        self._native_zoom = self._long_side / (manifest.photo_size or self._long_side)
        self._gain, self._offset = 1.0, 0.0
        self._adapts = not manifest.imported  # an imported model answers as it does in its own framework

    def run(self, tiled: Processing | None) -> tuple[Pass, tuple[PhotoWarning, ...]]:
        """`tiled` fixes the scale."""
        best = first = self._whole(tiled or self._own)
        if self._adapts and not self._checks.is_plainly_usual(best.reading):
            best = self._in_better_light(best, tiled or self._own)
        if self._adapts and not tiled and (self._checks.doubts(best.reading) or self._may_be_a_mosaic(best.reading)):
            best = self._at_better_scale(best)
            if self._gain != 1 and not best.reading.is_usual:
                best = self._in_its_own_light(first) or best
        # A near photo is rightly softer than the training photos, until it is shrunk.
        seen = fitted(self._image, round(best.zoom * self._own.image_size)) if best.zoom < 1 else self._image
        return best, self._checks.warnings(seen, best.reading, best.zoom, self._gain, bool(tiled))

    def _whole(self, processing: Processing, any_shape: bool = False) -> Pass:
        recorder = FeatureRecorder(self._runtime, self._thresholds, any_shape, self._outlines)
        image = self._decoded(processing.image_size) if any_shape else self._image
        # A weak box suppresses no stronger one, so the answer stays the same. Across tiles it might join one.
        least = self._least_score / (2 if self._near_misses and not processing.tiling else 1)
        boxes = _on_the_photo(detect(self._lit(image), recorder, processing, least), image)
        scale = processing.image_size / self._long_side
        kept, zoom = above_thresholds(boxes, self._thresholds), processing.image_size / self._own.image_size
        return Pass(boxes, self._checks.read(kept.scaled(scale, scale), recorder.pooled, zoom), zoom)

    def _lit(self, image: DecodedImage) -> DecodedImage:
        if self._gain == 1:
            return image
        levels = (np.arange(256) * self._gain + self._offset).round().clip(0, 255).astype(np.uint8)
        pixels = np.asarray(cv2.LUT(image.pixels, levels), np.uint8)
        if image.valid is not None:
            pixels[~image.valid] = PAD_VALUE
        return replace(image, pixels=pixels)

    def _in_better_light(self, first: Pass, processing: Processing) -> Pass:
        """A dim photo is brightened, and a hazy one is stretched, where the network then finds it more usual."""
        appearance, (black, white) = self._checks.appearance, grey_levels(self._image.pixels, self._image.valid)
        usual_black, usual_white = (appearance.black, appearance.white) if appearance else _USUAL_LEVELS
        is_dim, is_flat = white < 0.6 * usual_white, white - black < 0.45 * (usual_white - usual_black)
        if white - black < 3 or not (is_dim or is_flat) or (appearance and first.reading.is_usual and not is_dim):
            return first
        if is_dim:
            # No colour may burn out.
            self._gain = min(usual_white / white, 255 / max(1, float(np.quantile(self._photo_sample(), 0.999))))
        else:
            self._gain = (usual_white - usual_black) / (white - black)
            self._offset = usual_black - black * self._gain
        lit = self._whole(processing)
        # An empty black tray looks dim too, and its grain would be counted.
        has_cause = first.reading.objects or lit.reading.is_usual or self._checks.is_dark(self._image)
        # Light may reveal that the scale is wrong too, which is no reason to stay in the dark.
        if has_cause and _is_better(lit.reading._replace(scale=0), first.reading._replace(scale=0), 1):
            return lit
        self._gain, self._offset = 1.0, 0.0
        return first

    def _in_its_own_light(self, first: Pass) -> Pass | None:
        """A small, well lit tray on a dark table passes for a dim photo, and is then brightened too much."""
        light = self._gain, self._offset
        self._gain, self._offset = 1.0, 0.0
        if (unlit := self._at_better_scale(first)).reading.is_usual and unlit.reading.objects >= _SEVERAL:
            return unlit
        self._gain, self._offset = light
        return None

    def _photo_sample(self) -> NDArray[np.uint8]:
        pixels, valid = self._image.pixels, self._image.valid
        return pixels[::8, ::8] if valid is None else pixels[valid][::64]

    def _may_be_a_mosaic(self, reading: Reading) -> bool:
        """In a photo with pixels to spare, a slighter sign of distance is worth a search."""
        return bool(self._checks.appearance) and self._native_zoom > 1.5 and reading.scale < -_NEAR_USUAL_SCALE

    def _at_better_scale(self, first: Pass) -> Pass:
        detail, tried = self._detail(first.boxes), {0.0: first.reading}  # by zoom, as a power of 2
        for start in self._starts(first.reading):
            self._follow(start, detail, tried)
            if (best := self._best_of(tried)) is not None and tried[best].is_usual:
                break
        if best is not None and best > 0 and first.reading.novelty > 1:
            # A window that is wider than the tray takes in some table, and then reads as nearer than it is.
            self._follow(best + 0.4, detail, tried, steps=1)
            best = self._best_of(tried)
        if best is None or not _is_better(windows := tried[best], first.reading, 0.8):
            return first
        # Short of usual, it is still the better count of a far photo. But some scale suits any foreign photo a little.
        has_objects = first.reading.objects or windows.objects >= _MORE_THAN_SPECKS
        if not (windows.is_usual or (has_objects and 0 < windows.novelty < _NEARLY_FAMILIAR)):
            return first
        # A mosaic mostly has the training photos' own resolution, which the search only comes near.
        reach = 0.6 * self._checks.appearance.scale_limit if self._checks.appearance else 0.25
        is_native = abs(best - math.log2(self._native_zoom)) < reach and self._native_zoom != 1
        zoom = min(self._native_zoom if is_native else 2**best, self._max_zoom)
        if zoom > 1:
            processing = self._own.for_mosaic(self._image.size_wh, self._long_side / zoom)
        else:
            processing = self._own.model_copy(update={"image_size": round(zoom * self._own.image_size)})
        adapted = self._whole(processing, any_shape=True)
        if windows.novelty < adapted.reading.novelty:  # the windows left out the table around the objects
            reading = windows._replace(objects=adapted.reading.objects, low_scores=adapted.reading.low_scores)
            adapted = adapted._replace(reading=reading._replace(trusted=reading.trusted and not reading.low_scores))
        return adapted if adapted.reading.objects and _is_better(adapted.reading, first.reading, 1) else first

    def _starts(self, first: Reading) -> Iterator[float]:
        """What the first pass points to, the training photos' own resolution, far away, and near."""
        if abs(first.scale) > _NEAR_USUAL_SCALE:
            yield -first.scale
        if abs(native := math.log2(self._native_zoom)) > 0.5:
            yield native
        yield 1.6
        if first.scale > 0 and first.objects:
            yield -1.5

    def _follow(
        self, exponent: float, detail: NDArray[np.float32], tried: dict[float, Reading], steps: int = _STEPS
    ) -> None:
        """Follows the readings towards a zoom at which objects have their usual size, and adds them to `tried`."""
        for _ in range(steps):
            exponent = min(max(exponent, math.log2(_MIN_ZOOM)), math.log2(self._max_zoom))
            if any(abs(exponent - earlier) < _SETTLED for earlier in tried):
                return
            reading = tried[exponent] = self._windows(2**exponent, detail)
            if not reading.objects and (exponent < 0 or not self._checks.appearance):
                return
            exponent -= reading.scale

    def _best_of(self, tried: dict[float, Reading]) -> float | None:
        """The most usual of the zooms that show objects at their usual size."""
        # Without features, a few specks on an empty tray would pass for objects.
        least = 1 if self._checks.appearance else _SEVERAL if tried[0].objects else _MORE_THAN_SPECKS
        fitting = [
            exponent
            for exponent, reading in tried.items()
            if abs(reading.scale) < _NEAR_USUAL_SCALE
            # Shrinking hides blur and much else, so it needs more to go on.
            and (exponent > _SAME_SCALE[1] or (exponent < _SAME_SCALE[0] and reading.objects >= _SEVERAL))
            and reading.objects >= least
        ]
        return min(fitting, key=lambda one: (not tried[one].is_usual, tried[one].strangeness), default=None)

    @property
    def _max_zoom(self) -> float:
        max_pixels = self._image.max_pixels if isinstance(self._image, FittedImage) else MAX_PIXELS
        enlargement = min(_MAX_ENLARGEMENT, math.sqrt(max_pixels / math.prod(self._image.size_wh)))
        return max(1, enlargement * self._long_side / self._own.image_size)

    def _detail(self, boxes: Boxes) -> NDArray[np.float32]:
        """A small map of where objects may be: where the photo has edges, and where the first pass found some."""
        image, size_wh = self._image, fitted_size(self._image.size_wh, _MAP_SIDE)
        edges = np.abs(cv2.Laplacian(cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY), cv2.CV_32F, ksize=3))
        detail = np.asarray(cv2.resize(edges, size_wh, interpolation=cv2.INTER_AREA), np.float32)
        found, scale = np.zeros_like(detail), _MAP_SIDE / self._long_side
        for left, top, right, bottom in above_thresholds(boxes, self._thresholds).scaled(scale, scale).xyxy.astype(int):
            found[top : bottom + 1, left : right + 1] = 1
        return np.asarray(detail / max(detail.sum(), 1e-6) + found / max(found.sum(), 1) / 2, np.float32)

    def _windows(self, zoom: float, detail: NDArray[np.float32]) -> Reading:
        """Reads the parts with the most detail, each as large as the network's usual input."""
        side = self._own.tiling.size if self._own.tiling else self._own.image_size
        long_side = max(1, round(zoom * self._own.image_size))
        image, recorder, found = self._decoded(long_side), FeatureRecorder(self._runtime, self._thresholds, True), []
        scale = long_side / max(image.pixels.shape)
        for rows, columns in _busiest(detail, image.pixels.shape[:2], max(1, round(side / scale))):
            pixels, valid = image.pixels[rows, columns], None if image.valid is None else image.valid[rows, columns]
            size_wh = (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale)))
            window = self._lit(DecodedImage(pixels, size_wh, valid=valid))
            processing = self._own.model_copy(update={"image_size": max(size_wh), "tiling": None})
            found.append(detect(window, recorder, processing, self._thresholds.min()))
        return self._checks.read(above_thresholds(Boxes.join(found), self._thresholds), recorder.pooled, zoom)

    def _decoded(self, long_side: int) -> DecodedImage:
        """With as much of that detail as the file has and the limit on pixels allows."""
        image, held = self._image, max(self._largest.pixels.shape)
        while isinstance(image, FittedImage) and image.decode_again and held < min(long_side, self._long_side):
            try:
                self._largest = image.decode_again(long_side)
                break
            except InputError:  # a JPEG may still keep within the limit at half that scale
                long_side //= 2
        return self._largest


def _is_better(reading: Reading, than: Reading, margin: float) -> bool:
    if (reading.is_usual and reading.objects > 0) != (than.is_usual and than.objects > 0):
        return reading.is_usual and reading.objects > 0
    return reading.strangeness < margin * than.strangeness


def _busiest(detail: NDArray[np.float32], shape: tuple[int, ...], side: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of up to three windows that hold the most detail, in a picture of that shape."""
    cell = max(shape) / max(detail.shape)
    down, across = (min(length, max(1, round(side / cell))) for length in detail.shape)
    left_over, most = detail.copy(), 0.0
    for _ in range(3):
        table = cv2.integral(left_over, sdepth=cv2.CV_64F)
        sums = table[down:, across:] - table[:-down, across:] - table[down:, :-across] + table[:-down, :-across]
        row, column = divmod(int(sums.argmax()), sums.shape[1])
        if most and sums[row, column] < most / 2:
            return
        most = max(most, sums[row, column], 1e-9)
        left_over[row : row + down, column : column + across] = 0
        top, left = (max(0, min(round(at * cell), end - side)) for at, end in zip((row, column), shape, strict=True))
        yield slice(top, top + side), slice(left, left + side)


def _on_the_photo(boxes: Boxes, image: DecodedImage) -> Boxes:
    """Without those whose centre is transparent or holds no data."""
    if image.valid is None:
        return boxes
    height, width = image.valid.shape
    centres = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2 / image.size_wh * (width, height)
    columns, rows = centres.astype(int).clip(0, (width - 1, height - 1)).T
    return boxes[image.valid[rows, columns]]
