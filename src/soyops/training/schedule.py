"""How long training lasts, and its learning rate on the way."""

import math

from soyops.training.settings import Budget, TrainingSettings

_HELD_SHARES = {"hold": 0.4, "linear": 0.1, "cosine": 0.1}
_FINAL_RATE = 0.02
_DEFAULT_EPOCHS = 50
_DEFAULT_MIN_STEPS = 2000


class Schedule:
    """Warm up, hold, then fall in a line or along a cosine.

    Nothing before the fall depends on the total. So a budget in minutes can fix its number of steps when the fall
    begins, and a run with that number of steps has the same rate at every step.
    """

    def __init__(self, settings: TrainingSettings, steps_per_epoch: float) -> None:
        self._settings, self._held_share, budget = settings, _HELD_SHARES[settings.schedule], settings.budget
        self._seconds = budget.minutes * 60 if budget.minutes else None
        self._stop_after = budget.stop_after
        self.total_steps = budget.steps
        if budget.epochs:
            self.total_steps = math.ceil(budget.epochs * steps_per_epoch)
        elif budget.steps is None and not budget.minutes:
            self.total_steps = max(_DEFAULT_MIN_STEPS, math.ceil(_DEFAULT_EPOCHS * steps_per_epoch))

    def goes_on(self, steps_done: int, elapsed: float) -> bool:
        if self._seconds and self.total_steps is None and steps_done and elapsed >= self._held_share * self._seconds:
            self.total_steps = self._total_when_hold_ends_at(steps_done)
        out_of_time = self._seconds is not None and steps_done > 0 and elapsed >= self._seconds
        return not out_of_time and steps_done not in (self.total_steps, self._stop_after)

    def rate(self, step: int) -> float:
        """As a share of the peak."""
        warm_up = min(1.0, (step + 1) / self._settings.warm_up_steps)
        if self.total_steps is None:
            return warm_up
        held = math.floor(self._held_share * self.total_steps)
        fallen = max(0, step - held) / (self.total_steps - held)
        if self._settings.schedule == "cosine":
            fallen = (1 - math.cos(math.pi * fallen)) / 2
        return warm_up * (1 - (1 - _FINAL_RATE) * fallen)

    def share_done(self, steps_done: int, elapsed: float) -> float:
        by_clock = elapsed / self._seconds if self._seconds else 0.0
        return min(1.0, max(by_clock, steps_done / self.total_steps if self.total_steps else 0.0))

    def as_steps(self, steps_done: int) -> Budget:
        """The budget that repeats this run on any clock."""
        total = self._total_when_hold_ends_at(steps_done) if self.total_steps is None else self.total_steps
        return Budget(steps=total, stop_after=steps_done if steps_done < total else None)

    def _total_when_hold_ends_at(self, step: int) -> int:
        return math.ceil(step / self._held_share)
