"""Puts a file's boxes on the photo as it is shown: the right frame, corners in order, inside the edges."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from soyops.core.outlines import Outlines, cut_to
from soyops.data.formats.labels import Labels
from soyops.data.inspection import PhotoFacts
from soyops.data.problems import Problem
from soyops.data.store import DECIMALS

Frame = Literal["shown", "stored"]
_MAX_OVERHANG = 0.25  # of the photo's side: past it, the box was not drawn on this photo
# From the stored frame to the shown one, by EXIF orientation: swap the axes, then mirror x, then mirror y.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


def evident_frame(labels: Labels, facts: PhotoFacts) -> Frame | None:
    """The frame that a turned photo's labels were drawn in, where they tell."""
    if facts.orientation < 5 or facts.width == facts.height:
        return None
    if labels.recorded_wh:
        return "stored" if labels.recorded_wh == (facts.height, facts.width) else "shown"
    if labels.normalised or not labels.corners:
        return None
    right, bottom = max(labels.corners[0::2]), max(labels.corners[1::2])
    fits_shown = right <= facts.width * 1.02 and bottom <= facts.height * 1.02
    fits_stored = right <= facts.height * 1.02 and bottom <= facts.width * 1.02
    return None if fits_shown == fits_stored else "shown" if fits_shown else "stored"


def place_boxes(
    labels: Labels, facts: PhotoFacts, frame: Frame, problems: list[Problem]
) -> tuple[NDArray[np.float64], int]:
    """The corners in pixels of the shown photo, and how many boxes were clipped. Faults go to `problems`."""
    width, height = _drawn_size(facts, frame)
    points = np.array(labels.corners, np.float64).reshape(-1, 2, 2)
    if not len(points):
        return points.reshape(0, 4), 0
    if labels.recorded_wh not in (None, (width, height)) and not _is_scaled_share(labels, width, height):
        recorded = "{:g} × {:g}".format(*labels.recorded_wh or ())
        message = (
            f"it was drawn on a photo of {recorded}, but {labels.photo} is {width} × {height}. Use the photo that "
            "was labelled, or correct the recorded size and the boxes."
        )
        problems.append(labels.problem("size mismatch", message))
        return points.reshape(-1, 4), 0
    if not labels.normalised and points.max() <= 1 and min(width, height) > 2:
        message = f"every corner on {labels.photo} is between 0 and 1, but this format holds pixels. Scale them up."
        problems.append(labels.problem("normalised values in a pixel file", message, labels.places[0]))
    size = np.array([facts.width, facts.height], np.float64)
    points = np.sort(_as_shown(points, labels, facts, frame), axis=1).round(DECIMALS)
    inside = np.minimum(np.maximum(points, 0), size)
    clipped = 0
    if (inside != points).any() or (inside[:, 1] <= inside[:, 0]).any():
        overhang = np.abs(inside - points)
        clipped = int((overhang > 0.05).any(axis=(1, 2)).sum())  # less is the rounding of a normalised file
        is_flat = (points[:, 1] - points[:, 0]).min(axis=1) <= 0
        is_outside = (inside[:, 1] <= inside[:, 0]).any(axis=1) | (overhang > _MAX_OVERHANG * size).any(axis=(1, 2))
        for row in np.flatnonzero(is_flat | is_outside):
            box = "the box ({:g}, {:g}, {:g}, {:g})".format(*points[row].ravel())
            kind, cause = (
                ("box without area", f"on {labels.photo} has no area")
                if is_flat[row]
                else ("box outside photo", f"lies outside {labels.photo}, which is {facts.width} × {facts.height}")
            )
            problems.append(labels.problem(kind, f"{box} {cause}. Redraw or remove it.", labels.places[row]))
    return inside.reshape(-1, 4), clipped


def place_outlines(labels: Labels, facts: PhotoFacts, frame: Frame) -> Outlines | None:
    if not any(labels.outlines):
        return None
    outlines = Outlines.of(labels.outlines)
    outlines = outlines.moved_to(points := _as_shown(outlines.points, labels, facts, frame).round(DECIMALS))
    if (points < 0).any() or (points > (facts.width, facts.height)).any():
        outlines = Outlines.of([cut_to(rings, (facts.width, facts.height)) for rings in outlines.rings()])
    return outlines.moved_to(outlines.points.round(DECIMALS))


def _drawn_size(facts: PhotoFacts, frame: Frame) -> tuple[int, int]:
    is_swapped = frame == "stored" and facts.orientation in _TURNS and _TURNS[facts.orientation][0]
    return (facts.height, facts.width) if is_swapped else (facts.width, facts.height)


def _as_shown(points: NDArray[np.float64], labels: Labels, facts: PhotoFacts, frame: Frame) -> NDArray[np.float64]:
    if labels.normalised:
        points = points * _drawn_size(facts, frame)
    if frame == "shown" or facts.orientation not in _TURNS:
        return points
    swap, *mirrors = _TURNS[facts.orientation]
    points = points[..., ::-1] if swap else points
    return np.where(mirrors, (facts.width, facts.height) - points, points)


def _is_scaled_share(labels: Labels, width: int, height: int) -> bool:
    """Shares of the sides hold for any scaled copy of the photo."""
    recorded_width, recorded_height = labels.recorded_wh or (width, height)
    return labels.normalised and abs(recorded_width * height / (recorded_height * width) - 1) < 0.01
