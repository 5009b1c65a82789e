"""Which browser tab has which photo open, so that two people do not review the same one."""

import time
from contextlib import AbstractContextManager
from typing import Any

from soyops.reviews.queue import Queue

CLAIM_SECONDS = 180  # a page renews its claim every 30 seconds, or once a minute in the background


def choosing(queue: Queue) -> AbstractContextManager[Any]:
    """Held from reading the claims to making one, also across replicas."""
    return queue.store.lock(f"claims-{queue.key}")


def claim(queue: Queue, tab: str, review_id: str) -> None:
    """It replaces the tab's earlier claim."""
    queue.store.write(f"{queue.folder}/claims/{tab}", review_id.encode())


def current_claims(queue: Queue) -> dict[str, str]:
    """The review id that each tab has open. Lapsed claims are deleted."""
    folder, claims = f"{queue.folder}/claims", {}
    for tab, entry in queue.store.list(folder).items():
        if time.time() - entry.modified > CLAIM_SECONDS:
            queue.store.delete(f"{folder}/{tab}")
        elif content := queue.store.read(f"{folder}/{tab}"):
            claims[tab] = content.decode()
    return claims
