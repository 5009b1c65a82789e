"""Being asked to stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop(action: Callable[[], None]) -> Iterator[None]:
    """SIGTERM and Ctrl-C call it, and end nothing by themselves."""
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def wait_until_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
