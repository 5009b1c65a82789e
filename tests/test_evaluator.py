import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from soyops.core.boxes import Boxes
from soyops.evaluation.metrics import evaluate
from soyops.evaluation.precision import choose_thresholds

A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]


def random_scene(random, objects, crowd_share, coarse):
    """Overlapping labels, near misses, doubles, wrong classes and strays. Coarse values make scores and IoUs tie."""
    corner = random.uniform(0, 300, (objects, 2))
    xyxy = np.hstack([corner, corner + random.uniform(15, 70, (objects, 2))])
    truth = Boxes(xyxy, random.integers(3, size=objects), ignore=random.random(objects) < crowd_share)
    copies = truth[random.integers(objects, size=2 * objects)] if objects else Boxes([A], [0])
    wrong = random.random(len(copies)) < 0.2
    detected = Boxes(
        copies.xyxy + random.normal(0, 2.5, copies.xyxy.shape).clip(-5, 5) * (1 if objects else 0),
        np.where(wrong, random.integers(4, size=len(copies)), copies.class_ids),
        random.random(len(copies)).round(1 if coarse else 8),
    )
    return [boxes.moved_to((boxes.xyxy / 4).round() * 4) if coarse else boxes for boxes in (truth, detected)]


def pycocotools_precision(truths, detections):
    def rows(photos):
        return [
            {"image_id": photo, "category_id": int(class_id), "bbox": [*xyxy[:2], *size], "area": size.prod()}
            | {"score": score, "iscrowd": int(ignore)}
            for photo, boxes in enumerate(photos)
            for xyxy, size, class_id, score, ignore in zip(
                boxes.xyxy, boxes.sizes_wh, boxes.class_ids, boxes.scores, boxes.ignore, strict=True
            )
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = {
            "info": {},
            "images": [{"id": photo} for photo in range(len(truths))],
            "categories": [{"id": class_id} for class_id in range(4)],
            "annotations": [row | {"id": number} for number, row in enumerate(rows(truths), 1)],
        }
        labels.createIndex()
        reference = COCOeval(labels, labels.loadRes(rows(detections)), "bbox")
        reference.params.maxDets, reference.params.areaRng = [100_000], [[0, 1e10]]
        reference.evaluate()
        reference.accumulate()
    return reference.eval["precision"][:, :, :, 0, 0]


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize(
    ("objects", "crowd_share"), [([3, 0, 8, 20], 0), ([12] * 15, 0.2), ([400, 250], 0), ([400, 0, 5], 0.05)]
)
def test_agrees_with_pycocotools(objects, crowd_share, coarse):
    random = np.random.default_rng(len(objects))
    truths, detections = zip(*(random_scene(random, count, crowd_share, coarse) for count in objects), strict=True)
    expected = pycocotools_precision(truths, detections)[:, :, :3]
    metrics = evaluate("abcd", truths, detections, [0.5] * 4).metrics
    assert 0.2 < metrics.map50 < 0.95
    assert metrics.map50 == pytest.approx(expected[0].mean(), abs=1e-9)
    assert metrics.map50_95 == pytest.approx(expected.mean(), abs=1e-9)
    assert [metrics.classes[name].ap50_95 for name in "abc"] == pytest.approx(expected.mean(axis=(0, 1)), abs=1e-9)
    assert metrics.classes["d"].ap50 is None


def test_nothing_to_score_is_not_a_score():
    metrics = evaluate("a", [], [], [0.5]).metrics
    assert (metrics.map50, metrics.precision, metrics.recall, metrics.count_error) == (None,) * 4


def test_no_detections_score_zero():
    metrics = evaluate("a", [Boxes([A], [0])], [Boxes()], [0.5]).metrics
    assert (metrics.map50, metrics.recall, metrics.count_error, metrics.precision) == (0, 0, 1, None)


def test_counts_and_confusion_by_hand():
    truth = Boxes([A, B, C, [100, 100, 200, 200]], [0, 0, 1, 0], ignore=[0, 0, 0, 1])
    in_crowd, stray = [110, 110, 120, 120], [70, 70, 80, 80]
    detected = Boxes([A, B, C, in_crowd, stray], [0, 1, 1, 0, 1], [0.9, 0.8, 0.3, 0.9, 0.7])
    evaluation = evaluate("ab", [truth], [detected], [0.5, 0.5])
    a, b = evaluation.metrics.classes.values()
    assert (a.true_positives, a.false_positives, a.false_negatives, a.count_error) == (1, 0, 1, 0.5)
    assert (b.true_positives, b.false_positives, b.false_negatives, b.count_error) == (0, 2, 1, 1.0)
    assert evaluation.metrics.confusion == [[1, 1, 0], [0, 0, 1], [0, 1, 0]]
    assert evaluation.mistakes_by_photo == [4]


def test_count_errors_of_different_photos_do_not_cancel():
    truths = [Boxes([A, B], [0, 0]), Boxes([A, B], [0, 0])]
    detections = [Boxes([A], [0]), Boxes([A, B, C], [0, 0, 0])]
    assert evaluate("a", truths, detections, [0.5]).metrics.count_error == 0.5


def test_the_threshold_gives_the_right_total_where_that_costs_little_f1():
    truths = [Boxes([A], [0])] * 50
    sure, strays = [Boxes([A], [0], [0.9])] * 46, [Boxes([C], [0], [0.8])] * 4
    assert 0.3 < choose_thresholds(truths, sure + strays, 1)[0] <= 0.8
    assert choose_thresholds(truths, sure + [Boxes([C], [0], [0.1])] * 4, 1)[0] > 0.3
    sure, strays = [Boxes([A], [0], [0.9])] * 25, [Boxes([C], [0], [0.8])] * 25
    assert choose_thresholds(truths, sure + strays, 1)[0] > 0.8


def test_each_class_gets_the_threshold_between_its_hits_and_its_strays():
    truths = [Boxes([A, B], [0, 1])] * 20
    detections = [Boxes([A, B, C, C], [0, 1, 0, 1], [0.9, 0.3, 0.7, 0.1])] * 20
    first, second, unlabelled = choose_thresholds(truths, detections, 3)
    assert first == pytest.approx(0.8, abs=0.011)
    assert second == pytest.approx(0.2, abs=0.011)
    assert unlabelled == pytest.approx(0.2, abs=0.011)
