"""Searching for settings."""

import math

import pytest
from harness import soyops
from optuna.distributions import FloatDistribution

from soyops import InputError, Workspace
from soyops.workflows.tune import SearchSpace, search

RATE = "training.learning_rate"
SPACE = SearchSpace({RATE: FloatDistribution(0.001, 1, log=True)}, {RATE: 0.002})


def test_the_search_starts_from_the_present_settings_repeats_itself_and_closes_in():
    def score(number, changes):
        assert (number == 1) == (not changes)
        rate = changes.get(RATE, 0.002)
        return "It diverged." if rate > 0.3 else 1 - abs(math.log10(rate / 0.05)) / 3

    attempts = search(SPACE, score, 30, math.inf, 0)
    assert attempts == search(SPACE, score, 30, math.inf, 0)
    assert (attempts[0].settings, any(one.error for one in attempts)) == ({RATE: 0.002}, True)
    assert sum(0.025 <= one.settings[RATE] <= 0.1 for one in attempts[10:]) >= 10  # four by chance


@pytest.mark.parametrize(("seconds", "count"), [(1, 1), (69, 2), (70, 3)])
def test_no_trial_starts_that_would_end_too_late(seconds, count):
    spent = []

    def score(number, _):
        spent.append(30 if number == 1 else 10)
        return 0.5

    assert len(search(SPACE, score, 9, seconds, 0, clock=lambda: sum(spent))) == count


def test_only_the_best_on_validation_is_registered(workspace):
    space = Workspace(workspace)
    for options, message in [
        ({"minutes": 0}, "more than 0 minutes"),
        ({"steps": 1, "epochs": 1}, "only one of"),
        ({"settings": {"gate.min_map50": 0.1}}, "can change only"),
    ]:
        with pytest.raises(InputError, match=message):
            space.tune(**options)

    fixed = {"training.init_from": "pods:1", "training.batch_size": 2, "export.fast": False, "augmentation.paste": 0}
    options = [part for key, value in fixed.items() for part in ("--set", f"{key}={value}")]
    answer = soyops(workspace, "tune", "--trials", 3, "--steps", 2, *options, "--json").json
    best = max(answer["trials"], key=lambda one: one["validation_map50"])
    assert (len(answer["trials"]), answer["winner"], answer["settings"]) == (3, best["number"], best["settings"])
    assert "augmentation.paste" not in best["settings"]
    assert {row["variant"] for row in answer["rows"]} == {"trial 1", f"trial {best['number']}"}
    assert space.show("pods:2").lineage["settings"]["training"]["learning_rate"] == best["settings"][RATE]

    again = space.tune(trials=3, steps=2, settings=fixed)
    print(again)
    assert (again.trials, again.run.new, len(space.versions())) == (answer["trials"], False, 2)
    assert "the files of 3 trials" in [one.what for one in space.clean(yes=True).items]
    assert space.gate("pods:2").passed
