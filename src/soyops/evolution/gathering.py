"""The start of a fine-tuning: whether it is due, its data version, and its settings."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from soyops.data.problems import counted
from soyops.data.splitting import require_sound_split
from soyops.data.store import StoredData, photo_file, render_index
from soyops.data.versions import derive_version, laid_out
from soyops.events import notice
from soyops.evolution.comparing import descends_from
from soyops.evolution.field_data import join_with_base
from soyops.evolution.fine_tuning import fine_tuning_settings
from soyops.evolution.queue import Queue
from soyops.evolution.records import Batch
from soyops.evolution.reviewed import reviewed_photos
from soyops.registry.store import Registry
from soyops.settings import Settings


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
    parent = own if own and descends_from(registry, own, base) else base

    with laid_out(base.data_pin, root, remote) as base_data, tempfile.TemporaryDirectory() as scratch:
        dataset, messages = join_with_base(
            base_data, reviewed_photos(queue, reviews, Path(scratch)), settings.data, queue.key
        )
        train, test = (dataset.field_part().subset(split) for split in ("train", "test"))
        test_groups = len({photo.group for photo in test.photos})
        sizes = f"{counted(len(train.photos), 'photo')} to train on, and {counted(test_groups, 'group')} to test on"
        if not train.box_counts().any() or not test.box_counts().any() or test_groups < 2:
            needs = "It needs boxes on both sides, and two test groups: review more, of more photos or videos."
            raise NotDue(" ".join([f"{field} has {sizes}.", *messages, needs]))
        require_sound_split(dataset)
        index = render_index(StoredData(dataset, {name: name for name in dataset.classes}))
        files = {photo_file(one.sha256, one.path.suffix): one.path for one in dataset.field_part().photos}
        pin = derive_version(base.data_pin, index, files, root, remote)

    for message in (*messages, f"Fine-tuning {parent} for {field}, with {sizes}."):
        notice(message)
    batch = Batch(version=None, revisions={one: review.revision for one, review in reviews.items()})
    return Gathered(pin, batch, fine_tuning_settings(parent, registry.bundle(base).manifest.lineage, dataset, settings))
