"""Fitting a bundle's `Appearance` to its training photos, and to nearer, farther and softer copies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import above_thresholds
from soyops.core.images import DecodedImage, Pixels, decode_image, encode_jpeg, fit_long_side, middle
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo
from soyops.inference.appearance import Appearance, FeatureRecorder
from soyops.inference.checks import grey_levels
from soyops.inference.processing import Processing, detect
from soyops.inference.runtimes import BundleRuntime

Numbers = NDArray[np.float64]
_PHOTOS, _COPIES, _FOLDS = 80, 96, 6
_BLOCKS = 3  # a side. Parts of photos are the samples, so that a few photos are enough
_SCALES = (-2.0, 1.4)  # this and softness are powers of 2
_MAX_SOFTNESS, _HARMLESS_SOFTNESS = 3.2, 1.6
_SPOILING_SCALE, _SPOILING_SOFTNESS = -1.0, 2.4
_TRIED_PHOTOS, _LEAST_SHARE_KEPT = 12, 0.85
# In medians of the left-out photos, so that one odd group among a few cannot make every photo pass for usual.
_NOVELTY_LIMITS, _MAX_SCALE_LIMIT = np.array([1.9, 2.1]), 5
_DISTANCE_RIDGE, _SCALE_RIDGE = 0.1, 0.03


class _View(NamedTuple):
    photo: Photo
    is_copy: bool = False
    scale: float = 0
    softness: float = 0  # the photo's pixels that are merged into one, across
    gain: float = 1
    grain: int = 0  # the most grey levels of noise
    darkened: float = 1  # it is saved as a JPEG with its light divided by this, and then brightened again


class _Sample(NamedTuple):
    view: _View
    blocks: Numbers  # blocks × features
    weights: Numbers  # they add up to 1
    objects: int
    mean_score: float
    levels: tuple[float, float]


def fit_appearance(
    dataset: Dataset, runtime: BundleRuntime, processing: Processing, thresholds: Sequence[float]
) -> Appearance:
    """Its limits come from groups that were left out of the fit in turn, so that they hold for new groups."""
    # Hashes stand in for a shuffle.
    photos = sorted(dataset.subset("train").photos, key=lambda photo: photo.sha256)[:_PHOTOS]

    def sampled(views: list[_View]) -> list[_Sample]:
        return list(map_in_threads(lambda view: _sample(view, runtime, processing, np.array(thresholds)), views))

    samples = sampled([*map(_View, photos), *_copies(photos)])
    originals = samples[: len(photos)]
    novelties, scales = _left_out(photos, samples)

    def withstands(**change: Any) -> bool:
        """Whether such copies keep most of the objects of their photos."""
        tried = [one for one in originals if one.objects][:_TRIED_PHOTOS]
        views = [_View(one.view.photo, True, **change) for one in tried]
        kept = (min(copy.objects, one.objects) for copy, one in zip(sampled(views), tried, strict=True))
        return sum(kept) >= _LEAST_SHARE_KEPT * sum(one.objects for one in tried)

    enlargement = 3.5 if withstands(softness=math.log2(3)) else 2.5 if withstands(softness=1) else 1.6
    usual_enlargement = np.quantile([processing.image_size / max(photo.size_wh) for photo in photos], 0.98)
    spoiled = [one for one in samples if one.view.scale < _SPOILING_SCALE or one.view.softness > _SPOILING_SOFTNESS]
    model, (black, white) = _fit(samples), np.median([one.levels for one in originals], axis=0)
    return replace(
        model,
        whitening=model.whitening
        / max(np.clip(1.2 * np.quantile(novelties, 0.95), *_NOVELTY_LIMITS * np.median(novelties)), 1e-6),
        scale_limit=float(
            np.clip(min(1.6 * np.quantile(scales, 0.95), _MAX_SCALE_LIMIT * np.median(scales)), 0.45, 0.9)
        ),
        spoiled_score=float(np.quantile([one.mean_score for one in spoiled if one.objects] or [0], 0.9)),
        black=float(black),
        white=float(white),
        max_enlargement=max(enlargement, 1.5 * float(usual_enlargement)),
        max_gain=16 if withstands(darkened=10) else 6,
    )


def _left_out(photos: Sequence[Photo], samples: Sequence[_Sample]) -> tuple[list[float], list[float]]:
    """Each photo's novelty and error of scale, by a model that has not seen its group."""
    groups = sorted({photo.group for photo in photos})
    fold_of = {photo.sha256: groups.index(photo.group) % _FOLDS for photo in photos}
    if len(groups) == 1:
        fold_of = {photo.sha256: place % _FOLDS for place, photo in enumerate(photos)}
    novelties, scales = [], []
    for fold in set(fold_of.values()):
        model = _fit([one for one in samples if fold_of[one.view.photo.sha256] != fold] or samples)
        originals = (one for one in samples if not one.view.is_copy)
        left_out = [
            (one.weights @ one.blocks).astype(np.float32) for one in originals if fold_of[one.view.photo.sha256] == fold
        ]
        novelties += [model.novelty(features) for features in left_out]
        scales += [abs(model.scale(features)) for features in left_out]
    return novelties, scales


def _copies(photos: Sequence[Photo]) -> list[_View]:
    """Softness varies apart from scale. Otherwise blur would be taken for nearness."""
    random = np.random.default_rng(0)
    scales, gains = random.permutation(np.linspace(*_SCALES, _COPIES)), random.uniform(0.7, 1.1, _COPIES)
    grains = random.choice([0, 0, 3, 6], _COPIES)
    softnesses = np.linspace(-2, _MAX_SOFTNESS, _COPIES).clip(0)
    changes = zip(scales.tolist(), softnesses.tolist(), gains.tolist(), grains.tolist(), strict=True)
    return [_View(photos[place % len(photos)], True, *change) for place, change in enumerate(changes)]


def _pixels_of(view: _View, processing: Processing) -> Pixels:
    """A copy has its photo's shape. Where the photo was shrunk, it is repeated to fill that."""
    pixels = fit_long_side(decode_image(view.photo.path, processing.image_size), processing.image_size)
    pixels = middle(pixels, processing.tiling.size) if processing.tiling else pixels
    if not view.is_copy:
        return pixels
    if view.darkened > 1:
        dark = decode_image(encode_jpeg(np.asarray(cv2.convertScaleAbs(pixels, alpha=1 / view.darkened), np.uint8), 92))
        pixels = np.asarray(cv2.convertScaleAbs(dark.pixels, alpha=view.darkened), np.uint8)
    height, width = pixels.shape[:2]
    for exponent, method in ((min(view.scale, -view.softness), cv2.INTER_AREA), (view.scale, cv2.INTER_LINEAR)):
        size_wh = [math.ceil(side * 2**exponent) for side in (width, height)]
        pixels = np.asarray(cv2.resize(pixels, size_wh, interpolation=method), np.uint8)
    repeats = math.ceil(2**-view.scale)
    pixels = np.tile(pixels, (repeats, repeats, 1))
    top, left = (len(pixels) - height) // 2, (pixels.shape[1] - width) // 2
    pixels = pixels[top : top + height, left : left + width]
    noise = np.random.default_rng(0).integers(0, 2 * view.grain + 1, pixels.shape, np.uint8)
    return np.asarray(cv2.addWeighted(pixels, view.gain, noise, 1, -view.grain), np.uint8)


def _sample(view: _View, runtime: BundleRuntime, processing: Processing, thresholds: Numbers) -> _Sample:
    pixels, recorder = _pixels_of(view, processing), FeatureRecorder(runtime, thresholds)
    height, width = pixels.shape[:2]
    whole = processing.model_copy(update={"image_size": max(height, width), "tiling": None})
    found = above_thresholds(
        detect(DecodedImage(pixels, (width, height)), recorder, whole, thresholds.min()), thresholds
    )
    assert recorder.latest
    features, weights = recorder.latest[0], recorder.latest[1][..., None] + 1e-9
    cells = np.dstack([features * weights, weights])
    rows = np.array_split(cells, min(_BLOCKS, len(cells)))
    blocks = [block for row in rows for block in np.array_split(row, min(_BLOCKS, row.shape[1]), axis=1)]
    sums = np.array([block.sum(axis=(0, 1)) for block in blocks], np.float64)
    mean_score = float(found.scores.mean()) if found else 0.0
    means, shares = sums[:, :-1] / sums[:, -1:], sums[:, -1] / weights.sum()
    return _Sample(view, means, shares, len(found), mean_score, grey_levels(pixels))


def _fit(samples: Sequence[_Sample]) -> Appearance:
    """Scale and softness are ridge regressions on every copy. What is familiar leaves out the softest."""
    sharp = [one for one in samples if one.view.softness <= _HARMLESS_SOFTNESS]
    centre, _, covariance = _moments(sharp, _DISTANCE_RIDGE)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    mean, weighted, covariance = _moments(samples, _SCALE_RIDGE)
    targets = np.array([(one.view.scale, one.view.softness) for one in samples], np.float64)
    slopes = np.linalg.solve(covariance, weighted @ targets.repeat([len(one.blocks) for one in samples], axis=0)).T
    intercepts = targets.mean(axis=0) - slopes @ mean
    return Appearance(
        centre.astype(np.float32),
        whitening.astype(np.float32),
        slopes.astype(np.float32),
        intercepts.astype(np.float32),
    )


def _moments(samples: Sequence[_Sample], ridge: float) -> tuple[Numbers, Numbers, Numbers]:
    """The blocks' mean, their weighted deviations from it (features × blocks), and their covariance with a ridge."""
    blocks, weights = np.vstack([one.blocks for one in samples]), np.concatenate([one.weights for one in samples])
    mean = weights @ blocks / len(samples)
    weighted = (blocks - mean).T * weights / len(samples)
    covariance = weighted @ (blocks - mean)
    spreads = np.sqrt(covariance.diagonal())
    return mean, weighted, covariance + ridge * np.diag((spreads + spreads.mean() / 5 + 1e-6) ** 2)
