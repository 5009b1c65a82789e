"""The models that a new one learns from, and what they had seen."""

from dataclasses import dataclass, replace
from pathlib import Path

from soyops.core.errors import InputError
from soyops.data.dataset import Dataset
from soyops.inference.bundle import Bundle
from soyops.inference.learned import Learned, Seen
from soyops.training.pretrained import find_backbone_weights, seen_in_pretraining
from soyops.training.settings import TrainingSettings


@dataclass(frozen=True)
class StartingWeights:
    path: Path | None = None
    seen: Seen | None = None  # where the file holds a whole detector, and not only a backbone
    notes: tuple[str, ...] = ()


def starting_weights(settings: TrainingSettings, dataset: Dataset) -> StartingWeights:
    """A pretrained detector is passed over where it has seen a group that this run holds out."""
    path = find_backbone_weights(settings)
    if not path or (seen := seen_in_pretraining(path)) is None:
        return StartingWeights(path)
    groups = seen.groups_in(dataset.photos)
    splits = {photo.split for photo in dataset.photos if photo.group in groups}
    if splits & {"validation", "test"}:
        imagenet = find_backbone_weights(settings.model_copy(update={"backbone_weights": "imagenet"}))
        note = (
            "The pretrained detector has learned from photos that are held out here, so training starts from ImageNet."
        )
        return StartingWeights(imagenet, notes=(note,))
    note = "The pretrained detector has learned from some of these training photos. A new crop would need longer."
    return StartingWeights(path, seen, (note,) if splits else ())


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

    def learned_after(self, dataset: Dataset, pretraining: Seen | None = None) -> Learned:
        """By these models, in pretraining, and by a new one that trains on the data set."""
        inherited = [bundle.learned for bundle in (self.parent, self.teacher) if bundle]
        return Learned(
            train=Seen.union(
                [Seen.of(dataset.subset("train").photos), pretraining or Seen(), *(one.train for one in inherited)]
            ),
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
