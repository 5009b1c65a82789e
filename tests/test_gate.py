import pytest

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import evaluate
from soyops.gate.comparison import Comparison
from soyops.gate.rules import BASE_RULES, Evidence, judge
from soyops.gate.verdict import GateSettings, Verdict


def scored(**classes):
    """Each class is (boxes labelled, boxes found), one box a photo."""
    truths, detections = [], []
    for class_id, (labelled, found) in enumerate(classes.values()):
        box = Boxes([[0, 0, 10, 10]], [class_id])
        truths += [box] * labelled
        detections += [box] * found + [Boxes()] * (labelled - found)
    return evaluate(list(classes), truths, detections, [0.5] * len(classes))


def verdict_on(fp32, compared=(), others=None, roles=None, rules=BASE_RULES, **settings):
    evaluations = {"fp32": fp32, **(others or {})}
    assessment = Assessment(
        bundle_hash="b", megabytes=5, latency_ms=20, evaluations=evaluations, served="fp32", worst_photos=[]
    )
    return judge(Evidence(assessment, "d", GateSettings(**settings), Roles(**roles or {}), compared), rules)


def against(version, champion, candidate):
    return [Comparison(Dataset((), ()), candidate, champion, version, ("crop", "weed"))]


def objections(verdict):
    assert verdict.passed == (not any(rule.blocks for rule in verdict.rules))
    assert all(rule.note for rule in verdict.rules if rule.blocks)
    return {rule.name: rule.outcome for rule in verdict.rules if rule.blocks}


GOOD = scored(crop=(100, 95), weed=(20, 18))


def test_no_test_photos_is_no_pass():
    assert set(objections(verdict_on(scored(crop=(0, 0)))).values()) == {"not shown"}


def test_a_good_model_passes():
    assert objections(verdict_on(GOOD)) == {}


def test_one_class_under_its_floor_fails_although_the_mean_is_good():
    found = objections(verdict_on(scored(crop=(100, 100), weed=(20, 4))))
    assert [found.get(name) for name in ("mAP50", "AP50 of crop", "AP50 of weed")] == [None, None, "failed"]


def test_a_class_can_have_its_own_floor():
    assert objections(verdict_on(GOOD, class_ap50={"weed": 0.95})) == {"AP50 of weed": "failed"}


@pytest.mark.parametrize(("boxes", "more"), [(0, 10), (9, 1)])
def test_a_class_with_too_few_test_boxes_is_not_shown(boxes, more):
    verdict = verdict_on(scored(crop=(100, 100), weed=(boxes, boxes)))
    assert objections(verdict) == {"AP50 of weed": "not shown"}
    assert f"label {more} more" in verdict.notes[0]


def test_a_waiver_passes_and_is_on_the_record():
    verdict = verdict_on(scored(crop=(100, 100), weed=(20, 0)), waive={"weed": "not sprayed"})
    assert verdict.passed
    assert verdict.notes == ["AP50 of weed: Waived: not sprayed"]


def test_waiving_every_class_is_no_pass():
    verdict = verdict_on(GOOD, waive={"crop": "a", "weed": "b"})
    assert objections(verdict).items() >= {"mAP50": "not shown", "Count error": "not shown"}.items()


def test_a_misspelt_class_is_refused():
    with pytest.raises(InputError, match="wead"):
        verdict_on(GOOD, class_ap50={"wead": 0.9})


def test_the_fast_precision_is_gated_too():
    assert "AP50 of weed" in objections(verdict_on(GOOD, others={"bf16": scored(crop=(100, 95), weed=(20, 1))}))
    assert objections(verdict_on(GOOD, others={"bf16": None})) == {"Run as bf16": "not shown"}


def test_count_error_size_and_latency():
    verdict = verdict_on(GOOD, max_count_error=0.05, max_megabytes=4, max_latency_ms=10)
    assert list(objections(verdict)) == ["Count error", "Size in MB", "Latency in ms"]


@pytest.mark.parametrize(("found", "passes"), [(90, True), (96, True), (100, False)])
def test_the_champion_must_be_met_within_the_margin(found, passes):
    verdict = verdict_on(GOOD, against(3, scored(crop=(100, found), weed=(20, 18)), GOOD))
    assert objections(verdict) == ({} if passes else {"mAP50 against the champion, version 3": "failed"})
    assert verdict.champion == 3


def test_a_champion_that_saw_all_the_test_photos_is_not_shown():
    nothing = scored(crop=(0, 0), weed=(0, 0))
    assert list(objections(verdict_on(GOOD, against(1, nothing, nothing))).values()) == ["not shown"]


def test_weeds_get_their_floor_once_the_crop_is_named():
    evaluation = scored(大豆=(100, 70), purslane=(20, 15), grass=(20, 20))
    verdict = verdict_on(evaluation, roles={"crop": ["大豆"]}, min_weed_ap50=0.8)
    assert objections(verdict) == {"AP50 of purslane": "failed"}
    assert verdict.role_figures == {"weed_map50": pytest.approx((76 / 101 + 1) / 2)}
    unknown = verdict_on(evaluation, roles={"crop": ["soybean"]}, min_weed_ap50=0.8)
    assert (objections(unknown), unknown.role_figures) == ({"AP50 of every weed": "not shown"}, {})


def test_seeds_are_counted_only_when_every_class_has_its_number():
    evaluation = scored(一粒=(20, 20), 四粒=(20, 18))
    verdict = verdict_on(evaluation, roles={"seeds": {"一粒": 1, "四粒": 4}}, max_seed_error=0.05)
    assert (objections(verdict), verdict.role_figures) == ({"Error in total seeds": "failed"}, {"seed_error": 0.08})
    unknown = verdict_on(evaluation, roles={"seeds": {"一粒": 1}}, max_seed_error=0.5)
    assert (objections(unknown), unknown.role_figures) == ({"Error in total seeds": "not shown"}, {})


def test_every_rule_has_an_id_and_an_outcome():
    verdict = verdict_on(GOOD)
    passed, off = ({rule.id for rule in rules} for rules in (verdict.rules, verdict.rules_off))
    assert passed | off == BASE_RULES.keys()
    assert passed >= {"map50", "class-ap50", "count-error", "precisions"}
    assert off >= {"champion", "seed-error", "size", "latency"}
    assert objections(verdict_on(GOOD, rules={"silent": lambda evidence: []})) == {"silent": "not shown"}


def test_the_headline_is_the_gates_own_map():
    fp32, bf16 = (scored(crop=(100, found), weed=(20, 0), rare=(2, 1)) for found in (100, 90))
    verdict = verdict_on(fp32, others={"bf16": bf16}, waive={"weed": "not sprayed", "rare": "too few"})
    assert verdict.map50 == verdict.rules[0].value == verdict.map50_95 == pytest.approx(91 / 101)
    assert verdict.waived == {"weed": "not sprayed", "rare": "too few"}
    assert verdict.headline(fp32.metrics.model_dump()) == (
        "mAP50 0.901, mAP50-95 0.901 on 122 test photos. Waived: weed, rare. "
        "Over all classes, in the precision that is served, it is 0.502."
    )


def test_a_verdict_of_an_earlier_release_tells_its_waivers_and_its_map():
    rule = {"value": 0.7, "bound": "at least", "limit": 0.3, "outcome": "passed", "note": ""}
    waiver = {"name": "AP50 of AP50 of x", "outcome": "waived", "note": "Waived: Waived: twice"}
    stored = {"passed": True, "bundle_hash": "b", "data_hash": "d", "champion": None}
    verdict = Verdict.model_validate(stored | {"rules": [rule | {"name": "mAP50"}, rule | waiver]})
    assert (verdict.map50, verdict.waived, verdict.rules[0].id) == (0.7, {"AP50 of x": "Waived: twice"}, None)
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict
