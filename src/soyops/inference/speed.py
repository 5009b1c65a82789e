"""Which of a bundle's gated precisions is the fastest on this machine."""

import functools
import platform
from pathlib import Path
from time import perf_counter

from soyops.inference.bundle import Bundle, Precision
from soyops.inference.probe import Probe
from soyops.inference.runtimes import Engine, open_runtime

_TIMED_CALLS = 3
_CLEAR_GAIN = 0.8  # of fp32's time, so that a machine does not change its answers over a near tie


def fastest_first(bundle: Bundle, engine: Engine, precisions: list[Precision]) -> list[Precision]:
    """Of those that the engine lists, given in the manifest's order. None is slower than fp32, which comes last.

    On x86, OpenVINO lists only what the CPU has instructions for. On ARM it also lists INT8, and simulates it in float.
    """
    if len(precisions) == 1 or platform.machine().lower() in ("x86_64", "amd64"):
        return precisions[::-1]
    seconds = {name: _seconds(*bundle.network_and_probe(name), engine, name, bundle.sha256) for name in precisions}
    faster = [name for name in precisions if seconds[name] < _CLEAR_GAIN * seconds["fp32"]]
    return [*sorted(faster, key=seconds.__getitem__), "fp32"]


@functools.cache
def _seconds(network: Path, probe: Path, engine: Engine, precision: Precision, bundle_hash: str) -> float:
    """The quickest call, which leaves out the first one's compiling. A process times each bundle once."""
    runtime, pixels, taken = open_runtime(network, engine, precision, parallel=False), Probe.load(probe).pixels, []
    for _ in range(1 + _TIMED_CALLS):
        started = perf_counter()
        runtime(pixels)
        taken.append(perf_counter() - started)
    return min(taken)
