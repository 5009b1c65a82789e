"""The photos that shaped a model. It is never scored on them, or on others of their groups."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, Self

from soyops.core.schema import Frozen


class Photo(Protocol):
    @property
    def sha256(self) -> str: ...

    @property
    def group(self) -> str: ...


class Seen(Frozen):
    photos: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, photos: Sequence[Photo]) -> Self:
        """A photo alone is known by its content only: in another data set, its name means another photo."""
        sizes = Counter(photo.group for photo in photos)
        return cls(
            photos=tuple(sorted(photo.sha256 for photo in photos)),
            groups=tuple(sorted(group for group, size in sizes.items() if size > 1)),
        )

    @classmethod
    def union(cls, parts: Sequence["Seen"]) -> Self:
        return cls(
            photos=tuple(sorted({sha256 for part in parts for sha256 in part.photos})),
            groups=tuple(sorted({group for part in parts for group in part.groups})),
        )

    def groups_in(self, photos: Sequence[Photo]) -> set[str]:
        """Groups are also found through their photos, since they may have been renamed or merged since."""
        known = set(self.photos)
        return {*self.groups, *(photo.group for photo in photos if photo.sha256 in known)}


class Learned(Frozen):
    """Includes what the model's parents and teachers saw."""

    train: Seen
    validation: Seen
