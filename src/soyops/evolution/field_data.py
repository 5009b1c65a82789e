"""The data of a field's model: the base data, and the field's reviewed photos on sides that cannot leak."""

from collections import defaultdict
from dataclasses import replace
from typing import cast

from scipy.cluster.hierarchy import DisjointSet

from soyops.data.dataset import Dataset, Photo, Split
from soyops.data.grouping import NEAR_DUPLICATES, Link, group_photos
from soyops.data.inspection import Inspector
from soyops.data.problems import counted, some
from soyops.data.settings import DataSettings
from soyops.evolution.sides import whole_group


def join_with_base(
    base: Dataset, reviewed: Dataset, settings: DataSettings, queue_key: str
) -> tuple[Dataset, list[str]]:
    """With what the user should know. Every base photo keeps its side."""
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
    grouped, links = group_photos([*own, *based], inspector.facts, settings)

    base_sides: dict[str, set[Split | None]] = defaultdict(set)
    for photo in grouped[len(own) :]:
        base_sides[photo.group].add(photo.split)
    placed = [
        photo if not sides else replace(photo, split="train" if sides == {"train"} else None)
        for photo, sides in zip(own, (base_sides[photo.group] for photo in grouped), strict=False)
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


def _without_tests_like_training(photos: list[Photo], links: list[Link]) -> list[Photo]:
    """A camera that stood still shows one scene in two stretches."""
    joined = DisjointSet([*range(len(photos)), *(photo.group for photo in photos)])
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
