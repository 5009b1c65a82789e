"""Whether two photos overlap: local features align them, and then the labelled objects must look the same."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.images import ImageSource, Pixels, decode_image, fit_long_side

_SIDE = 320  # photos are compared at this size, and the pixels below are its pixels
_MARGIN = 13  # ORB finds nothing near an edge, which is where tiles overlap, so the photo is padded
_MIN_MATCHES = 6
_SURE_MATCHES = 12  # enough where the shared part has no objects to confirm it
_MANY_MATCHES = 30  # more than two objects that merely look alike give
_MANY_OBJECTS = 5  # more than lie alike by chance
_MIN_TEXTURE = 1.5  # grey levels: a plainer background fits at any shift
_TOLERANCE = 5  # pixels, in aligning
_PARALLAX = 8  # pixels: plants stand above the ground, and shift against it
_MAX_OBJECTS = 6  # compared, of each photo's
_MAX_DIFFERENCE = 0.5  # 0 for equal patches, and about 1 for unrelated ones
_MAX_MOVED_DIFFERENCE = 0.9  # of a plant that is seen from another side
_SAME_PIXELS = 0.03  # what scaling and JPEG leave between two tiles of one photo
_MIN_SHARE = 0.025  # of a photo, to tell anything from
_SAME_VIEW = 0.85  # the shared part of a second shot

type Corners = NDArray[np.int64]
type Mask = NDArray[np.uint8]
type Points = NDArray[np.float32]
type Transform = NDArray[np.float64]  # 2 × 3


class Overlap(IntEnum):
    NONE = 0
    SAME_VIEW = 1
    MOVED = 2  # as between the frames of a video
    CUT = 3  # from one photo, as tiles are


class View(NamedTuple):
    """A photo at a small size, with its objects and its features."""

    pixels: Pixels
    xyxy: NDArray[np.float64]
    points: Points
    descriptors: NDArray[np.uint8]


class _Aligned(NamedTuple):
    """Two photos in the frame of the second."""

    first: Pixels
    second: Pixels
    shared: Mask
    mine: Corners  # the objects of each, in the shared part
    theirs: Corners
    matches: int  # of features


def overlap_scores(thumbnails: NDArray[np.uint8], pairs: NDArray[np.intp]) -> NDArray[np.float32]:
    """How well pairs of thumbnails correlate at their best shift. It is cheap, and only ranks pairs for `compare`."""
    side = thumbnails.shape[1]
    grey = thumbnails[..., 1].astype(np.float32)
    detail = grey - np.array([cv2.blur(one, (3, 3), borderType=cv2.BORDER_REFLECT) for one in grey])
    detail /= np.abs(detail) + np.abs(detail).mean(axis=(1, 2), keepdims=True) + 1e-3  # no one bright spot decides
    # NumPy's transforms are slower than OpenCV's, and SciPy's are slow to import.
    spectra = list(map(cv2.dft, np.pad(detail, ((0, 0), (0, side), (0, side)))))
    products = (cv2.mulSpectrums(spectra[first], spectra[second], 0, conjB=True) for first, second in pairs.tolist())
    sums = np.array([cv2.idft(product, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT) for product in products])
    shared = np.maximum(side - np.abs(np.fft.fftfreq(2 * side, 1 / (2 * side))), 1).astype(np.float32)  # at each shift
    return np.asarray((sums / np.sqrt(shared[:, None] * shared)).max(axis=(1, 2)))


def read_view(photo: ImageSource, boxes: Boxes, features: int) -> View:
    image = decode_image(photo, _SIDE)
    side = min(_SIDE, max(image.size_wh))
    pixels = fit_long_side(image, side)
    grey = np.pad(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _MARGIN, "edge")
    finder = cv2.ORB.create(features, 1.25, 4, 18, scoreType=cv2.ORB_FAST_SCORE, patchSize=25, fastThreshold=12)
    keypoints, descriptors = finder.detectAndCompute(grey, None)
    points = np.asarray(cv2.KeyPoint.convert(keypoints), np.float32).reshape(-1, 2) - _MARGIN
    return View(pixels, boxes.xyxy * side / max(image.size_wh), points, np.asarray(descriptors))


def compare(first: View, second: View) -> Overlap:
    """Trays on one cloth align as well as frames of a video do, and so do a ruler and a rig. Only objects count."""
    size_wh = second.pixels.shape[1::-1]
    for transform, matches in _alignments(first, second):
        shared = np.asarray(cv2.warpAffine(np.ones(first.pixels.shape[:2], np.uint8), transform, size_wh), np.uint8)
        if (share := cv2.countNonZero(shared) / shared.size) < _MIN_SHARE:
            continue
        mine, theirs = _shared_objects(_carry(first.xyxy, transform), shared), _shared_objects(second.xyxy, shared)
        carried = np.asarray(
            cv2.warpAffine(first.pixels, transform, size_wh, borderMode=cv2.BORDER_REPLICATE), np.uint8
        )
        if overlap := _judge(_Aligned(carried, second.pixels, shared, mine, theirs, matches), share < _SAME_VIEW):
            return overlap
    return Overlap.NONE


def _alignments(first: View, second: View) -> Iterator[tuple[Transform, int]]:
    """Up to two, each with its number of matches, since a rig in view stands still while the ground moves."""
    if min(len(first.points), len(second.points)) < _MIN_MATCHES:
        return
    distances, nearest = cv2.batchDistance(
        first.descriptors, second.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    distinct = np.flatnonzero(distances[:, 0] < 0.85 * distances[:, 1])
    distinct = distinct[np.argsort(distances[distinct, 0], kind="stable")]
    targets, once = np.unique(nearest[distinct, 0], return_index=True)
    mine, theirs = first.points[distinct[once]], second.points[targets]
    for _ in range(2):
        if len(mine) < _MIN_MATCHES:
            return
        transform, agreeing = cv2.estimateAffinePartial2D(mine, theirs, ransacReprojThreshold=_TOLERANCE, maxIters=300)
        if transform is None or (matches := int(agreeing.sum())) < _MIN_MATCHES:
            return
        if matches >= _SURE_MATCHES:  # enough to fit a tilted camera, or frames that were stretched to a square
            transform = _refined(np.asarray(transform), mine, theirs)
        if all(0.4 < scale < 2.5 for scale in np.linalg.svd(transform[:, :2], compute_uv=False)):
            yield np.asarray(transform), matches
        others = agreeing.ravel() == 0
        mine, theirs = mine[others], theirs[others]


def _refined(transform: Transform, mine: Points, theirs: Points) -> Transform:
    near = np.linalg.norm(mine @ transform[:, :2].T + transform[:, 2] - theirs, axis=1) < 3 * _TOLERANCE
    refined, _ = cv2.estimateAffine2D(mine[near], theirs[near], ransacReprojThreshold=_TOLERANCE / 2, maxIters=100)
    return transform if refined is None else np.asarray(refined)


def _carry(xyxy: NDArray[np.float64], transform: Transform) -> NDArray[np.float64]:
    corners = xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ transform[:, :2].T + transform[:, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _shared_objects(xyxy: NDArray[np.float64], shared: Mask) -> Corners:
    """The boxes, with a pixel around them, as far as both photos show them."""
    left, top, width, height = cv2.boundingRect(shared)
    cut = np.clip(xyxy + np.array([-1, -1, 1, 1]), [left, top] * 2, [left + width, top + height] * 2).round()
    cut = cut[(cut[:, 2:] - cut[:, :2]).min(axis=1) >= 3].astype(np.int64)
    return np.asarray(cut[shared[(cut[:, 1] + cut[:, 3]) // 2, (cut[:, 0] + cut[:, 2]) // 2] > 0])


def _judge(aligned: _Aligned, moved: bool) -> Overlap:
    """Most objects must differ little, and not far more than their background does."""
    first, second, shared, mine, theirs, matches = aligned
    exposure = np.divide(cv2.mean(second, shared)[:3], np.maximum(cv2.mean(first, shared)[:3], 1))
    first = np.asarray(cv2.GaussianBlur(cv2.transform(first, np.diag(exposure)), (3, 3), 0))
    second = np.asarray(cv2.GaussianBlur(second, (3, 3), 0))
    background = shared.copy()
    for x1, y1, x2, y2 in np.vstack([mine, theirs]).tolist():
        background[y1:y2, x1:x2] = 0
    around = _difference(first, second, background) if cv2.countNonZero(background) > 100 else 1
    background_fits = around < _MAX_MOVED_DIFFERENCE and _is_textured(second, background)
    needed = _SURE_MATCHES if min(len(mine), len(theirs)) >= _MANY_OBJECTS else _MANY_MATCHES
    if not background_fits and matches < needed:
        return Overlap.NONE  # any one seed can be laid on any other
    if not len(mine) + len(theirs):
        difference, limit = around, _MAX_DIFFERENCE if moved and matches >= _SURE_MATCHES else -1
    elif moved and background_fits and _coincide(mine, theirs):  # each plant is seen from another side
        difference = _object_difference(aligned._replace(first=first, second=second), _PARALLAX)
        limit = min(_MAX_MOVED_DIFFERENCE, 0.15 + 5 * around)
    else:
        difference = _object_difference(aligned._replace(first=first, second=second))
        limit = min(_MAX_DIFFERENCE, 0.15 + 3 * around)
    if difference > limit:
        return Overlap.NONE
    return Overlap.SAME_VIEW if not moved else Overlap.CUT if difference < _SAME_PIXELS else Overlap.MOVED


def _is_textured(pixels: Pixels, mask: Mask) -> bool:
    green = cv2.extractChannel(pixels, 1)
    away_from_objects = cv2.erode(mask, np.ones((7, 7), np.uint8))
    return cv2.mean(cv2.absdiff(green, cv2.blur(green, (7, 7))), away_from_objects)[0] >= _MIN_TEXTURE


def _object_difference(aligned: _Aligned, parallax: int = 0) -> float:
    """The median, with each object at the small shift that fits it best."""
    differences = []
    for x1, y1, x2, y2 in np.vstack([_sample(aligned.mine), _sample(aligned.theirs)]).tolist():
        reach = parallax or min(_TOLERANCE, (x2 - x1) // 4, (y2 - y1) // 4)
        patch = aligned.first[y1:y2, x1:x2]
        near = aligned.second[max(0, y1 - reach) : y2 + reach, max(0, x1 - reach) : x2 + reach]
        x, y = cv2.minMaxLoc(cv2.matchTemplate(near[..., 1], patch[..., 1], cv2.TM_SQDIFF))[2]
        differences.append(_difference(patch, near[y : y + y2 - y1, x : x + x2 - x1], aligned.shared[y1:y2, x1:x2]))
    return float(np.median(differences))


def _sample(corners: Corners) -> Corners:
    return corners[:: len(corners) // (_MAX_OBJECTS + 1) + 1]


def _coincide(mine: Corners, theirs: Corners) -> bool:
    if not len(mine) or not len(theirs):
        return False
    ious = [
        pairwise_iou(Boxes(some, [0] * len(some)), Boxes(others, [0] * len(others))).max(axis=1)
        for some, others in ((_sample(mine), theirs), (_sample(theirs), mine))
    ]
    return bool(np.median(np.concatenate(ious)) >= 0.3)


def _difference(first: Pixels, second: Pixels, mask: Mask) -> float:
    """The mean squared difference, as a share of the two patches' variance and a sensor's noise."""
    variance = sum(float(np.square(cv2.meanStdDev(one, mask=mask)[1]).sum()) for one in (first, second))
    return cv2.norm(first, second, cv2.NORM_L2SQR, mask) / cv2.countNonZero(mask) / (variance + 12)
