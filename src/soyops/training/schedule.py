"""How long training lasts, and its learning rate on the way."""

import math

from soyops.training.settings import Budget

_WARM_UP_STEPS = 40
_HELD_SHARE = 0.4
_FINAL_RATE = 0.02
_DEFAULT_EPOCHS = 50
_DEFAULT_MIN_STEPS = 2000


class Schedule:
    """Warm up, hold, then fall in a line.

    Nothing before the fall depends on the total. So a budget in minutes can fix its number of steps when the fall
    begins, and a run with that number of steps has the same rate at every step.
    """

    def __init__(self, budget: Budget, steps_an_epoch: float) -> None:
        self._seconds = budget.minutes * 60 if budget.minutes else None
        self._stop_after = budget.stop_after
        self.total_steps = budget.steps
        if budget.epochs:
            self.total_steps = math.ceil(budget.epochs * steps_an_epoch)
        elif budget.steps is None and not budget.minutes:
            self.total_steps = max(_DEFAULT_MIN_STEPS, math.ceil(_DEFAULT_EPOCHS * steps_an_epoch))

    def goes_on(self, steps_done: int, elapsed: float) -> bool:
        if self._seconds and self.total_steps is None and steps_done and elapsed >= _HELD_SHARE * self._seconds:
            self.total_steps = _total_when_hold_ends_at(steps_done)
        out_of_time = self._seconds is not None and steps_done > 0 and elapsed >= self._seconds
        return not out_of_time and steps_done not in (self.total_steps, self._stop_after)

    def rate(self, step: int) -> float:
        """As a share of the peak."""
        warm_up = min(1.0, (step + 1) / _WARM_UP_STEPS)
        if self.total_steps is None:
            return warm_up
        held = math.floor(_HELD_SHARE * self.total_steps)
        return warm_up * (1 - (1 - _FINAL_RATE) * max(0, step - held) / (self.total_steps - held))

    def share_done(self, steps_done: int, elapsed: float) -> float:
        by_clock = elapsed / self._seconds if self._seconds else 0.0
        return min(1.0, max(by_clock, steps_done / self.total_steps if self.total_steps else 0.0))

    def as_steps(self, steps_done: int) -> Budget:
        """The budget that repeats this run on any clock."""
        total = _total_when_hold_ends_at(steps_done) if self.total_steps is None else self.total_steps
        return Budget(steps=total, stop_after=steps_done if steps_done < total else None)


def _total_when_hold_ends_at(step: int) -> int:
    return math.ceil(step / _HELD_SHARE)
