"""How a pipeline step speaks to whoever runs it: one line of JSON in its log for each event."""

import contextlib
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from soyops.core.credentials import without_secrets
from soyops.core.errors import SoyOpsError, explain

_MARK = "soyops-event "
_listeners: list[Callable[[dict[str, Any]], None]] = []


@contextlib.contextmanager
def heard_by(listener: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    """For work that runs in the listener's own process."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def announce(kind: str, **details: Any) -> None:
    if _listeners:
        return _listeners[-1]({"kind": kind, **details})
    with contextlib.suppress(BrokenPipeError):  # whoever listened was killed, and work is still to be saved
        print(f"\n{_MARK}{json.dumps({'kind': kind, **details})}\n", end="", flush=True)


def notice(message: str) -> None:
    announce("notice", message=message)


def read_event(line: str) -> dict[str, Any] | None:
    line = line.strip()
    return json.loads(line.removeprefix(_MARK)) if line.startswith(_MARK) else None


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    announce("started", step=name)
    with failure_announced():
        yield
    announce("finished", step=name)


@contextlib.contextmanager
def failure_announced() -> Iterator[None]:
    """Kubeflow names a failed task but not its cause, so the step says it."""
    try:
        yield
    except Exception as error:
        message, exit_code = explain(error)
        if not isinstance(error, SoyOpsError):
            print(without_secrets(traceback.format_exc()), file=sys.stderr)
        announce("failed", message=message, exit_code=exit_code)
        sys.exit(1)
