from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from soyops.core.boxes import Boxes
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset, Photo, source_of
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import evaluate
from soyops.gate.comparison import Comparison
from soyops.gate.rules import FIELD_RULES, Evidence, judge
from soyops.gate.verdict import FieldGateSettings, GateSettings
from soyops.reviews.field_split import split_of_named

CLASSES = ("soy", "weed")
GAIN, BASE = "Gain in mAP50 on the field, over version 1", "mAP50 on the base, against version 1"


def row(*counts):
    places = [200 * class_id + n for class_id, count in enumerate(counts) for n in range(count)]
    return Boxes([[20 * n, 0, 20 * n + 10, 10] for n in places], [n // 200 for n in places])


def comparison_of(truth, ours, theirs, classes=CLASSES, groups=None):
    """Each of `ours` and `theirs` lists how many of each class were found in each photo, by default its own group."""
    groups = groups or map(str, range(len(ours)))
    photos = tuple(Photo(group, group, Path(), (9999, 10), row(*truth), group, "test") for group in groups)
    found = tuple([row(*counts) for counts in model] for model in (ours, theirs))
    scores = [evaluate(classes, [photo.boxes for photo in photos], boxes, [0.5] * len(classes)) for boxes in found]
    return Comparison(Dataset(classes, photos), *scores, 1, classes, found)


BETTER = comparison_of((10, 0), [(9, 0), (10, 0), (9, 0), (8, 0)], [(5, 0), (5, 0), (6, 0), (4, 0)])
KEPT = comparison_of((10, 5), [(9, 4)] * 4, [(9, 4)] * 4)


def evidence_of(field, base, known=CLASSES, **settings):
    about = {"bundle_hash": "b", "megabytes": 1, "latency_ms": 1, "served": "fp32", "worst_photos": []}
    assessment = Assessment(evaluations={"fp32": field[0].candidate}, **about)
    on_field, on_base = ([replace(one, baseline_classes=known) for one in compared] for compared in (field, base))
    field_settings = FieldGateSettings(**{"min_agreement": 0} | settings)
    return Evidence(assessment, "d", GateSettings(), Roles(), on_base, "north", field_settings, on_field)


def objections(*compared, **settings):
    verdict = judge(evidence_of(*compared, **settings), FIELD_RULES)
    assert {rule.id for rule in verdict.rules + verdict.rules_off} == FIELD_RULES.keys()
    return {rule.name: rule.outcome for rule in verdict.rules if rule.blocks}


def test_a_clear_gain_passes_and_a_class_that_the_field_lacks_is_judged_on_the_base():
    assert objections([BETTER], [KEPT]) == {}
    traded = comparison_of((10, 5), [(10, 3)] * 4, [(7, 4)] * 4)
    assert objections([BETTER], [traded]) == {"AP50 of weed on the base": "failed"}


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [([10, 6, 7, 7], [5, 7, 7, 7], "failed"), ([8, 8], [8, 8], "failed"), ([10], [2], "not shown")],
)
def test_a_gain_that_could_be_luck_does_not_pass(ours, theirs, outcome):
    field = comparison_of((10, 0), [(n, 0) for n in ours], [(n, 0) for n in theirs])
    assert objections([field], [KEPT]) == {GAIN: outcome}


@pytest.mark.parametrize(("found", "expected"), [([6, 6, 6, 6], {}), ([9, 5, 5, 5], {GAIN: "failed"})])
def test_the_same_gain_passes_only_if_the_videos_share_it(found, expected):
    field = comparison_of((10, 0), [(n, 0) for n in found], [(5, 0)] * 4)
    assert field.gain(["soy"]).mean == pytest.approx(0.1, abs=0.005)
    assert objections([field], [KEPT]) == expected


@pytest.mark.parametrize(
    ("rule_id", "before", "needs"),
    [
        ("base-map50", 80, 0.78),
        ("base-map50", 2, 0.015),
        ("class-kept", 60, 0.5),
        ("class-kept", 7, 0.04),
        ("class-kept", 0, 0.01),
    ],
)
def test_the_limits_are_those_of_the_manuals_examples(rule_id, before, needs):
    base = comparison_of([100], [[50]], [[before]], ("soy",))
    limits = [rule.limit for rule in FIELD_RULES[rule_id](evidence_of([base], [base]))]
    assert limits[0] == pytest.approx(needs, rel=0.02)


def test_forgetting_fails_in_whichever_precision_it_shows():
    worse = comparison_of((10, 5), [(9, 4), (9, 4), (8, 4), (8, 4)], [(9, 4)] * 4)
    assert objections([BETTER, BETTER], [KEPT, worse]) == {BASE: "failed"}
    assert objections([BETTER], [worse], base_margin=0.05) == {}


def test_a_new_species_must_reach_its_floor_and_be_shown():
    base = comparison_of((10, 0), [(9, 0)] * 4, [(9, 0)] * 4)
    for weeds, expected in ((4, {}), (1, {"AP50 of weed on the field": "failed"})):
        assert objections([comparison_of((10, 5), [(10, weeds)] * 4, [(5, 0)] * 4)], [base], known=("soy",)) == expected
    assert objections([BETTER], [base], known=("soy",)) == {"AP50 of weed": "not shown"}
    assert objections([BETTER], [base], known=("soy",), waive={"weed": "too rare"}) == {}


@pytest.mark.parametrize(("before", "after", "passes"), [(8, 0, False), (8, 2, False), (8, 6, True), (0, 0, False)])
def test_a_weak_class_can_still_fail(before, after, passes):
    base = comparison_of((10, 100), [(9, after)] * 2, [(9, before)] * 2)
    assert objections([BETTER], [base], base_margin=0.1) == ({} if passes else {"AP50 of weed on the base": "failed"})


@pytest.mark.parametrize(
    ("reviewed", "found_after", "outcome"),
    [
        ([20] * 11 + [0], [8] * 11, "passed"),
        ([20] * 11 + [0], [2] * 11, "failed"),
        ([30] + [20] * 10 + [0], [9] + [2] * 10, "failed"),  # only the commonest class is right
        ([200] + [1] * 10 + [0], [7] + [0] * 10, "passed"),  # the rarest ones are forgotten
        ([40] + [0] * 10 + [100], [8] + [0] * 10, "passed"),
        ([40] + [0] * 10 + [100], [1] + [0] * 10, "failed"),
        ([5] + [0] * 10 + [100], [9] * 11, "not shown"),
        ([0] * 11 + [100], [9] * 11, "not shown"),
    ],
)
def test_the_agreement_rule_is_never_dropped(reviewed, found_after, outcome):
    classes = tuple("abcdefghijkl")  # the last is new
    base = comparison_of([10] * 11, [found_after], [[9] * 11], classes)
    evidence = replace(
        evidence_of([base], [base], classes[:-1], min_agreement=0.65),
        reviewed_boxes=dict(zip(classes, reviewed, strict=True)),
        reviews_only=base.candidate.metrics,
    )
    assert [rule.outcome for rule in judge(evidence, FIELD_RULES).rules if rule.id == "agreement"] == [outcome]


def test_a_videos_stretches_are_one_source():
    stretches = {split_of_named("q", f"row7_frame{n}.jpg", "", [], 90)[0] for n in range(0, 3000, 90)}
    assert len(stretches) > 10
    assert len(set(map(source_of, stretches))) == 1


def share_that_pass(stretches_per_video, gain, trials, groups_of=lambda video, n: f"f: v{video}, test stretch {n}"):
    """Each video suits one of the two models by chance, in all its stretches. `gain` is the true gain in recall."""
    random, passes = np.random.default_rng(0), 0
    groups = [groups_of(video, n) for video, count in enumerate(stretches_per_video) for n in range(count)]
    for _ in range(trials):
        luck = np.repeat(random.normal(0, 0.06, len(stretches_per_video)), stretches_per_video)
        ours, theirs = (random.binomial(40, recall, len(luck))[:, None] for recall in (0.5 + gain + luck, 0.5 - luck))
        compared = comparison_of([40], ours, theirs, ("soy",), groups)
        (rule,) = FIELD_RULES["field-gain"](evidence_of([compared], [compared]))
        passes += rule.outcome == "passed"
    return passes / trials


@pytest.mark.parametrize("stretches_per_video", [[8], [4, 4], [8, 2, 2]])
def test_a_model_that_is_no_better_seldom_passes_on_correlated_stretches(stretches_per_video):
    assert share_that_pass(stretches_per_video, gain=0, trials=150) <= 0.08  # 5%, and the simulation's own error


def test_the_simulation_shows_both_a_real_gain_and_stretches_that_are_taken_for_independent():
    assert share_that_pass([3, 3, 3, 3], gain=0.25, trials=30) >= 0.8
    assert share_that_pass([8], gain=0, trials=60, groups_of=lambda video, n: str(n)) >= 0.2
