"""How the camera moved between two frames, as a homography between small grey copies of them."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.images import Pixels, fitted_size

Matrix = NDArray[np.float64]  # 3 × 3, or a stack of those
_SIDE = 400
_CORNERS, _KEYPOINTS, _SAMPLED = 160, 600, 4
_MIN_INLIERS, _INLIERS_FOR_PERSPECTIVE = 12, 40
_MIN_INLIER_SHARE = 0.4
_TOLERANCE = 2.0  # pixels
_MIN_LIKENESS = 0.4
_MAX_AREA_CHANGE = 4
_COARSE = 4


class Thumbnail:
    """Its contrast is fixed, so that a change of exposure does not look like motion."""

    def __init__(self, pixels: Pixels) -> None:
        self.size_wh = fitted_size((pixels.shape[1], pixels.shape[0]), _SIDE)
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        while grey.shape[1] >= 2 * self.size_wh[0] and len(grey) > 1:  # halving is much faster than other factors
            grey = cv2.resize(grey, (grey.shape[1] // 2, len(grey) // 2), interpolation=cv2.INTER_AREA)
        grey = cv2.resize(grey, self.size_wh, interpolation=cv2.INTER_LINEAR)
        mean, spread = (float(value.item()) for value in cv2.meanStdDev(grey))
        gain = 45 / max(spread, 5)
        self.grey = cv2.addWeighted(grey, gain, grey, 0, 128 - gain * mean)

    @cached_property
    def corners(self) -> NDArray[np.float64]:
        found = cv2.goodFeaturesToTrack(self.grey, _CORNERS, 0.01, 12)
        return np.empty((0, 2)) if found is None else found.reshape(-1, 2).astype(np.float64)

    @cached_property
    def keypoints(self) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """Their places and their descriptors."""
        found, descriptors = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.02).detectAndCompute(self.grey, None)
        places = np.array([one.pt for one in found]).reshape(-1, 2)
        return places, np.asarray(descriptors if found else np.empty((0, 128)), np.uint8)

    @cached_property
    def coarse(self) -> Any:
        size_wh = [math.ceil(side / _COARSE) for side in self.size_wh]
        return cv2.resize(self.grey, size_wh, interpolation=cv2.INTER_AREA)


class Motion(NamedTuple):
    matrix: Matrix  # from the first frame's pixels to the second's
    likeness: float  # the correlation of what both show, once they are aligned


def project(points: NDArray[np.float64], matrix: Matrix) -> NDArray[np.float64]:
    """A point that falls behind the camera ends up far outside the picture."""
    moved = points @ matrix[..., :2].swapaxes(-1, -2) + matrix[..., None, :, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)


def is_inside(points: NDArray[np.float64], size_wh: tuple[int, int], margin: float = 0) -> NDArray[np.bool_]:
    x, y = points[..., 0], points[..., 1]
    return (x >= margin) & (y >= margin) & (x <= size_wh[0] - margin) & (y <= size_wh[1] - margin)


def follow(first: Thumbnail, second: Thumbnail, guess: Matrix) -> Motion | None:
    """By optical flow, which is quick, but needs a guess that is right within about a tenth of the picture."""
    corners = first.corners[is_inside(project(first.corners, guess), second.size_wh, 4)]
    if len(corners) < _MIN_INLIERS:
        return None
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpPerspective(second.grey, guess, first.size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    start = corners.astype(np.float32)
    stop_at = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first.grey, aligned, start, start.copy(), winSize=(16, 16), maxLevel=3, criteria=stop_at
    )
    kept = found.ravel() > 0
    ends = project(np.asarray(moved, np.float64).reshape(-1, 2)[kept], guess)
    return _fitted(first, second, corners[kept], ends, _MIN_INLIER_SHARE * len(corners))


def match(first: Thumbnail, second: Thumbnail) -> Motion | None:
    """By SIFT keypoints, which is slower, but needs no guess."""
    (starts, ours), (ends, theirs) = first.keypoints, second.keypoints
    clear = _partners(ours, theirs)
    return _fitted(first, second, starts[list(clear.values())], ends[list(clear)], 0)


def shared_keypoints(first: Thumbnail, second: Thumbnail) -> int:
    """Of a sample of the first's, how many have one clear partner. It is a quick sign of whether to try `match`."""
    return len(_partners(first.keypoints[1][::_SAMPLED], second.keypoints[1]))


def _partners(ours: NDArray[np.uint8], theirs: NDArray[np.uint8]) -> dict[int, int]:
    """Our row for each of theirs that is clearly the nearest to one of ours."""
    if min(len(ours), len(theirs)) < _MIN_INLIERS:
        return {}
    nearest = cv2.BFMatcher().knnMatch(ours.astype(np.float32), theirs.astype(np.float32), 2)
    return {best.trainIdx: best.queryIdx for best, second in nearest if best.distance < 0.8 * second.distance}


def _fitted(
    first: Thumbnail, second: Thumbnail, starts: NDArray[np.float64], ends: NDArray[np.float64], min_inliers: float
) -> Motion | None:
    """Perspective needs many points from much of the picture. Otherwise the camera only shifts, turns and nears."""
    if len(starts) < (needed := max(_MIN_INLIERS, min_inliers)):
        return None
    matrix, inliers = cv2.findHomography(starts, ends, cv2.RANSAC, _TOLERANCE, maxIters=500)
    used = starts[inliers.ravel() > 0] if matrix is not None else starts[:0]
    if len(used) < _INLIERS_FOR_PERSPECTIVE or (np.ptp(used, axis=0) < 0.4 * np.array(first.size_wh)).any():
        affine, inliers = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=1.5 * _TOLERANCE)
        if affine is None:
            return None
        matrix = np.vstack([affine, [0, 0, 1]])
    matrix = np.asarray(matrix, np.float64)
    if np.count_nonzero(inliers) < needed or not is_plausible(matrix, first.size_wh):
        return None
    likeness = _likeness(first, second, matrix)
    return Motion(matrix, likeness) if likeness >= _MIN_LIKENESS else None


def is_plausible(matrix: Matrix, size_wh: tuple[int, int]) -> bool:
    """Whether the picture stays unfolded, and of about its size."""
    outline = project(np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64) * size_wh, matrix).astype(np.float32)
    change = cv2.contourArea(outline, oriented=True) / math.prod(size_wh)
    return 1 / _MAX_AREA_CHANGE < change < _MAX_AREA_CHANGE and cv2.isContourConvex(outline)


def _likeness(first: Thumbnail, second: Thumbnail, matrix: Matrix) -> float:
    scale, shape = np.diag([_COARSE, _COARSE, 1.0]), first.coarse.shape[::-1]
    coarse, flags = np.linalg.inv(scale) @ matrix @ scale, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned, cover = (
        cv2.warpPerspective(one, coarse, shape, flags=flags)
        for one in (second.coarse, np.full_like(second.coarse, 255))
    )
    ours, theirs = (one[cover == 255].astype(np.float64) for one in (first.coarse, aligned))
    if len(ours) < 50:
        return 0.0
    return float(((ours - ours.mean()) * (theirs - theirs.mean())).mean() / max(ours.std() * theirs.std(), 1))
