"""Keeping the photos that wait within their quota. Reviewed, exported and open ones neither count nor are dropped."""

import re
import time
from collections.abc import Iterable

from soyops.reviews.claims import current_claims
from soyops.reviews.queue import EXPORTED, REVIEW_ID, Queue
from soyops.reviews.ranking import rank_queue

MAX_WAITING = 2000  # a field, so that its queue stays quick to rank
_ABANDONED_SECONDS = 3600


def trim(queues: Iterable[Queue], quota_bytes: float) -> int:
    """Drops from the end of the largest queue. Returns how many."""
    sizes = {queue: _waiting_sizes(queue) for queue in queues if queue.subject.field}
    totals = {queue: sum(waiting.values()) for queue, waiting in sizes.items()}
    orders: dict[Queue, list[str]] = {}
    dropped = 0
    while (crowded := [q for q in sizes if len(sizes[q]) > MAX_WAITING]) or sum(totals.values()) > quota_bytes:
        queue = crowded[0] if crowded else max(totals, key=totals.__getitem__)
        if queue not in orders:
            ranking = rank_queue(queue, queue.contents())
            ranked = [one for one in (*ranking.waiting, *reversed(ranking.skipped)) if one in sizes[queue]]
            orders[queue] = [*ranked, *sizes[queue].keys() - set(ranked)]
        review_id = orders[queue].pop()
        totals[queue] -= sizes[queue].pop(review_id)
        dropped += queue.drop(review_id)
    return dropped


def _waiting_sizes(queue: Queue) -> dict[str, int]:
    contents, long_ago = queue.contents(), time.time() - _ABANDONED_SECONDS
    is_claimed = any(file.startswith("claims/") for file in contents.files)  # which saves most queues a request
    opened = set(current_claims(queue).values() if is_claimed else ())
    sizes = {
        one: 0
        for one, revision in contents.revisions.items()
        if not revision and one + EXPORTED not in contents.files and one not in opened
    }
    for file, entry in contents.files.items():
        review_id = file.partition(".")[0]
        if review_id in sizes:
            sizes[review_id] += entry.size
        elif re.fullmatch(REVIEW_ID, review_id) and review_id not in contents.revisions and entry.modified < long_ago:
            queue.drop(review_id)  # whoever was writing or dropping it was killed
    return sizes
