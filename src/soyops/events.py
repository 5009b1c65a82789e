"""How a pipeline step speaks to whoever runs it: one line of JSON in its log for each event."""

import contextlib
import json
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from soyops.errors import SoyOpsError

_MARK = "soyops-event "


def announce(kind: str, **details: Any) -> None:
    print(f"\n{_MARK}{json.dumps({'kind': kind, **details})}", flush=True)


def read_event(line: str) -> dict[str, Any] | None:
    line = line.strip()
    return json.loads(line.removeprefix(_MARK)) if line.startswith(_MARK) else None


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    """Kubeflow names a failed task but not its cause, so the step says it."""
    announce("started", step=name)
    try:
        yield
    except Exception as error:
        known = isinstance(error, SoyOpsError)
        if not known:
            traceback.print_exc()
        message = str(error) if known else f"{type(error).__name__}: {error}"
        announce("failed", message=message, exit_code=error.exit_code if isinstance(error, SoyOpsError) else 1)
        sys.exit(1)
    announce("finished", step=name)
