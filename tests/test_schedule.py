import pytest
from hypothesis import given
from hypothesis import strategies as st

from soyops.training.schedule import Schedule
from soyops.training.settings import Budget, TrainingSettings


def play(budget, clock, shape="hold"):
    schedule, rates = Schedule(TrainingSettings(budget=budget, schedule=shape), steps_per_epoch=12.5), []
    while schedule.goes_on(len(rates), clock(len(rates))):
        rates.append(schedule.rate(len(rates)))
    return rates, schedule.as_steps(len(rates))


@pytest.mark.parametrize(
    ("budget", "steps"), [(Budget(steps=0), 0), (Budget(steps=7), 7), (Budget(epochs=3), 38), (Budget(), 2000)]
)
def test_length(budget, steps):
    assert len(play(budget, float)[0]) == steps


@given(st.floats(0.02, 30), st.floats(0.3, 3), st.sampled_from(["hold", "linear", "cosine"]))
def test_minutes_become_steps_that_give_the_same_rates(seconds_a_step, later_slowdown, shape):
    def clock(step):
        steady = step * seconds_a_step
        return steady if steady < 30 else 30 + (steady - 30) * later_slowdown

    rates, recorded = play(Budget(minutes=1), clock, shape)
    assert clock(len(rates) - 1) < 60
    assert play(recorded, lambda step: 0.0, shape)[0] == rates


def test_a_steady_machine_uses_its_minutes_and_ends_at_a_low_rate():
    rates, _ = play(Budget(minutes=1), lambda step: step / 10)
    assert len(rates) == 600
    assert max(rates) == 1
    assert rates[-1] < 0.03
