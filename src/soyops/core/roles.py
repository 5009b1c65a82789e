"""What classes mean to a breeder. Users name classes as they like, so nothing is guessed from a name."""

from collections.abc import Iterable

from pydantic import NonNegativeInt

from soyops.core.schema import Frozen


class Roles(Frozen):
    seeds: dict[str, NonNegativeInt] = {}  # how many seeds an object of each class holds
    crop: tuple[str, ...] = ()  # every other class is a weed

    def without_seeds(self, classes: Iterable[str]) -> list[str]:
        return [name for name in classes if name not in self.seeds]

    def weeds(self, classes: Iterable[str]) -> list[str] | None:
        """None unless the crop is known."""
        names = list(classes)
        return [name for name in names if name not in self.crop] if set(self.crop) & set(names) else None
