"""The end of a fine-tuning: its reviews on record, and approval where the workspace allows it."""

import json
import tempfile
from pathlib import Path

from soyops.errors import GateError
from soyops.events import notice
from soyops.evolution.queue import Queue
from soyops.evolution.records import Batch, Review
from soyops.files import write_atomically
from soyops.registry import review
from soyops.registry.layout import REJECTED_TAG, REVIEWS_FILE, REVIEWS_TAG, WAS_CHAMPION_TAG
from soyops.registry.store import Registry
from soyops.registry.version import Version


def conclude(registry: Registry, queue: Queue, version: Version, batch: Batch, auto_approve: bool) -> None:
    """A refused version's reviews also count as taken, so that the same ones are not tried again and again."""
    captures = queue.captures(batch.revisions)
    listed = [
        {"review_id": one, "file": captures[one].file, "sha256": captures[one].sha256, **_without_boxes(taken)}
        for one, revision in batch.revisions.items()
        if one in captures and (taken := queue.review(one, revision))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(Path(scratch, REVIEWS_FILE), json.dumps(listed, indent=1))
        registry.connection.upload(version.run_id, Path(scratch), version.artifact_folder)
    registry.set_tag(version, REVIEWS_TAG, str(len(listed)))
    verdict, was_decided = version.verdict, {REJECTED_TAG, WAS_CHAMPION_TAG} & version.tags.keys()
    if auto_approve and verdict and verdict.passed and verdict.champion and not was_decided:
        _approve_unless_a_class_is_new(registry, version, registry.version(version.name, verdict.champion))
    queue.note_batch(batch.model_copy(update={"version": version.number}))


def _without_boxes(taken: Review) -> dict[str, object]:
    return taken.model_dump(mode="json", exclude={"detections"})


def _approve_unless_a_class_is_new(registry: Registry, version: Version, rival: Version) -> None:
    ours, theirs = (set(registry.bundle(one).manifest.classes) for one in (version, rival))
    if ours - theirs:
        return notice(f"A person must approve {version}, since it has new classes: {', '.join(sorted(ours - theirs))}.")
    try:
        review.approve(registry, version)
    except GateError as error:  # a champion changed meanwhile
        notice(str(error))
