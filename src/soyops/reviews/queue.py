"""One field's captures and reviews in a store. docs/evolution.md describes the format.

Replicas share nothing but the store. Review number N of a photo is created conditionally, so it has one author.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

from pydantic import ValidationError

from soyops.core.errors import InputError, SoyOpsError
from soyops.core.names import field_key
from soyops.core.outlines import Outlines, cut_to, extent
from soyops.core.schema import Frozen
from soyops.core.threads import map_in_threads
from soyops.data.classes import plain_spelling
from soyops.data.store import DECIMALS
from soyops.reviews.records import (
    FORMAT_VERSION,
    Batch,
    Capture,
    ClassPlaces,
    Decision,
    Labelled,
    Review,
    Ring,
    Subject,
    now,
)
from soyops.storage.base import Entry, Store

FOLDER = "reviews"
QUEUE_KEY, REVIEW_ID = r"[0-9a-f]{12}", r"[0-9a-f]{32}"
EXPORTED = ".exported"
CLASSES_FILE = "classes.json"
_DROPPED = b"dropped"
_FILE = re.compile(rf"({REVIEW_ID})\.(?:capture\.json|review-(\d+)\.json)")
_OVERHANG_PIXELS = 2

Record = TypeVar("Record", bound=Frozen)


class Gone(InputError):
    def __init__(self) -> None:
        super().__init__("No photo has that review id. The queue may have been full: send the photo again.")


class Conflict(InputError):
    def __init__(self, current: Review | None) -> None:
        by = f" by {current.reviewer}" if current and current.reviewer else ""
        revision = current.revision if current else 0
        super().__init__(f"This photo's latest review{by} is revision {revision}. To replace it, send that `revision`.")
        self.current = current


@dataclass(frozen=True)
class Contents:
    files: dict[str, Entry]
    revisions: dict[str, int]  # of every capture; 0 before its first review


class Queue:
    def __init__(self, store: Store, subject: Subject) -> None:
        self.store, self.subject = store, subject
        field = field_key(subject.field) if subject.field else ""
        self.key = hashlib.sha256(f"{subject.model}/{field}".encode()).hexdigest()[:12]
        self.split_key = subject.split_key or self.key  # decides which groups are test groups
        self.folder = f"{FOLDER}/{self.key}"
        self._records: dict[str, Frozen] = {}

    @classmethod
    def find(cls, store: Store, key: str) -> Self | None:
        if (content := store.read(f"{FOLDER}/queues/{key}.json")) is None:
            return None
        if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"The reviews in {store.url} have format version {version}, and this SoyOps reads up to "
                f"{FORMAT_VERSION}. Upgrade it."
            )
        return cls(store, Subject.model_validate_json(content))

    @classmethod
    def of(cls, store: Store, model: str, field: str | None) -> Self:
        """With the field's name as it was first spelled."""
        new = cls(store, Subject(model=model, field=field))
        return cls.find(store, new.key) or new

    @classmethod
    def every(cls, store: Store) -> list[Self]:
        found = (cls.find(store, file.removesuffix(".json")) for file in store.list(f"{FOLDER}/queues"))
        return sorted(filter(None, found), key=lambda queue: (queue.subject.model, queue.subject.field or ""))

    def declare(self) -> None:
        if not self.find(self.store, self.key):
            self.store.create(f"{FOLDER}/queues/{self.key}.json", self.subject.model_dump_json().encode())

    def new_id(self, identity: str | None = None) -> str:
        """A random one or, for an `identity`, always the same."""
        return self.key + (hashlib.sha256(identity.encode()).hexdigest()[:20] if identity else secrets.token_hex(10))

    def add(self, review_id: str, capture: Capture, photo: bytes) -> None:
        self._upgrade_for(capture.detections)
        self.store.write(f"{self.folder}/{review_id}.photo", photo)
        self.store.write(f"{self.folder}/{review_id}.capture.json", capture.model_dump_json().encode())

    def contents(self) -> Contents:
        files = self.store.list(self.folder)
        matches = [match for file in files if (match := _FILE.fullmatch(file))]
        revisions = {match[1]: 0 for match in matches if not match[2]}
        for match in matches:
            # A drop that was cut short leaves its mark, and the photo counts as gone.
            if match[2] and files[match[0]].size == len(_DROPPED):
                revisions.pop(match[1], None)
            elif match[2] and match[1] in revisions:
                revisions[match[1]] = max(revisions[match[1]], int(match[2]))
        self._records = {file: record for file, record in list(self._records.items()) if file in files}
        return Contents(files, revisions)

    def capture(self, review_id: str) -> Capture | None:
        return self._record(f"{review_id}.capture.json", Capture)

    def captures(self, review_ids: Iterable[str]) -> dict[str, Capture]:
        wanted = list(review_ids)
        known = {one: self._records.get(f"{one}.capture.json") for one in wanted}
        unread = [one for one in wanted if not known[one]]
        known |= zip(unread, map_in_threads(self.capture, unread), strict=True)
        return {review_id: capture for review_id, capture in known.items() if isinstance(capture, Capture)}

    def photo(self, review_id: str) -> bytes:
        capture, content = self.capture(review_id), self.store.read(f"{self.folder}/{review_id}.photo")
        if not capture or content is None:
            raise Gone
        if hashlib.sha256(content).hexdigest() != capture.sha256:
            raise SoyOpsError(f"{self._address(review_id)}.photo does not match its hash. Restore or discard it.")
        return content

    def review(self, review_id: str, revision: int) -> Review | None:
        return self._record(f"{review_id}.review-{revision}.json", Review)

    def latest_review(self, review_id: str) -> Review | None:
        latest = None
        while later := self.review(review_id, latest.revision + 1 if latest else 1):
            latest = later
        return latest

    def is_waiting(self, review_id: str) -> bool:
        return not (latest := self.latest_review(review_id)) or latest.decision == "reopen"

    def last_reopening(self, review_id: str) -> int:
        """The revision that the photo's first review since it last joined the queue follows."""
        latest = self.latest_review(review_id)
        earlier = (self.review(review_id, number) for number in range(1, latest.revision + 1 if latest else 1))
        return max((one.revision for one in earlier if one and one.decision == "reopen"), default=0)

    def reviews(self, contents: Contents) -> dict[str, Review]:
        """The latest of each photo that is no longer waiting."""
        found = {one: self.review(one, revision) for one, revision in contents.revisions.items() if revision}
        return {one: review for one, review in found.items() if review and review.decision != "reopen"}

    def model_classes(self, contents: Contents) -> list[str]:
        """Of every model that made a capture, the earliest first."""
        captures = sorted(self.captures(contents.revisions).values(), key=lambda capture: capture.time)
        return list(dict.fromkeys(name for capture in captures for name in capture.classes))

    def reviewed_classes(self, contents: Contents) -> list[str]:
        return sorted({box.label for review in self.reviews(contents).values() for box in review.detections})

    def class_places(self) -> list[str | None]:
        return ClassPlaces.model_validate_json(self.store.read(f"{self.folder}/{CLASSES_FILE}") or b"{}").names

    def classes(self, capture: Capture) -> list[str]:
        """The model's, then those that reviewers have added."""
        added = [*filter(None, self.class_places()), *self.reviewed_classes(self.contents())]
        return list(dict.fromkeys([*capture.classes, *added]))

    def decide(self, review_id: str, decision: Decision) -> Review:
        return self.append(review_id, self.check(review_id, decision))

    def check(self, review_id: str, decision: Decision) -> Review:
        """The review that the decision would make."""
        if not (capture := self.capture(review_id)):
            raise Gone
        boxes = {"accept": capture.detections, "correct": decision.detections}.get(decision.decision) or []
        return Review(
            revision=decision.revision + 1,
            decision=decision.decision,
            detections=self._as_labels(boxes, capture),
            reviewer=decision.reviewer,
            time=now(),
        )

    def append(self, review_id: str, review: Review) -> Review:
        file = self._review_key(review_id, review.revision)
        self._upgrade_for(review.detections)
        follows = review.revision == 1 or self.review(review_id, review.revision - 1)
        created = follows and self.store.create(file, review.model_dump_json().encode())
        if self.store.read(f"{self.folder}/{review_id}.capture.json") is None:  # dropped meanwhile
            if created:
                self.store.delete(file)
            raise Gone
        if created:
            return review
        if self.store.read(file) == _DROPPED:
            raise Gone
        stored = self.review(review_id, review.revision)
        if stored and stored == review.model_copy(update={"time": stored.time}):  # the same request, sent again
            return stored
        raise Conflict(self.latest_review(review_id))

    def drop(self, review_id: str) -> bool:
        """It first takes the place of the photo's first review, so it never drops one that has been reviewed."""
        place = self._review_key(review_id, 1)
        if not self.store.create(place, _DROPPED) and self.store.read(place) != _DROPPED:
            return False
        if self.store.read(f"{self.folder}/{review_id}{EXPORTED}") is not None:  # since the quota last looked
            self.store.delete(place)
            return False
        for key in (f"{self.folder}/{review_id}.capture.json", f"{self.folder}/{review_id}.photo", place):
            self.store.delete(key)
        return True

    def mark_exported(self, review_id: str) -> bool:
        """Keeps the photo from being dropped while it is reviewed elsewhere. False if it has just been dropped."""
        self.store.write(mark := f"{self.folder}/{review_id}{EXPORTED}", b"")
        is_dropped = self.store.read(self._review_key(review_id, 1)) == _DROPPED
        if is_dropped or self.store.read(f"{self.folder}/{review_id}.capture.json") is None:
            self.store.delete(mark)
            return False
        return True

    def batches(self, contents: Contents) -> list[Batch]:
        """The latest last."""
        files = sorted(file for file in contents.files if file.startswith("batches/"))
        return [batch for file in files if (batch := self._record(file, Batch))]

    def note_batch(self, batch: Batch) -> None:
        self.store.write(f"{self.folder}/batches/{now():%Y%m%dT%H%M%S%f}.json", batch.model_dump_json().encode())

    def note_taken(self, contents: Contents) -> None:
        """By the data set, and not by a fine-tuning."""
        revisions = {one: review.revision for one, review in self.reviews(contents).items()}
        self.note_batch(Batch(version=None, revisions=revisions))

    def reopen(self, version: int | None) -> int | None:
        """The reviews that were new in that version, unless replaced since. None if it is not this queue's."""
        contents, reopened = self.contents(), None
        before: dict[str, int] = {}
        for batch in self.batches(contents):
            if batch.version == version:
                reopened = reopened or 0
                for one, revision in batch.revisions.items():
                    if revision != before.get(one) and revision == contents.revisions.get(one):
                        self.append(one, Review(revision=revision + 1, decision="reopen", time=now()))
                        reopened += 1
            before = batch.revisions
        return reopened

    def untaken(self, contents: Contents) -> dict[str, Review]:
        """The reviews that the latest batch lacks."""
        taken = batches[-1].revisions if (batches := self.batches(contents)) else {}
        return {one: review for one, review in self.reviews(contents).items() if taken.get(one) != review.revision}

    def new_reviews(self, contents: Contents) -> int:
        return sum(review.gives_labels for review in self.untaken(contents).values())

    def why_not_due(self, min_reviews: int) -> str | None:
        if (count := self.new_reviews(self.contents())) >= min_reviews:
            return None
        return f"{self.subject.field} has {count} of the {min_reviews} new reviews that a fine-tuning needs."

    def _as_labels(self, boxes: list[Labelled], capture: Capture) -> list[Labelled]:
        size = [capture.width, capture.height] * 2
        known = self.classes(capture) if {box.label for box in boxes} - set(capture.classes) else capture.classes
        spellings = {plain_spelling(name): name for name in known}
        labels = []
        for box in boxes:
            inside = [min(max(round(value, 3), 0), side) for value, side in zip(box.xyxy, size, strict=True)]
            if max(abs(given - kept) for given, kept in zip(box.xyxy, inside, strict=True)) > _OVERHANG_PIXELS:
                raise InputError(f"The box {box.xyxy} lies outside the photo of {capture.width} × {capture.height}.")
            if inside[2] <= inside[0] or inside[3] <= inside[1]:
                if box.score is not None and box in capture.detections:  # a sliver that rounding has flattened
                    continue
                raise InputError(f"The box {box.xyxy} has no area. Give left, top, right and bottom in pixels.")
            if (
                box.label not in known
                and (usual := spellings.setdefault(plain_spelling(box.label), box.label)) != box.label
            ):
                raise InputError(f"The class '{box.label}' differs from '{usual}' only by case or spaces. Use one.")
            outline = _checked_outline(box, capture)
            # An outline that comes back as it was sent is still its proposer's, whether or not the reviewer says so.
            same = (one.outlined_by for one in capture.detections if one.outline == box.outline)
            origin = (box.outlined_by or next(same, None)) if outline else None
            labels.append(Labelled(label=box.label, xyxy=inside, outline=outline, outlined_by=origin))
        return labels

    def _upgrade_for(self, detections: list[Labelled]) -> None:
        """So that an earlier release asks to be upgraded, and does not call the records damaged."""
        if self.subject.format_version < FORMAT_VERSION and any(one.outline for one in detections):
            stored = self.find(self.store, self.key) or self
            self.subject = stored.subject.model_copy(update={"format_version": FORMAT_VERSION})
            self.store.write(f"{FOLDER}/queues/{self.key}.json", self.subject.model_dump_json().encode())

    def _review_key(self, review_id: str, revision: int) -> str:
        return f"{self.folder}/{review_id}.review-{revision}.json"

    def _record(self, file: str, kind: type[Record]) -> Record | None:
        if isinstance(record := self._records.get(file), kind):
            return record
        if (content := self.store.read(f"{self.folder}/{file}")) is None or content == _DROPPED:
            return None
        try:
            self._records[file] = parsed = kind.model_validate_json(content)
        except ValidationError:
            raise SoyOpsError(f"{self._address(file)} is damaged. Restore it from a backup, or delete it.") from None
        return parsed

    def _address(self, file: str) -> str:
        return f"{self.store.url}/{self.folder}/{file}"


def _checked_outline(box: Labelled, capture: Capture) -> list[Ring] | None:
    if not box.outline:
        return None
    side = max(capture.width, capture.height)
    given = Outlines.of([box.outline])
    rings = cut_to(given.rings()[0], (capture.width, capture.height)) if abs(given.points).max() <= 2 * side else ()
    if rings and (extent(rings)[:2] < box.xyxy[2:]).all() and (extent(rings)[2:] > box.xyxy[:2]).all():
        return Outlines.of([rings]).as_lists(DECIMALS)[0]
    if any((one.xyxy, one.outline) == (box.xyxy, box.outline) for one in capture.detections):  # a model's speck
        return None
    raise InputError(f"The outline of the box {box.xyxy} has no area, or lies elsewhere. Give it in the box's pixels.")
