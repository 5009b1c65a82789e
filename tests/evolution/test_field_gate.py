from pathlib import Path

import pytest

from soyops.boxes import Boxes
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.metrics import evaluate
from soyops.evaluation.roles import Roles
from soyops.evaluation.verdict import GateSettings
from soyops.evolution.contest import Round
from soyops.evolution.gate import Match, field_rules
from soyops.evolution.settings import EvolutionSettings

CLASSES = ("soy", "weed")
GAIN, BASE = "Gain in mAP50 on the field, over version 1", "mAP50 on the base, against version 1"


def row(soy, weeds):
    places = [*range(soy), *range(20, 20 + weeds)]
    return Boxes([[20 * n, 0, 20 * n + 10, 10] for n in places], [0] * soy + [1] * weeds)


def played(truth, ours, theirs):
    """A group a photo. Each of `ours` and `theirs` lists the soy and weeds found in each."""
    photos = tuple(Photo(str(n), str(n), Path(), (999, 10), row(*truth), str(n), "test") for n in range(len(ours)))
    found = tuple([row(*counts) for counts in model] for model in (ours, theirs))
    scores = [evaluate(CLASSES, [photo.boxes for photo in photos], boxes, [0.5, 0.5]) for boxes in found]
    return Round(Dataset(CLASSES, photos), *scores, found)


BETTER = played((10, 0), [(9, 0), (10, 0), (9, 0), (8, 0)], [(5, 0), (5, 0), (6, 0), (4, 0)])
KEPT = played((10, 5), [(9, 4)] * 4, [(9, 4)] * 4)


def objections(field, base, known=CLASSES, **settings):
    matches = Match(1, known, field), Match(1, known, base)
    rules = field_rules(*matches, GateSettings(), EvolutionSettings(**settings), Roles())
    return {rule.name: rule.outcome for rule in rules if rule.blocks}


def test_a_clear_gain_passes_and_a_class_that_the_field_lacks_is_judged_on_the_base():
    assert objections([BETTER], [KEPT]) == {}
    traded = played((10, 5), [(10, 3)] * 4, [(7, 4)] * 4)
    assert objections([BETTER], [traded]) == {"AP50 of weed on the base": "failed"}


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [([10, 6, 7, 7], [5, 7, 7, 7], "failed"), ([8, 8], [8, 8], "failed"), ([10], [2], "not shown")],
)
def test_a_gain_that_could_be_luck_does_not_pass(ours, theirs, outcome):
    field = played((10, 0), [(n, 0) for n in ours], [(n, 0) for n in theirs])
    assert objections([field], [KEPT]) == {GAIN: outcome}


def test_forgetting_fails_in_whichever_precision_it_shows():
    worse = played((10, 5), [(9, 4), (9, 4), (8, 4), (8, 4)], [(9, 4)] * 4)
    assert objections([BETTER, BETTER], [KEPT, worse]) == {BASE: "failed"}
    assert objections([BETTER], [worse], base_margin=0.05) == {}


def test_a_new_species_must_reach_its_floor_and_be_shown():
    base = played((10, 0), [(9, 0)] * 4, [(9, 0)] * 4)
    for weeds, expected in ((4, {}), (1, {"AP50 of weed on the field": "failed"})):
        assert objections([played((10, 5), [(10, weeds)] * 4, [(5, 0)] * 4)], [base], known=("soy",)) == expected
    assert objections([BETTER], [base], known=("soy",)) == {"AP50 of weed": "not shown"}
    assert objections([BETTER], [base], known=("soy",), waive={"weed": "too rare"}) == {}
