"""What the review page asks of the queues."""

from collections.abc import Collection

from pydantic import Field

from soyops.core.drawing import class_colour, draw_boxes
from soyops.core.images import ImageSource, decode_image, encode_jpeg, fit_long_side
from soyops.core.schema import Frozen
from soyops.reviews import claims
from soyops.reviews.class_list import include_classes
from soyops.reviews.gallery import GalleryEntry, GalleryFilter, GalleryPage, entry_of, page_of
from soyops.reviews.queue import Contents, Gone, Queue
from soyops.reviews.ranking import Ranking, rank_queue
from soyops.reviews.records import Capture, Labelled, Review, as_boxes
from soyops.reviews.settings import EvolutionSettings
from soyops.storage.base import Store

THUMBNAIL_SIDE = 400
_MIN_INFORMATIVENESS = 0.3  # of a reason that is shown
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


class ClassList(Frozen):
    classes: list[str]
    numbers: list[int] = Field(description="Each class's number, from 1. It never changes, and is the class's key.")
    colours: list[str]
    removable: list[str] = Field(description="The classes that no model has.")


class Hint(Frozen):
    """A place that the reviewer should look at."""

    text: str
    xyxy: list[float]


class PhotoDetails(ClassList):
    """One photo as a reviewer sees it."""

    review_id: str
    file: str
    width: int
    height: int
    version: int | None
    detections: list[Labelled]
    reasons: list[str]
    review: Review | None
    hints: list[Hint] = []


class NextPhoto(Frozen):
    queue: QueueSummary
    photo: PhotoDetails | None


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

    def capture(self, review_id: str) -> Capture:
        if not (capture := self.queue(review_id).capture(review_id)):
            raise Gone
        return capture

    def details(self, review_id: str, contents: Contents | None = None) -> PhotoDetails:
        queue, capture = self.queue(review_id), self.capture(review_id)
        ranked = sorted(capture.informativeness.items(), key=lambda pair: -pair[1])
        reasons = [reason for reason, score in ranked if score >= _MIN_INFORMATIVENESS]
        return PhotoDetails(
            review_id=review_id,
            reasons={"test": ["a random check"], "gap": [_IN_GAP], "train": reasons}[capture.split],
            review=queue.latest_review(review_id),
            **capture.model_dump(include={"file", "width", "height", "version", "detections"}),
            **self.class_list(queue, contents, capture.classes).model_dump(),
        )

    def class_list(self, queue: Queue, contents: Contents | None = None, predicted: Collection[str] = ()) -> ClassList:
        """`predicted` are the classes of a capture that may be newer than `contents`."""
        contents = contents or queue.contents()
        of_models = [*queue.model_classes(contents), *predicted]
        places = include_classes(queue, [*of_models, *queue.reviewed_classes(contents)])
        named = {place: name for place, name in enumerate(places) if name}
        return ClassList(
            classes=list(named.values()),
            numbers=[place + 1 for place in named],
            colours=[class_colour(place) for place in named],
            removable=[name for name in named.values() if name not in of_models],
        )

    def next_photo(self, key: str, tab: str, passed: Collection[str]) -> NextPhoto:
        """Claims the first photo that no other tab has open."""
        queue = self.queue(key)
        contents = queue.contents()
        summary, ranking = self._survey(queue, contents)
        with claims.choosing(queue):
            claimed = claims.current_claims(queue)
            own, unavailable = claimed.pop(tab, None), {*passed, *claimed.values()}
            free = sorted((one for one in ranking.waiting if one not in unavailable), key=lambda one: one != own)
            # Somebody may have reviewed the photo since the survey.
            chosen = next((one for one in free if queue.is_waiting(one)), None)
            claims.claim(queue, tab, chosen or "")
        return NextPhoto(queue=summary, photo=self.details(chosen, contents) if chosen else None)

    def gallery(self, key: str, wanted: GalleryFilter) -> GalleryPage:
        """The latest reviews first, and then the other photos in the queue's order."""
        queue = self.queue(key)
        contents = queue.contents()
        reviews, ranking = self._reviews(queue, contents), self._rank(queue, contents)
        listed = [*sorted(reviews, key=lambda one: reviews[one].time, reverse=True), *ranking.waiting, *ranking.skipped]
        listed, left_out = wanted.id or listed, set(ranking.skipped)
        captures = queue.captures(one for one in listed if one in contents.revisions)
        entries = (
            entry_of(one, captures[one], reviews.get(one), contents.revisions[one], one in left_out)
            if one in captures
            else self._entry_without_capture(one)
            for one in listed
        )
        return page_of([entry for entry in entries if entry], wanted)

    def thumbnail(self, review_id: str) -> bytes:
        """A JPEG with the latest review's boxes or, while the photo waits, the model's."""
        queue, capture = self.queue(review_id), self.capture(review_id)
        review = None if queue.is_waiting(review_id) else queue.latest_review(review_id)
        include_classes(queue, capture.classes)
        return draw_thumbnail(queue, queue.photo(review_id), (review or capture).detections)

    def _reviews(self, queue: Queue, contents: Contents) -> dict[str, Review]:
        """Those that the page lists."""
        return queue.reviews(contents)

    def _rank(self, queue: Queue, contents: Contents) -> Ranking:
        return rank_queue(queue, contents)

    def _entry_without_capture(self, review_id: str) -> GalleryEntry | None:
        """A field's photos all have a capture."""
        return None

    def _survey(self, queue: Queue, contents: Contents) -> tuple[QueueSummary, Ranking]:
        ranking = self._rank(queue, contents)
        summary = QueueSummary(
            queue=queue.key,
            model=queue.subject.model,
            field=queue.subject.field,
            waiting=len(ranking.waiting),
            skipped=len(ranking.skipped),
            reviewed=len(self._reviews(queue, contents)),
            new=queue.new_reviews(contents),
            needed=self._needed,
        )
        return summary, ranking


def draw_thumbnail(queue: Queue, photo: ImageSource, detections: list[Labelled]) -> bytes:
    classes = [name or "" for name in include_classes(queue, (box.label for box in detections))]
    image = decode_image(photo, THUMBNAIL_SIDE, stored=True)
    pixels, (width, height) = fit_long_side(image, THUMBNAIL_SIDE), image.size_wh
    boxes = as_boxes(detections, classes).scaled(pixels.shape[1] / width, pixels.shape[0] / height)
    return encode_jpeg(draw_boxes(pixels, boxes, classes, captions=False), 80)
