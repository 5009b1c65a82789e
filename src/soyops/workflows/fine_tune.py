"""The steps around a field's fine-tuning: its data version and settings before it, and its record afterwards."""

import json
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from soyops.core.disjoint_sets import DisjointSets
from soyops.core.errors import GateError
from soyops.core.events import notice
from soyops.core.text import counted, some
from soyops.data.dataset import Dataset, Photo, Split, source_of
from soyops.data.grouping import NEAR_DUPLICATES, frame_of, group_photos
from soyops.data.inspection import Inspector
from soyops.data.sequences import Link
from soyops.data.settings import DataSettings
from soyops.data.splitting import require_sound_split
from soyops.data.store import StoredData, photo_file, render_index
from soyops.inference.bundle import Lineage
from soyops.registry import approval
from soyops.registry.client import Registry
from soyops.registry.layout import REVIEWS_FILE, REVIEWS_TAG
from soyops.registry.version import Version
from soyops.reviews.field_split import draw_group, whole_group
from soyops.reviews.queue import Queue
from soyops.reviews.records import Batch, Review
from soyops.reviews.reviewed import reviewed_photos
from soyops.training.plan import crop_for, plan_training, relative_boxes
from soyops.versioning.versions import derive_version, laid_out
from soyops.workspace.settings import Settings

_STEPS_AFRESH_A_STEP, _STEPS = 5, (200, 1000)
_MAX_CROP_GROWTH = 1.7


class NotDue(Exception):
    pass


@dataclass(frozen=True)
class Gathered:
    data_pin: str
    batch: Batch
    settings: Settings


def gather(registry: Registry, queue: Queue, settings: Settings, root: Path | None, remote: str | None) -> Gathered:
    """The base data is that of the base champion, so no workspace is needed."""
    if why_not := queue.why_not_due(settings.evolution.min_reviews):
        raise NotDue(why_not)
    name, field, reviews = queue.subject.model, queue.subject.field, queue.reviews(queue.contents())
    base, own = registry.resolve(name), registry.champion(name, field)
    parent = own if own and registry.model(name).descends_from(own, base) else base
    base_bundle = registry.bundle(base)
    base_bundle.require_trainable(
        "fine-tuned for a field", "Train a model with `soyops run` and approve it. The field's reviews are kept for it."
    )

    with laid_out(base.data_pin, root, remote) as base_data, tempfile.TemporaryDirectory() as scratch:
        dataset, messages = join_with_base(
            base_data, reviewed_photos(queue, reviews, Path(scratch)), settings.data, queue.split_key
        )
        train, test = (dataset.field_part().subset(split) for split in ("train", "test"))
        test_groups = len({photo.group for photo in test.photos})
        sizes = f"{counted(len(train.photos), 'photo')} to train on, and {counted(test_groups, 'group')} to test on"
        if not train.box_counts().any() or not test.box_counts().any() or test_groups < 2:
            needs = "It needs boxes in both, and two groups to test on. Review more photos, from more places or videos."
            raise NotDue(" ".join([f"{field} has {sizes}.", *messages, needs]))
        if len({source_of(photo.group) for photo in test.photos}) < 2:
            messages.append(
                "The gate cannot pass: all the test photos are from one video. Review photos of another too."
            )
        require_sound_split(dataset)
        index = render_index(StoredData(dataset, {name: name for name in dataset.classes}))
        files = {photo_file(one.sha256, one.path.suffix): one.path for one in dataset.field_part().photos}
        pin = derive_version(base.data_pin, index, files, root, remote)

    for message in (*messages, f"Fine-tuning {parent} for {field}, with {sizes}."):
        notice(message)
    batch = Batch(version=None, revisions={one: review.revision for one, review in reviews.items()})
    return Gathered(pin, batch, _fine_tuning_settings(parent, base_bundle.manifest.lineage, dataset, settings))


def join_with_base(
    base: Dataset, reviewed: Dataset, settings: DataSettings, queue_key: str
) -> tuple[Dataset, list[str]]:
    """With what the user should know. Every base photo keeps its split."""
    renamed = {
        label: label if label in base.classes else settings.classes.class_of(label) for label in reviewed.classes
    }
    classes = sorted({*base.classes, *filter(None, renamed.values())})
    based = [replace(photo, field=None) for photo in base.with_classes(classes).photos]
    # Whoever captured them may not have known the patterns that the base was grouped by.
    patterns = [settings.group_by, *sorted({photo.group_by for photo in based if photo.group_by})]
    own = [
        replace(photo, group=whole[0], split=cast(Split, whole[1])) if whole else photo
        for photo in reviewed.with_classes(classes, renamed).photos
        if (whole := whole_group(queue_key, photo.name, patterns)) or photo.split
    ]
    inspector = Inspector()
    inspector.inspect([str(photo.path) for photo in (*own, *based)])
    grouped, links = group_photos([*own, *based], inspector, settings)
    own = _with_sequences_whole(own, [photo.group for photo in grouped], queue_key)

    base_splits: dict[str, set[Split | None]] = defaultdict(set)
    for photo in grouped[len(own) :]:
        base_splits[photo.group].add(photo.split)
    placed = [
        photo if not splits else replace(photo, split="train" if splits == {"train"} else None)
        for photo, splits in zip(own, (base_splits[photo.group] for photo in grouped), strict=False)
    ]
    placed = _without_tests_like_training(placed, links)
    kept = {photo.sha256: replace(photo, group=f"{photo.field}: {photo.group}") for photo in placed if photo.split}
    joined = Dataset(tuple(classes), (*(photo for photo in based if photo.sha256 not in kept), *kept.values()))

    learned = [name for name, count in zip(classes, joined.subset("train").box_counts(), strict=True) if count]
    left_out = {
        "lie between a video's stretches": len(reviewed.photos) - len(own),
        "share a group with held-out base photos, or would test what is trained on": len(own) - len(kept),
    }
    messages = [f"Left out {counted(count, 'reviewed photo')} that {why}." for why, count in left_out.items() if count]
    if unlearned := sorted(set(classes) - set(learned)):
        messages.append(f"No training photo shows {some(unlearned)} yet, so this version leaves it out.")
    return joined.with_classes(learned), messages


def _with_sequences_whole(photos: list[Photo], found_groups: list[str], queue_key: str) -> list[Photo]:
    """Frames whose names did not tell their video were drawn one by one. Once it is found, it is drawn as a whole."""
    members: dict[str, list[Photo]] = defaultdict(list)
    for photo, found in zip(photos, found_groups, strict=False):
        members[found].append(photo)
    splits = {
        found: cast(Split, draw_group(queue_key, found)[1])
        for found, together in members.items()
        if len({one.group for one in together}) > 1
        and not any(frame_of(one.name) or source_of(one.group) != one.group for one in together)  # cut into stretches
    }
    return [
        replace(photo, group=found, split=splits[found]) if found in splits else photo
        for photo, found in zip(photos, found_groups, strict=False)
    ]


def _without_tests_like_training(photos: list[Photo], links: list[Link]) -> list[Photo]:
    """A camera that stood still shows one scene in two stretches."""
    joined = DisjointSets[int | str]()
    for place, photo in enumerate(photos):
        joined.merge(place, photo.group)
    for link in links:
        if link.reason in (NEAR_DUPLICATES, "augmented copies") and max(link.first, link.second) < len(photos):
            joined.merge(link.first, link.second)
    trained = {joined[place] for place, photo in enumerate(photos) if photo.split == "train"}
    return [
        replace(photo, split=None) if photo.split == "test" and joined[place] in trained else photo
        for place, photo in enumerate(photos)
    ]


def _fine_tuning_settings(parent: Version, base: Lineage, dataset: Dataset, settings: Settings) -> Settings:
    inherited, evolution = Settings.model_validate(base.settings), settings.evolution
    steps = min(max(base.steps // _STEPS_AFRESH_A_STEP, _STEPS[0]), _STEPS[1])
    crop_size, batch_size = _views_for_the_field(inherited, dataset, settings.training.processes)
    training = {
        "init_from": str(parent),
        "teacher": None,
        "backbone_weights": "none" if inherited.training.backbone_weights == "none" else "parent",
        "budget": {"steps": steps if evolution.steps is None else evolution.steps},
        "batch_size": batch_size,
        "schedule": "linear",
        "keep": "last",  # validation is the base's, and would choose the step that has learned the least
        "learning_rate": inherited.training.learning_rate * evolution.rate_share,
        **settings.training.model_dump(include={"seed", "processes", "checkpoint_seconds", "device"}),
    }
    views = {"field_share": evolution.field_share, "crop_size": crop_size}
    return inherited.changed({"training": training, "augmentation": views, "export": settings.export.model_dump()}, "")


def _views_for_the_field(inherited: Settings, dataset: Dataset, processes: int) -> tuple[int, int]:
    """Grown plants get larger crops, and a batch of as many pixels. Where crops set the tiles' overlap, they stay."""
    plan = plan_training(dataset, inherited.augmentation)
    wanted = crop_for(relative_boxes(dataset.field_part()), plan.image_size)
    largest = plan.crop_size if plan.tiling else 32 * math.floor(_MAX_CROP_GROWTH * plan.crop_size / 32)
    crop_size = max(plan.crop_size, min(wanted, largest))
    each = round(inherited.training.usual_batch_size * (plan.crop_size / crop_size) ** 2 / processes)
    return crop_size, max(2, each) * processes


def conclude(registry: Registry, queue: Queue, version: Version, batch: Batch, auto_approve: bool) -> None:
    """A refused version's reviews also count as taken, so that the same ones are not tried again and again."""
    captures = queue.captures(batch.revisions)
    listed = [
        {"review_id": one, "file": captures[one].file, "sha256": captures[one].sha256, **_without_boxes(taken)}
        for one, revision in batch.revisions.items()
        if one in captures and (taken := queue.review(one, revision))
    ]
    registry.upload(version, REVIEWS_FILE, json.dumps(listed, indent=1))
    registry.set_tag(version, REVIEWS_TAG, str(len(listed)))
    if auto_approve and (verdict := version.verdict) and verdict.passed and verdict.champion and not version.is_decided:
        _approve_unless_a_class_is_new(registry, version, registry.version(version.name, verdict.champion))
    queue.note_batch(batch.model_copy(update={"version": version.number}))


def _without_boxes(taken: Review) -> dict[str, object]:
    return taken.model_dump(mode="json", exclude={"detections"})


def _approve_unless_a_class_is_new(registry: Registry, version: Version, baseline: Version) -> None:
    ours, theirs = (set(registry.bundle(one).manifest.classes) for one in (version, baseline))
    if ours - theirs:
        return notice(f"A person must approve {version}, since it has new classes: {', '.join(sorted(ours - theirs))}.")
    try:
        approval.approve(registry, version)
    except GateError as error:  # a champion changed meanwhile
        notice(str(error))
