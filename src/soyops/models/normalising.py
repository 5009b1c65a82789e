"""What a loss is divided by. Where processes share a batch, it is counted over all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, distributed

_PROCESSES = ContextVar("processes", default=1)


@contextmanager
def batch_shared_by(processes: int) -> Iterator[None]:
    before = _PROCESSES.set(processes)
    try:
        yield
    finally:
        _PROCESSES.reset(before)


def normaliser(count: Tensor) -> Tensor:
    """At least 1 for the whole batch. Gradients are averaged over the processes, so each divides by its share."""
    if (processes := _PROCESSES.get()) == 1:
        return count.clamp(min=1)
    total = count.detach().float().clone()
    distributed.all_reduce(total)
    return total.clamp(min=1) / processes
