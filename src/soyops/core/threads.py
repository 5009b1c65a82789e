"""Working through many photos, so that decoding one overlaps with the network running on another."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

# Each thread may hold a decoded photo, so more would cost memory for little.
THREADS = min(16, (os.cpu_count() or 1) + 1)


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """In order, and only a few items ahead, so that memory stays flat and Ctrl-C is prompt."""
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
