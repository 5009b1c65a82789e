"""The models that a new one learns from, and what they had seen."""

from dataclasses import dataclass, replace

from soyops.core.errors import InputError
from soyops.data.dataset import Dataset
from soyops.inference.bundle import Bundle
from soyops.inference.learned import Learned, Seen


@dataclass(frozen=True)
class Ancestry:
    parent: Bundle | None = None
    teacher: Bundle | None = None

    def __post_init__(self) -> None:
        remedy = "Choose a model from `soyops run`, or use this one's boxes as pre-labels with `soyops label`."
        if self.parent:
            self.parent.require_trainable("a starting model", remedy)
        if self.teacher:
            self.teacher.require_trainable("a teacher", remedy)

    def learned_after(self, dataset: Dataset) -> Learned:
        """By these models and by a new one that trains on the data set."""
        inherited = [bundle.learned for bundle in (self.parent, self.teacher) if bundle]
        return Learned(
            train=Seen.union([Seen.of(dataset.subset("train").photos), *(one.train for one in inherited)]),
            validation=Seen.union(
                [Seen.of(dataset.subset("validation").photos), *(one.validation for one in inherited)]
            ),
        )


def without_validation_groups(dataset: Dataset, seen: Seen) -> Dataset:
    known = seen.groups_in(dataset.photos)
    photos = tuple(
        replace(photo, split=None) if photo.split == "validation" and photo.group in known else photo
        for photo in dataset.photos
    )
    clean = Dataset(dataset.classes, photos)
    if not clean.subset("validation").box_counts().any():
        raise InputError(
            "The starting model or the teacher trained on all the validation photos, so nothing could be judged on "
            "them. Add new groups of photos, or choose another model."
        )
    return clean
