"""How far a count is likely to be from the labels' count, judged by photos that the model did not learn from.

A count's error has two parts. One is chance, which grows with the root of the count and averages out over photos. The
other is shared by the photos of a group, such as a plot or a video, and grows with the count itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.roles import Roles
from soyops.core.schema import Frozen

COVERAGE, _NORMAL_QUANTILE = 0.9, 1.645
MIN_PHOTOS = 9  # with fewer, even the largest error seen is passed by over a tenth of new photos
_MAX_PHOTOS = 300
_STRETCHES = 4


class HeldOutCounts(Frozen):
    """A row per validation photo, with a count per class. Roles can change later, so totals are not stored."""

    found: list[list[int]]
    labelled: list[list[int]]
    groups: list[int]

    @classmethod
    def of(
        cls, found: Sequence[Boxes], labelled: Sequence[Boxes], groups: Sequence[str], class_count: int
    ) -> Self | None:
        """None if there are too few photos."""
        if len(found) < MIN_PHOTOS:
            return None
        rows = np.linspace(0, len(found) - 1, min(len(found), _MAX_PHOTOS)).round().astype(int).tolist()
        return cls(
            found=[found[row].counts(class_count).tolist() for row in rows],
            labelled=[labelled[row].counts(class_count).tolist() for row in rows],
            groups=np.unique([groups[row] for row in rows], return_inverse=True)[1].tolist(),
        )


class Interval(NamedTuple):
    bias: float  # the count less the expected true count
    low: int
    high: int


@dataclass(frozen=True)
class CountError:
    """One is added to each photo's count throughout, so that a count of none has an error too."""

    ratio: float  # of labelled to found
    chance: float  # the interval's half width, over the root of the count
    shared: float  # the same, over the count

    @classmethod
    def fit(cls, held_out: HeldOutCounts, weights: Sequence[int]) -> Self:
        """For the sum of the classes' counts with these weights."""
        found, labelled = (np.array(counts) @ weights + 1.0 for counts in (held_out.found, held_out.labelled))
        ratio = labelled.sum() / found.sum()
        errors = labelled - ratio * found
        scaled = np.sort(np.abs(errors) / np.sqrt(found))
        variance = ((scaled**2).sum() + 1) / (len(scaled) - 1)  # no error in a few photos is no proof of none
        # The conformal quantile suits one photo, whatever the errors' shape. The normal one suits a sum of many.
        chance = max(scaled[math.ceil(COVERAGE * (len(scaled) + 1)) - 1], _NORMAL_QUANTILE * math.sqrt(variance))
        return cls(float(ratio), float(chance), _shared_reach(errors, found, np.array(held_out.groups), variance))

    def interval(self, count: int, photos: float = 1) -> Interval:
        """For one photo's count, or for the sum over several."""
        size = count + photos
        expected = max(0.0, self.ratio * size - photos)
        reach = math.hypot(self.chance * math.sqrt(size), self.shared * size)
        return Interval(round(count - expected, 1) + 0.0, max(0, round(expected - reach)), round(expected + reach))


def _shared_reach(
    errors: NDArray[np.float64], found: NDArray[np.float64], groups: NDArray[np.int64], variance: float
) -> float:
    """How far a new group's ratio may be from the fitted one, by the method of DerSimonian and Laird (1986)."""
    if not groups.any():  # a lone group is cut into stretches
        groups = np.arange(len(groups)) * _STRETCHES // len(groups)
    sizes, sums = np.bincount(groups, found), np.bincount(groups, errors)
    freedom, among = len(sizes) - 1, (sums**2 / sizes).sum()
    within = ((errors**2 / found).sum() - among) / spare if (spare := len(found) - len(sizes)) else variance
    concentration = ((sizes / sizes.sum()) ** 2).sum()
    between = max(0.0, (among - within * freedom) / (sizes.sum() * (1 - concentration)))
    students_t = _NORMAL_QUANTILE + (_NORMAL_QUANTILE**3 + _NORMAL_QUANTILE) / (4 * freedom)  # to the first order
    return math.sqrt(students_t**2 * between * (1 + concentration) + _NORMAL_QUANTILE**2 * variance / sizes.sum())


@dataclass(frozen=True)
class CountErrors:
    """Of every count in a model's answers."""

    classes: dict[str, CountError]
    total: CountError
    totals: dict[str, CountError]
    holds_for_sums: bool  # one group cannot show how much groups differ, which is most of a sum's error
    photo_square_metres: float | None = None  # for a mosaic, whose plots count as sums over that much ground each

    @classmethod
    def fit(cls, held_out: HeldOutCounts, classes: Sequence[str], roles: Roles) -> Self:
        def of(weights: Mapping[str, int]) -> CountError:
            return CountError.fit(held_out, [weights.get(name, 0) for name in classes])

        total, totals = of(dict.fromkeys(classes, 1)), dict[str, CountError]()
        if not roles.without_seeds(classes):
            totals |= {"pods": total, "seeds": of(roles.seeds)}
        if (weeds := roles.weeds(classes)) is not None:
            totals |= {"stand_count": of(dict.fromkeys(roles.crop, 1)), "weeds": of(dict.fromkeys(weeds, 1))}
        return cls({name: of({name: 1}) for name in classes}, total, totals, any(held_out.groups))

    def intervals(self, counts: Mapping[str, int], totals: Mapping[str, Any]) -> dict[str, Any]:
        """In the shape of an answer."""
        photos = self.photos_in(totals)
        return {
            "counts": {name: error.interval(counts[name], photos)._asdict() for name, error in self.classes.items()},
            "total": self.total.interval(sum(counts.values()), photos)._asdict(),
            "totals": {name: error.interval(totals[name], photos)._asdict() for name, error in self.totals.items()},
        }

    def photos_in(self, totals: Mapping[str, Any], answers: int = 1) -> float:
        """How many photos the totals of that many answers stand for."""
        return float(totals["square_metres"] / self.photo_square_metres) if self.photo_square_metres else answers
