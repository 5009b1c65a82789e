"""Judging one pass of the network against the training photos, and saying why a count may be wrong."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, Mask, Pixels
from soyops.inference.appearance import Appearance, Floats
from soyops.inference.bundle import Manifest
from soyops.inference.drift import Observation, measure_photo

WarningKind = Literal[
    "blank",
    "dark",
    "overexposed",
    "blurred",
    "low_resolution",
    "scale",
    "unfamiliar",
    "no_marker",
    "doubtful_marker",
    "motion_lost",
    "unsteady",
]
PlotWarningKind = Literal["not_seen", "partly_seen", "overlap"]
WARNING_KINDS: tuple[WarningKind, ...] = get_args(WarningKind)

_MAX_ENLARGEMENT, _MAX_GAIN = 3.5, 16  # for a bundle that records no limits of its own
_TRUSTED_ENLARGEMENT = 3.7
_MAX_SOFTNESS, _MAX_SOFTNESS_WITH_LOW_SCORES = 1.7, 1.25
_BLANK_LEVELS, _PLAIN_LEVELS = 5, 14
_NOVELTY_WORTH_A_LOOK = 0.6
_NEAR_SCALE_LIMIT = 0.6  # training enlarges photos by more than this power of 2
_CONFIRMED_SCALE_LIMIT = 0.45
_NARROW_SIZES = 1.0  # where the training photos' box sizes span more powers of 2, size does not tell distance
_RETRAIN = "If such photos are normal for you, label some and train again."


@dataclass(frozen=True)
class PhotoWarning:
    """Why a photo's answer may be wrong. Programs go by `kind`, and `message` tells a person what to do."""

    kind: WarningKind | PlotWarningKind
    message: str


class Reading(NamedTuple):
    """What a pass of the network says of a photo, or of some windows in it."""

    objects: int
    score: float  # their mean
    scale: float  # how large things are against the training photos, as a power of 2
    novelty: float  # above 1 is unfamiliar
    wrong_scale: bool
    low_scores: bool
    trusted: bool  # the scores are higher than those of spoiled photos
    softness: float = 0  # how much coarser its detail is, likewise as a power of 2

    @property
    def is_usual(self) -> bool:
        return self.trusted or not (self.wrong_scale or self.low_scores or self.novelty > 1)

    @property
    def strangeness(self) -> float:
        """Lower is better. It compares passes over one photo."""
        return self.novelty + abs(self.scale) / 2 if self.novelty else 1 - self.score


def grey_levels(pixels: Pixels, valid: Mask | None = None) -> tuple[float, float]:
    """The darkest and the lightest grey, leaving out specks."""
    step = max(1, max(pixels.shape) // 128)
    grey = np.asarray(cv2.cvtColor(pixels[::step, ::step], cv2.COLOR_RGB2GRAY), np.uint8)
    below = np.bincount((grey if valid is None else grey[valid[::step, ::step]]).ravel(), minlength=256).cumsum()
    black, white = np.searchsorted(below, below[-1] * np.array([0.002, 0.998])).tolist()
    return black, white


class Checks:
    """A bundle of format 2 has no `Appearance`, so its box sizes stand in for scale. Format 1 has no reference."""

    def __init__(self, manifest: Manifest, appearance: Appearance | None) -> None:
        self.appearance, self._reference, self._photo_size = appearance, manifest.reference, manifest.photo_size
        self._ranges = manifest.reference.ranges if manifest.reference else {}
        self._image_size = manifest.processing.image_size
        usual_enlargement = max(1, self._image_size / (manifest.photo_size or math.inf))
        self._max_enlargement = appearance.max_enlargement if appearance else _MAX_ENLARGEMENT * usual_enlargement
        self._max_gain = appearance.max_gain if appearance else _MAX_GAIN
        low, _, high = self._ranges.get("box_size", (-math.inf, 0, math.inf))
        self._knows_scale = appearance is not None or high - low < _NARROW_SIZES

    def read(self, boxes: Boxes, features: Floats | None, zoom: float) -> Reading:
        """For the boxes that are above their thresholds, in the network's pixels."""
        objects, score = len(boxes), float(boxes.scores.mean()) if boxes else 0.0
        noise = 1 / math.sqrt(max(1, objects))  # a few objects say little
        novelty = 0.0
        if self.appearance and features is not None:
            novelty = self.appearance.novelty(features) * math.sqrt(min(1, zoom))  # fewer cells vary more
        # Low scores are less likely to be chance in a photo that looks unfamiliar, or that was shrunk until it did not.
        leeway = (0.03 + 0.25 * noise) * min(max(2 * (1 - novelty), 0.2), 1) * min(1, zoom)
        low_scores = bool(boxes) and score < self._ranges.get("score", (0,))[0] - leeway
        scale, odd_size = 0.0, False
        if boxes and "box_size" in self._ranges:
            low, median, high = self._ranges["box_size"]
            size = math.log2(np.median(boxes.areas) / self._image_size**2) / 2
            slack = 0.15 + noise * min(1, high - low + 0.2)
            scale, odd_size = size - median, not low - slack < size < high + slack + 0.1
        if not (self.appearance and features is not None):
            return Reading(objects, score, scale, 0, odd_size, low_scores, trusted=False)
        box_scale, scale = scale, self.appearance.scale(features)
        limit = self.appearance.scale_limit
        if odd_size and box_scale * scale > 0:  # two signs that agree need less margin than one
            limit = min(limit, _CONFIRMED_SCALE_LIMIT)
        wrong_scale = not -limit < scale / (1 + noise**2) < max(limit, _NEAR_SCALE_LIMIT)
        # Scores vouch for a photo only in a model whose usual photos score higher than its spoiled ones.
        spoiled = self.appearance.spoiled_score
        trusted = spoiled < self._ranges["score"][0] and score >= spoiled + 0.1 * noise and not wrong_scale
        trusted &= not (odd_size or low_scores)
        return Reading(
            objects, score, scale, novelty, wrong_scale, low_scores, trusted, self.appearance.softness(features)
        )

    def is_plainly_usual(self, reading: Reading) -> bool:
        """Whether the photo's pixels need no measuring."""
        if reading.softness > _MAX_SOFTNESS:
            return False
        if reading.trusted and reading.score >= self._ranges["score"][0]:
            return True
        return reading.is_usual and 0 < reading.novelty < _NOVELTY_WORTH_A_LOOK

    def doubts(self, reading: Reading) -> bool:
        """Without features, a pass that found nothing gives no sign that the photo is usual."""
        return not reading.is_usual or not (reading.objects or self.appearance)

    def is_dark(self, image: DecodedImage) -> bool:
        brightness = measure_photo(image.pixels, image.valid)["brightness"]
        return brightness < 0.7 * self._ranges.get("brightness", (0.1,))[0]

    def warnings(
        self, image: DecodedImage, reading: Reading, zoom: float, gain: float = 1, tiled_by_request: bool = False
    ) -> tuple[PhotoWarning, ...]:
        """For a photo that was read with its light multiplied by `gain`, and with `zoom` times the usual pixels a side.

        `image` is the photo as it came, at the network's scale or less.
        """
        enlargement = zoom * self._image_size / max(image.size_wh)
        too_coarse = enlargement > max(self._max_enlargement, _TRUSTED_ENLARGEMENT * reading.trusted)
        too_dark = gain > self._max_gain and not reading.trusted
        if self.is_plainly_usual(reading) and not (too_coarse or too_dark):
            return ()
        black, white = grey_levels(image.pixels, image.valid)
        if white - black < _BLANK_LEVELS:
            return (PhotoWarning("blank", "The photo is blank. Check the lens and the light, and take it again."),)
        if too_coarse:
            return (_low_resolution(enlargement, zoom),)
        is_unsure = self.doubts(reading) or not reading.objects  # the dark may hide anything
        if too_dark or (is_unsure and (gain > 3 or self.is_dark(image))):
            return (
                PhotoWarning("dark", "The photo is too dark to count, even when brightened. Take it in more light."),
            )
        if self._reference and (found := self._spoiled(image, reading, enlargement, gain)):
            return (found,)
        if not reading.is_usual and (reading.objects or (reading.novelty > 1 and not _is_empty(image, reading))):
            is_scale = reading.wrong_scale and (tiled_by_request or not (reading.novelty > 1 or reading.low_scores))
            return (_wrong_scale(reading, tiled_by_request) if is_scale else _unfamiliar(""),)
        if reading.wrong_scale and reading.scale < 0:
            return (_wrong_scale(reading, tiled_by_request),)
        is_large = max(image.size_wh) >= 2 * (self._photo_size or math.inf)
        if is_large and zoom == 1 and not (self._knows_scale or tiled_by_request):
            message = (
                "The photo is far larger than the training photos, and this model cannot tell whether it is a "
                "mosaic. If it is, use the tile option. A model from `soyops run` tells by itself."
            )
            return (PhotoWarning("scale", message),)
        return ()

    def _spoiled(self, image: DecodedImage, reading: Reading, enlargement: float, gain: float) -> PhotoWarning | None:
        """A fault that the pixels show. A slight one counts only where the network also finds the photo unusual."""
        assert self._reference
        measures, doubted = measure_photo(image.pixels, image.valid), self.doubts(reading) or reading.novelty > 1
        (_, usual, brightest), softest = self._ranges["brightness"], self._ranges["sharpness"][0]
        is_weak = doubted or 0 < reading.score < self._ranges.get("score", (0,))[0]
        if measures["brightness"] > (usual + 0.15 if is_weak else brightest + 0.1) and _burnt_share(image) > 0.2:
            return PhotoWarning("overexposed", "The photo is overexposed. Take it again with a shorter exposure.")
        # A new background is no cause for a warning under high scores or under nothing. Poor light shifts the measure.
        is_excused = reading.trusted or gain > 1 or _is_empty(image, reading)
        colour = 0 if is_excused else self._reference.signals([Observation(measures, [])])["colour"]
        if colour > 2 or (self._ranges["green_cover"][1] > 0.05 and not is_excused and _is_grey(image.pixels)):
            return _unfamiliar(" in its colours")
        # Enlarging makes any photo softer. Grain hides blur from the pixels' measure, but not from the features.
        excused = max(0.0, math.log2(enlargement))
        is_soft = measures["sharpness"] < softest - (0.4 if doubted else 0.9) - excused
        most = _MAX_SOFTNESS_WITH_LOW_SCORES if is_weak and not reading.trusted else _MAX_SOFTNESS
        if is_soft or (reading.objects and reading.softness > most + excused / 2):
            if enlargement > 2:
                return _low_resolution(enlargement, 1)
            message = "The photo is blurred, so objects are missed. Focus, hold the camera still, and take it again."
            return PhotoWarning("blurred", message)
        if doubted and colour > 1.2:
            return _unfamiliar(" in its colours")
        return None


def _is_empty(image: DecodedImage, reading: Reading) -> bool:
    """An empty tray is unlike the training photos too, but its count of none is right. A far tray is a soft patch."""
    if reading.objects or reading.softness > 1.5 * _MAX_SOFTNESS:
        return False
    grey = cv2.cvtColor(_thumbnail(image), cv2.COLOR_RGB2GRAY)
    return bool(np.quantile(cv2.absdiff(grey, cv2.blur(grey, (9, 9))), 0.999) < _PLAIN_LEVELS)


def _thumbnail(image: DecodedImage) -> Pixels:
    return np.asarray(cv2.resize(image.pixels, (128, 128), interpolation=cv2.INTER_AREA), np.uint8)


def _is_grey(pixels: Pixels) -> bool:
    return bool(np.ptp(pixels[::16, ::16], axis=2).max() <= 2)


def _burnt_share(image: DecodedImage) -> float:
    return float((_thumbnail(image).max(axis=2) > 250).mean() / (1 if image.valid is None else image.valid.mean()))


def _low_resolution(enlargement: float, zoom: float) -> PhotoWarning:
    remedy = "Take it from nearer, or with more pixels." if zoom > 1 else "Use the full-size original."
    message = f"The photo had to be enlarged {enlargement:.0f} times, which leaves too little detail to count. {remedy}"
    return PhotoWarning("low_resolution", message)


def _wrong_scale(reading: Reading, tiled_by_request: bool) -> PhotoWarning:
    size, remedy = ("smaller", "from nearer") if reading.scale < 0 else ("larger", "from farther away")
    remedy = "Leave out the tile options, or give another tile size." if tiled_by_request else f"Take it {remedy}."
    return PhotoWarning("scale", f"Things look much {size} in this photo than in the training photos. {remedy}")


def _unfamiliar(detail: str) -> PhotoWarning:
    message = f"The photo is unlike the training photos{detail}, so its counts may be wrong."
    return PhotoWarning("unfamiliar", f"{message} Check the photo, and that this is the model for it. {_RETRAIN}")
