"""Union-find. SciPy has one, but takes longer to import than most commands take to run."""

from collections.abc import Hashable


class DisjointSets[Item: Hashable]:
    """Every item starts in a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}
        self._sizes: dict[Item, int] = {}

    def __getitem__(self, item: Item) -> Item:
        """The item that stands for its set."""
        while item in self._parents:
            item = self._parents[item]
        return item

    def connected(self, first: Item, second: Item) -> bool:
        return self[first] == self[second]

    def merge(self, first: Item, second: Item) -> bool:
        """Returns whether they were apart."""
        # The smaller set goes under the larger, which keeps the paths short.
        larger, smaller = sorted((self[first], self[second]), key=lambda root: -self._sizes.get(root, 1))
        if larger == smaller:
            return False
        self._parents[smaller] = larger
        self._sizes[larger] = self._sizes.get(larger, 1) + self._sizes.pop(smaller, 1)
        return True
