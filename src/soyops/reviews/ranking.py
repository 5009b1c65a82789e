"""The order of a queue: the most informative photos first, with a random test photo at every fourth place."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels
from soyops.data.dataset import Photo
from soyops.data.inspection import PhotoFacts
from soyops.data.similarity import find_near_duplicates
from soyops.inference.bundle import Manifest
from soyops.inference.drift import measure_photo, observe
from soyops.inference.prediction import Prediction
from soyops.reviews.field_split import TEST_SHARE
from soyops.reviews.queue import Contents, Queue
from soyops.reviews.records import Capture, as_boxes

_DOUBT_REACH = 0.25  # a score this far from its threshold is no longer in doubt
_FULL_DRIFT = 2


@dataclass(frozen=True)
class Ranking:
    waiting: list[str]
    skipped: list[str]  # near-duplicates, and the frames between a video's stretches


def informativeness_of(pixels: Pixels, prediction: Prediction, manifest: Manifest) -> dict[str, float]:
    seen = Boxes.join([prediction.boxes, prediction.near_misses or Boxes()])
    thresholds = np.array([manifest.thresholds[name] for name in manifest.classes])[seen.class_ids]
    doubts = (1 - np.abs(seen.scores - thresholds) / _DOUBT_REACH).clip(0)
    reasons = {"doubtful scores": doubts.sum() / (len(seen) + 1)}
    if reference := manifest.reference:
        rarities = (1 - np.array(reference.class_shares) * len(manifest.classes)).clip(0)[seen.class_ids]
        reasons["a rare class"] = (rarities * (seen.scores / thresholds).clip(0, 1)).max(initial=0)
        observation = observe(measure_photo(pixels), prediction.boxes, prediction.size_wh, len(manifest.classes))
        reasons["unlike training"] = min(1, max(reference.signals([observation]).values()) / _FULL_DRIFT)
    return {reason: round(float(value), 4) for reason, value in reasons.items()}


def rank_queue(queue: Queue, contents: Contents) -> Ranking:
    captures, reviews = queue.captures(contents.revisions), queue.reviews(contents)
    waiting = sorted(captures.keys() - reviews.keys(), key=lambda one: (captures[one].time, one))
    usable = [one for one in waiting if captures[one].split != "gap"]
    done = [one for one in captures if one in reviews and captures[one].split != "gap"]
    usable = _without_near_duplicates(done, usable, captures)
    labelled = [captures[one] for one in done if reviews[one].gives_labels]
    # A hash stands in for a shuffle.
    tests = sorted((one for one in usable if captures[one].split == "test"), key=lambda one: captures[one].sha256)
    training = _by_informativeness([one for one in usable if captures[one].split == "train"], captures, labelled)
    order: list[str] = []
    tested = sum(capture.split == "test" for capture in labelled)
    while tests and training:
        is_due = tested + 1 <= TEST_SHARE * (len(labelled) + len(order) + 2)
        order.append((tests if is_due else training).pop(0))
        tested += is_due
    shown = set(usable)
    return Ranking([*order, *training, *tests], [one for one in waiting if one not in shown])


def _by_informativeness(waiting: list[str], captures: Mapping[str, Capture], labelled: list[Capture]) -> list[str]:
    """Frames of one stretch are alike, so each that is taken lowers the score of the others."""
    taken = Counter(capture.group for capture in labelled)
    scores = {one: sum(captures[one].informativeness.values()) for one in waiting}
    for one in sorted(waiting, key=lambda one: -scores[one]):
        taken[captures[one].group] += 1
        scores[one] /= taken[captures[one].group] ** 0.5
    return sorted(waiting, key=lambda one: -scores[one])


def _without_near_duplicates(done: list[str], waiting: list[str], captures: Mapping[str, Capture]) -> list[str]:
    """Pair by pair, so that a slow video is thinned out and not taken for one scene."""
    kept, photos, facts = [*done, *waiting], {}, {}
    for one in kept:
        capture = captures[one]
        boxes = as_boxes(capture.detections, capture.classes)
        photos[one] = Photo(capture.sha256, one, Path(), (capture.width, capture.height), boxes, "")
        facts[capture.sha256] = PhotoFacts(capture.sha256, 0, 0, 1, "", capture.thumbnail)
    first = {captures[one].sha256: one for one in reversed(kept)}
    kept = [one for one in kept if first[captures[one].sha256] == one]
    while pairs := sorted(find_near_duplicates([photos[one] for one in kept], facts)):
        skipped: set[int] = set()
        for earlier, later in pairs:
            if earlier not in skipped:
                skipped.add(later)
        kept = [one for place, one in enumerate(kept) if place not in skipped]
    shown = set(kept)
    return [one for one in waiting if one in shown]
