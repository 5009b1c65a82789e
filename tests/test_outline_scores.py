"""Mask AP, cover and length."""

import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.core.runs import Runs
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import evaluate
from soyops.gate.comparison import Comparison
from soyops.gate.rules import BASE_RULES, Evidence, judge
from soyops.gate.verdict import GateSettings, outline_rows
from soyops.inference.identity import Identity
from soyops.inference.prediction import Prediction

SIDE = 300
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in pycocotools


def outlined(objects, class_ids=None, **rest):
    outlines = Outlines.of(objects)
    return Boxes(outlines.extents(), [0] * len(objects) if class_ids is None else class_ids, outlines=outlines, **rest)


def block(left, top, right, bottom):
    return [[[left, top], [right, top], [right, bottom], [left, bottom]]]


def stars(random, count):
    angles = np.sort(random.uniform(0, 2 * np.pi, (count, 14)))
    reach = random.uniform(4, 30, (count, 1, 1)) * random.uniform(0.6, 1, (count, 14, 1))
    return random.uniform(5, SIDE - 40, (count, 1, 2)) + reach * np.stack([np.cos(angles), np.sin(angles)], axis=2)


def encoded(rings):
    return coco_masks.merge(coco_masks.frPyObjects([ring.ravel().tolist() for ring in rings], SIDE, SIDE))


@pytest.mark.parametrize("step", [1, 0.5, 0.1, 0.001])
def test_an_outline_fills_the_pixels_that_pycocotools_fills(step):
    rings = (stars(np.random.default_rng(0), 300) / step).round() * step
    runs, rows = Runs.of(Outlines.of(rings[:, None])), np.arange(len(rings))
    masks = [encoded([ring]) for ring in rings]
    assert runs.areas.tolist() == [coco_masks.area(mask) for mask in masks]
    first, second = (each.ravel() for each in np.meshgrid(rows[:40], rows[:40]))
    shared = [coco_masks.area(coco_masks.merge([masks[a], masks[b]], 1)) for a, b in zip(first, second, strict=True)]
    assert runs.shared(first, runs, second).tolist() == shared
    assert runs.covered(rows % 2 - 1, 1).tolist() == [coco_masks.area(coco_masks.merge(masks[1::2]))]


@pytest.mark.parametrize("crowd_share", [0, 0.2])
def test_mask_ap_agrees_with_pycocotools(crowd_share):
    random, truths, detections = np.random.default_rng(1), [], []
    for count in (5, 0, 40, 120):
        rings, class_ids = stars(random, count), random.integers(2, size=count)
        truths.append(outlined(rings[:, None], class_ids, ignore=random.random(count) < crowd_share))
        rows = random.integers(max(count, 1), size=2 * count)
        found = np.concatenate([rings[rows] + random.normal(0, 1.2, (len(rows), 14, 2)), stars(random, 3)])
        scores = random.random(len(found)).round(2)
        detections.append(outlined(found[:, None], [*class_ids[rows], 0, 1, 1], scores=scores))

    def entries(photos):
        return [
            {"image_id": photo, "category_id": int(class_id), "segmentation": encoded(rings), "area": 1}
            | {"score": score, "iscrowd": int(ignore)}
            for photo, boxes in enumerate(photos)
            for rings, class_id, score, ignore in zip(
                boxes.outlines.rings(), boxes.class_ids, boxes.scores, boxes.ignore, strict=True
            )
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = {
            "info": {},
            "images": [{"id": photo, "width": SIDE, "height": SIDE} for photo in range(len(truths))],
            "categories": [{"id": 0}, {"id": 1}],
            "annotations": [row | {"id": number} for number, row in enumerate(entries(truths), 1)],
        }
        labels.createIndex()
        reference = COCOeval(labels, labels.loadRes(entries(detections)), "segm")
        reference.params.maxDets, reference.params.areaRng = [100_000], [[0, 1e10]]
        reference.evaluate()
        reference.accumulate()
    expected = reference.eval["precision"][:, :, :, 0, 0]
    metrics = evaluate("ab", truths, detections, [0.5] * 2).metrics
    assert 0.2 < metrics.mask_map50_95 < metrics.mask_map50 < 0.95
    assert metrics.mask_map50 == pytest.approx(expected[0].mean(), abs=1e-9)
    assert [one.mask_ap50_95 for one in metrics.classes.values()] == pytest.approx(expected.mean((0, 1)), abs=1e-9)


def test_without_outlines_on_either_side_there_are_no_figures():
    full = outlined([block(0, 0, 10, 10)])
    for truth, found in ((full, full.replace(outlines=None)), (full.replace(outlines=None), full)):
        metrics = evaluate("a", [truth], [found], [0.5]).metrics
        assert (metrics.map50, metrics.mask_map50, metrics.cover_error, metrics.length_error) == (1, None, None, None)


def test_cover_counts_overlaps_once_and_its_errors_do_not_cancel():
    truth = outlined([block(0, 0, 10, 10), block(5, 0, 20, 10)])
    detections = [
        outlined([block(0, 0, 25, 10)]),
        outlined([block(0, 0, 15, 10), block(50, 0, 90, 9)], scores=[1, 0.1]),
    ]
    metrics = evaluate("a", [truth, truth], detections, [0.5]).metrics
    assert (metrics.cover_error, metrics.total_cover_error) == (0.25, 0)


def test_a_label_with_only_a_box_is_neither_hit_nor_missed():
    found = outlined([block(0, 0, 10, 10), block(20, 0, 30, 10), block(40, 0, 50, 10)], [0, 0, 1], scores=[0.6, 0.9, 1])
    mixed = found.replace(outlines=Outlines.of([block(0, 0, 10, 10), [], []]))
    stray = Boxes.join([found, outlined([block(70, 0, 80, 10)])])
    truths = [found[:1], mixed, found.replace(outlines=None)]
    metrics = evaluate("ab", truths, [found[:1], found, stray], [0.5] * 2).metrics
    assert (metrics.mask_map50_95, metrics.cover_error) == (1, 0)
    assert [(one.outlines, one.mask_ap50) for one in metrics.classes.values()] == [(2, 1), (0, None)]


def test_a_class_that_has_only_boxes_in_a_photo_gets_no_false_masks_there():
    both = outlined([block(0, 0, 10, 10), block(20, 0, 30, 10)], [0, 1])
    mixed = both.replace(outlines=Outlines.of([block(0, 0, 10, 10), []]))
    found, stray = both.replace(scores=[0.6, 0.6]), outlined([block(70, 0, 80, 10)], [1])
    for truth, expected in ((mixed, 1), (both[:1], 0.5)):
        metrics = evaluate("ab", [both, truth], [found, Boxes.join([found[:1], stray])], [0.5] * 2).metrics
        assert metrics.classes["b"].mask_ap50 == expected


POD = block(10, 10, 110, 20)


def scored(found=POD, weed_outlines=10, outlined_by=()):
    """Ten photos of a pod and a weed. The detected boxes lie on the pod's outline, and the weeds are found exactly."""
    truth = outlined([POD, weed := block(0, 50, 10, 60)], [0, 1])
    truths = [truth] * weed_outlines + [truth.replace(outlines=Outlines.of([POD, []]))] * (10 - weed_outlines)
    evaluation = evaluate(["pod", "weed"], truths, [outlined([found, weed], [0, 1])] * 10, [0.5] * 2)
    metrics = evaluation.metrics.model_copy(update={"outlined_by": list(outlined_by)})
    return evaluation.model_copy(update={"metrics": metrics})


def evidence_of(fp32, int8=None, **settings):
    evaluations = {"fp32": fp32, "int8": int8 or fp32}
    known = {"bundle_hash": "b", "megabytes": 5, "latency_ms": 20, "served": "fp32", "worst_photos": []}
    return Evidence(
        Assessment(**known, evaluations=evaluations, gives_outlines=True), "d", GateSettings(**settings), Roles()
    )


def blocking(verdict):
    return [rule.id for rule in verdict.rules if rule.blocks]


THIN = [[[10, 10], [110, 20], [10, 12]]]  # in the pod's box
SHORT, FAT = block(10, 10, 80, 20), block(10, 10, 110, 26)


def test_the_length_error_is_the_median_of_the_objects_that_were_found():
    classes = scored(SHORT).metrics.classes
    assert (classes["pod"].length_error, classes["weed"].length_error) == pytest.approx((0.3, 0), abs=0.01)


@pytest.mark.parametrize(
    ("found", "settings", "failed"),
    [
        (POD, {}, []),
        (SHORT, {}, ["length-error"]),
        (FAT, {}, ["cover-error"]),
        (THIN, {"min_mask_map50": 0.6}, ["mask-map50", "class-mask-ap50", "cover-error"]),
    ],
)
def test_each_rule_fails_in_the_worst_precision_and_the_boxes_can_be_served_alone(found, settings, failed):
    verdict = judge(evidence_of(scored(), scored(found), **settings), BASE_RULES)
    assert (blocking(verdict), verdict.outlines.served) == (failed, ["pod", "weed"])
    assert all("gate.outlines" in rule.note for rule in verdict.rules if rule.blocks)
    verdict = judge(evidence_of(scored(), scored(found), outlines=False, **settings), BASE_RULES)
    assert (verdict.passed, verdict.outlines.served) == (True, [])


def test_outlines_that_cannot_be_judged_are_not_served():
    verdict = judge(evidence_of(scored(weed_outlines=9)), BASE_RULES)
    assert (verdict.passed, verdict.outlines.served) == (True, ["pod"])
    assert "no outlines for weed" in verdict.headline({"photos": 10, "map50": 1})


@pytest.mark.parametrize(("weed_outlines", "served"), [(0, ["pod"]), (1, ["pod", "weed"])])
def test_a_waived_class_gives_outlines_only_if_its_labels_have_some(weed_outlines, served):
    verdict = judge(evidence_of(scored(weed_outlines=weed_outlines), waive={"weed": "rare"}), BASE_RULES)
    assert (verdict.passed, verdict.outlines.served) == (True, served)


def test_a_fields_model_must_keep_its_outlines_on_the_base():
    on_base = [Comparison(Dataset((), ()), scored(SHORT), scored(), 1, ("pod", "weed"))]
    verdict = judge(replace(evidence_of(scored()), field_name="north", on_base=on_base), {})
    assert blocking(verdict) == ["length-error"]


def test_model_labelled_outlines_are_named_wherever_their_figures_are():
    evaluation = scored(outlined_by=["sam"])
    verdict = judge(evidence_of(evaluation), {})
    assert [rule.name.endswith("(model-labelled)") for rule in verdict.rules] == [True] * 5
    assert "agreement with sam, not with people" in verdict.headline({"photos": 10, "map50": 1})
    assert all("model-labelled" in row[1] for row in outline_rows(evaluation.metrics))
    assert [key for key in evaluation.metrics.figures() if "mask_map50_95" in key] == ["mask_map50_95_model_labelled"]


@pytest.mark.parametrize(("served", "expected"), [(None, [POD, SHORT]), (["weed"], [[], SHORT])])
def test_a_version_gives_only_the_outlines_that_were_gated(served, expected):
    identity = Identity(bundle_hash="b", outlined=served)
    found = identity.with_gated_outlines(outlined([POD, SHORT], [0, 1]), ("pod", "weed"))
    assert found.outlines == Outlines.of(expected)


def test_a_cover_that_would_miss_a_class_is_not_given():
    def covers(served):
        totals = Prediction(
            None, (200, 100), ("pod", "weed"), outlined([POD]), Roles(crop=["pod"]), outlined=served
        ).totals
        return [key for key in totals if key.endswith("outline_cover")]

    assert [covers(served) for served in (None, ["weed"], ["pod"])] == [
        ["outline_cover", "weed_outline_cover"],
        ["weed_outline_cover"],
        [],
    ]


def test_the_boxes_must_also_pass_as_they_are_without_masks():
    evidence, lost = evidence_of(scored()), scored(block(200, 200, 300, 210))
    both = replace(evidence, assessment=evidence.assessment.model_copy(update={"without_masks": [lost]}))
    assert (blocking(judge(evidence, BASE_RULES)), blocking(judge(both, BASE_RULES))) == ([], ["class-ap50"])
    strict = replace(both, settings=GateSettings(min_map50=0.6))
    assert next(rule.name for rule in judge(strict, BASE_RULES).rules if rule.blocks) == "mAP50 without outlines"
