"""What the review page asks of the queues."""

import contextlib
import time

from soyops.core.drawing import PALETTE
from soyops.core.schema import Frozen
from soyops.reviews.queue import Contents, Gone, Queue
from soyops.reviews.ranking import rank_queue
from soyops.reviews.records import Labelled, Review
from soyops.reviews.settings import EvolutionSettings
from soyops.storage.base import Store

_CLAIM_SECONDS = 900
_LEAST_LESSON = 0.3
_IN_GAP = "not learned from, since it lies between test and training frames"


class QueueSummary(Frozen):
    queue: str
    model: str
    field: str | None
    waiting: int
    skipped: int
    reviewed: int
    new: int  # since the last fine-tuning
    needed: int | None


class Sheet(Frozen):
    """One photo as a reviewer sees it."""

    review_id: str
    file: str
    width: int
    height: int
    version: int | None
    classes: list[str]
    colours: tuple[str, ...] = PALETTE
    detections: list[Labelled]
    reasons: list[str]
    review: Review | None


class Turn(Frozen):
    queue: QueueSummary
    sheet: Sheet | None


class ReviewService:
    def __init__(self, store: Store, settings: EvolutionSettings) -> None:
        self._store, self._needed = store, settings.min_reviews
        self._queues: dict[str, Queue] = {}

    def queue(self, key: str) -> Queue:
        """By its key, or by one of its review ids."""
        if not (queue := self._queues.get(key[:12]) or Queue.find(self._store, key[:12])):
            raise Gone
        return self._queues.setdefault(queue.key, queue)

    def summaries(self) -> list[QueueSummary]:
        queues = [self.queue(queue.key) for queue in Queue.every(self._store) if queue.subject.field]
        return [self._survey(queue, queue.contents())[0] for queue in queues]

    def sheet(self, review_id: str) -> Sheet:
        queue = self.queue(review_id)
        if not (capture := queue.capture(review_id)):
            raise Gone
        lessons = sorted(capture.informativeness.items(), key=lambda lesson: -lesson[1])
        reasons = [reason for reason, worth in lessons if worth >= _LEAST_LESSON]
        return Sheet(
            review_id=review_id,
            classes=queue.classes(capture),
            reasons={"test": ["a random check"], "gap": [_IN_GAP], "train": reasons}[capture.split],
            review=queue.latest_review(review_id),
            **capture.model_dump(include={"file", "width", "height", "version", "detections"}),
        )

    def next_turn(self, key: str, seat: str, passed: list[str]) -> Turn:
        """The first photo that is not open at another seat. Each browser tab is a seat."""
        queue = self.queue(key)
        contents = queue.contents()
        summary, waiting = self._survey(queue, contents)
        claims = self._claims(queue, contents)
        own, waiting = claims.pop(seat, None), [one for one in waiting if one not in passed]
        free = [one for one in waiting if one not in claims.values()]
        chosen = own if own in free else next(iter(free), None) or self._more(queue) or next(iter(waiting), None)
        if chosen:
            with contextlib.suppress(OSError):  # a claim only saves double work
                queue.store.write(f"{queue.folder}/seats/{seat}", chosen.encode())
        return Turn(queue=summary, sheet=self.sheet(chosen) if chosen else None)

    def _more(self, queue: Queue) -> str | None:
        """A photo from beyond the queue. A field has none."""
        return None

    def _survey(self, queue: Queue, contents: Contents) -> tuple[QueueSummary, list[str]]:
        ranking = rank_queue(queue, contents)
        summary = QueueSummary(
            queue=queue.key,
            model=queue.subject.model,
            field=queue.subject.field,
            waiting=len(ranking.waiting),
            skipped=len(ranking.skipped),
            reviewed=len(queue.reviews(contents)),
            new=queue.new_reviews(contents),
            needed=self._needed,
        )
        return summary, ranking.waiting

    def _claims(self, queue: Queue, contents: Contents) -> dict[str, str]:
        claims = {}
        for file, entry in contents.files.items():
            if file.startswith("seats/") and time.time() - entry.modified > _CLAIM_SECONDS:
                queue.store.delete(f"{queue.folder}/{file}")
            elif file.startswith("seats/"):
                claims[file.removeprefix("seats/")] = (queue.store.read(f"{queue.folder}/{file}") or b"").decode()
        return claims
