"""The split of lost AP, the figures by group and size, and the intervals."""

from pathlib import Path

import numpy as np
import pytest

from soyops.core.boxes import Boxes
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.breakdown import break_down
from soyops.evaluation.errors import ERROR_KINDS, Errors
from soyops.evaluation.examples import choose_examples
from soyops.evaluation.intervals import Jackknife
from soyops.evaluation.matching import Matcher
from soyops.evaluation.metrics import evaluate

CLASSES = ("crop", "weed")
FIRST, SECOND, ELSEWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]
TRUTH = Boxes([FIRST, SECOND], [0, 0])
ONE_ERROR = {
    "missed": Boxes([FIRST], [0], [0.9]),
    "false": Boxes([FIRST, SECOND, ELSEWHERE], [0, 0, 0], [0.9, 0.7, 0.8]),
    "wrong class": Boxes([FIRST, SECOND], [0, 1], [0.9, 0.8]),
    "badly placed": Boxes([FIRST, [25, 0, 35, 10]], [0, 0], [0.9, 0.8]),
    "duplicate": Boxes([FIRST, FIRST, SECOND], [0, 0, 0], [0.9, 0.8, 0.7]),
}


def dataset_of(truths, groups):
    photos = (
        Photo(str(number), f"{number}.jpg", Path(), (200, 100), boxes, str(group))
        for number, (boxes, group) in enumerate(zip(truths, groups, strict=True))
    )
    return Dataset(CLASSES, tuple(photos))


@pytest.mark.parametrize("kind", ERROR_KINDS)
def test_one_kind_of_error_takes_all_the_blame_and_the_only_gallery(kind):
    truths = [Boxes(), TRUTH]
    errors = Errors(truths, [Boxes(), ONE_ERROR[kind]])
    assert errors.ap50(0) < 0.9
    assert errors.lost_ap50(0) == pytest.approx(dict.fromkeys(ERROR_KINDS, 0) | {kind: 1 - errors.ap50(0)}, abs=1e-4)
    (gallery,) = choose_examples(dataset_of(truths, "ab"), errors)
    assert (gallery.label, gallery.kind, gallery.count, gallery.shown[0].sha256) == ("crop", kind, 1, "1")


@pytest.mark.parametrize("seed", range(5))
def test_the_parts_and_the_evaluators_ap_add_up_to_one(seed):
    random = np.random.default_rng(seed)

    def scattered(count, **more):
        corners = random.uniform(0, 25, (count, 2))
        return Boxes(np.hstack([corners, corners + 15]), random.integers(0, 2, count), **more)

    truths = [scattered(count, ignore=random.random(count) < 0.1) for count in random.integers(0, 6, 20)]
    detections = [scattered(count, scores=random.random(count)) for count in random.integers(0, 9, 20)]
    errors, metrics = Errors(truths, detections), evaluate(CLASSES, truths, detections, [0.5, 0.5]).metrics
    for class_id, name in enumerate(CLASSES):
        assert sum(errors.lost_ap50(class_id).values()) + metrics.classes[name].ap50 == pytest.approx(1, abs=1e-3)


def test_sizes_are_those_that_the_network_sees_and_a_videos_stretches_are_one_group():
    small, large = Boxes([[0, 0, 20, 20]], [0]), Boxes([[0, 0, 60, 60]], [0])
    truths, detections = [large, large, small], [large, large, Boxes()]
    test, errors = dataset_of(truths, ["v, test stretch 1", "v, test stretch 2", "w"]), Errors(truths, detections)
    found = break_down(test, evaluate(CLASSES, truths, detections, [0.5, 0.5]), errors, errors, image_size=100)
    by_size = {size: (one.boxes, one.recall) for size, one in found.classes["crop"].by_size.items()}
    assert by_size == {"under 12": (1, 0), "24 to 48": (2, 1)}
    assert [(one.group, one.photos, one.recall) for one in found.groups] == [("w", 1, 0), ("v", 2, 1)]


def interval_of(found, groups):
    """One box a photo, which is found or not. So AP50 is the share that is found."""
    box = Boxes([FIRST], [0])
    truths, detections = [box] * len(found), [box if one else Boxes() for one in found]
    return Jackknife.of(dataset_of(truths, groups), Matcher(truths, detections)).around_ap({"crop": np.mean(found)})


@pytest.mark.parametrize("groups", [3, 13])
def test_the_interval_holds_the_true_figure_when_groups_differ(groups):
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        found = random.random(groups * 15) < random.beta(3.5, 1.5, groups).repeat(15)
        low, high = interval_of(found, np.arange(groups).repeat(15))
        held.append(low <= 0.7 <= high)
    assert np.mean(held) >= 0.9


def test_the_interval_narrows_with_groups_and_not_with_frames():
    found = [True] * 140 + [False] * 60
    (low, high), (few_low, few_high) = (interval_of(found, np.arange(200) // size) for size in (1, 50))
    assert high - low < 0.15
    assert few_high - few_low > 0.7
    assert interval_of(found, [0] * 200) is None


def test_a_perfect_score_on_13_photos_is_still_uncertain():
    assert interval_of([True] * 13, range(13)) == pytest.approx((0.772, 1), abs=1e-3)
