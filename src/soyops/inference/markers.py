"""Finding the marker sheet in a photo, and with it the way from pixels to millimetres."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, fit_long_side
from soyops.core.measures import Floats, areas, photo_corners, projected
from soyops.core.outlines import Outlines, Points
from soyops.inference.adaptation import FittedImage
from soyops.inference.checks import PhotoWarning
from soyops.inference.sheet import DICTIONARY, LAYOUTS

_SEARCH_SIDE = 2000
_CORNER_NOISE = 0.3  # in pixels of the search, at the least
_MAX_MISFIT_MM = 0.6
_MAX_SCALE_ERROR = 0.01
_REFITS = 24


@dataclass(frozen=True)
class SheetView:
    """The markers' corners, markers × 4 × 2, in the full-size photo and on the sheet."""

    size_wh: tuple[int, int]
    seen: Points = field(default_factory=lambda: np.zeros((0, 4, 2)))
    printed: Points = field(default_factory=lambda: np.zeros((0, 4, 2)))
    to_mm: Floats | None = None  # a homography; None without a usable scale

    @classmethod
    def find(cls, image: DecodedImage) -> "SheetView":
        corners = _detect(image)
        markers = max((layout.markers for layout in LAYOUTS), key=lambda own: sum(one in own for one, _ in corners))
        if not (pairs := [(seen, markers[number]) for number, seen in corners if number in markers]):
            return cls(image.size_wh)
        seen, printed = (np.array(side) for side in zip(*pairs, strict=True))
        to_mm = _fit(seen, printed)
        depths = photo_corners(image.size_wh) @ to_mm[2, :2] + to_mm[2, 2]
        return cls(image.size_wh, seen, printed, to_mm if (depths > 0).all() else None)  # or it shows the horizon

    @property
    def ground_width(self) -> float:
        """That of a photo from straight above that shows as much ground, in metres. NaN without a scale."""
        if self.to_mm is None:
            return math.nan
        area = areas(Outlines.of([[projected(photo_corners(self.size_wh), self.to_mm)]]))[0]
        return math.sqrt(area * self.size_wh[0] / self.size_wh[1]) / 1000

    def is_on_a_marker(self, boxes: Boxes) -> NDArray[np.bool_]:
        """A marker with an object on it is not found, so no object is lost."""
        low, high = (bound(self.seen, axis=1) for bound in (np.min, np.max))
        near = ((_middles(boxes)[:, None] >= low) & (_middles(boxes)[:, None] <= high)).all(axis=2)
        on = np.zeros(len(boxes), bool)
        for row, marker in np.argwhere(near).tolist():
            middle = _middles(boxes)[row].tolist()
            on[row] |= cv2.pointPolygonTest(self.seen[marker].astype(np.float32), middle, False) >= 0
        return on

    def warnings(self, boxes: Boxes) -> tuple[PhotoWarning, ...]:
        if not len(self.seen):
            message = "No marker was found, so it has no scale. Show the whole sheet of `soyops sheet`, sharp and lit."
            return (PhotoWarning("no_marker", message),)
        if self.to_mm is None:
            message = "The markers give no scale. Show one whole sheet, lying flat, and hold the camera above it."
            return (PhotoWarning("no_marker", message),)
        misfit = _root_mean_square(projected(self.seen, self.to_mm) - self.printed)
        noise = _CORNER_NOISE * max(1, max(self.size_wh) / _SEARCH_SIDE)
        in_pixels = _root_mean_square(projected(self.printed, np.linalg.inv(self.to_mm)) - self.seen)
        if misfit > _MAX_MISFIT_MM and in_pixels > 2 * noise:
            message = (
                f"The markers are {misfit:.1f} mm from their places on a flat sheet, so sizes may be wrong. "
                "Show only one sheet, flatten it, and do not use a wide-angle lens."
            )
        elif (error := self._scale_error(boxes, max(noise, in_pixels))) > _MAX_SCALE_ERROR:
            message = (
                f"With {len(self.seen)} of the sheet's 6 markers, sizes may be off by {min(error, 1):.0%} or more. "
                "Keep all the markers in view, and lay the objects on or near the sheet."
            )
        else:
            return ()
        return (PhotoWarning("doubtful_marker", message),)

    def _scale_error(self, boxes: Boxes, noise: float) -> float:
        """How much a length changes, where the objects are, when the corners are moved by their noise."""
        places = _middles(boxes) if boxes else photo_corners(self.size_wh)
        shaken = self.seen + np.random.default_rng(0).normal(0, noise, (_REFITS, *self.seen.shape))
        steps = np.array(
            [projected(places[:, None] + [(0, 0), (1, 0), (0, 1)], _fit(one, self.printed)) for one in shaken]
        )
        lengths = np.linalg.norm(steps[:, :, 1:] - steps[:, :, :1], axis=3)
        return float(np.quantile((lengths.std(axis=0) / lengths.mean(axis=0)).max(axis=1), 0.9))


def _detect(image: DecodedImage) -> list[tuple[int, Points]]:
    side = min(_SEARCH_SIDE, max(image.size_wh))
    if isinstance(image, FittedImage) and image.decode_again and max(image.pixels.shape) != side:
        image = image.decode_again(side)
    grey = cv2.cvtColor(fit_long_side(image, side), cv2.COLOR_RGB2GRAY)
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    corners, numbers, _ = cv2.aruco.ArucoDetector(DICTIONARY, parameters).detectMarkers(grey)
    scale = np.divide(image.size_wh, grey.shape[::-1])
    # OpenCV counts from the middle of the first pixel.
    return [(int(numbers.flat[row]), (one.reshape(4, 2) + 0.5) * scale) for row, one in enumerate(corners)]


def _fit(seen: Points, printed: Points) -> Floats:
    homography = cv2.findHomography(seen.reshape(-1, 2), printed.reshape(-1, 2))[0]
    return np.zeros((3, 3)) if homography is None else np.asarray(homography, np.float64)


def _middles(boxes: Boxes) -> Points:
    return (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2


def _root_mean_square(offsets: Points) -> float:
    return float(np.sqrt(np.square(offsets).sum(axis=-1).mean()))
