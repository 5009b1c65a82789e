"""How a candidate's answers differ from the champion's, on photos that have no labels."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np

from soyops.core.schema import Frozen
from soyops.evaluation.assessment import renumbered
from soyops.evaluation.matching import Matcher
from soyops.inference.prediction import Prediction

_BY_CLASS = ("champion_found", "candidate_found", "both_found", "relabelled")


class Disagreement(Frozen):
    champion: int
    photos: int = 0
    photos_with_other_counts: int = 0
    failures: int = 0
    champion_found: dict[str, int] = {}
    candidate_found: dict[str, int] = {}
    both_found: dict[str, int] = {}  # the same class, at IoU 0.5
    relabelled: dict[str, int] = {}  # the champion's boxes that the candidate gave another class

    @classmethod
    def between(cls, champion_version: int, champion: Prediction, candidate: Prediction) -> Self:
        classes = list(dict.fromkeys([*champion.classes, *candidate.classes]))
        ours, theirs = (renumbered(one.boxes, one.classes, classes) for one in (champion, candidate))
        matcher = Matcher([ours], [theirs])
        matches = matcher.match_across_classes()
        paired = ours[matches[matches >= 0]]
        alike = paired.class_ids == matcher.detections.class_ids[matches >= 0]
        counts = [boxes.counts(len(classes)) for boxes in (ours, theirs, paired[alike], paired[~alike])]
        by_class = {
            key: dict(zip(classes, row.tolist(), strict=True)) for key, row in zip(_BY_CLASS, counts, strict=True)
        }
        differs = int(not np.array_equal(counts[0], counts[1]))
        return cls(champion=champion_version, photos=1, photos_with_other_counts=differs).model_copy(update=by_class)

    def __add__(self, other: Self) -> Self:
        sums = {
            key: getattr(self, key) + getattr(other, key) for key in ("photos", "photos_with_other_counts", "failures")
        }
        by_class = {key: dict(Counter(getattr(self, key)) + Counter(getattr(other, key))) for key in _BY_CLASS}
        return self.model_copy(update=sums | by_class)

    @property
    def headline(self) -> str:
        failures = f", and it failed on {self.failures} more" if self.failures else ""
        differing = f"{self.photos_with_other_counts} of {self.photos} photos"
        return f"In shadow of version {self.champion}: other counts in {differing}{failures}."

    @property
    def rows(self) -> list[list[str]]:
        """Under DISAGREEMENT_COLUMNS."""
        classes = dict.fromkeys([*self.champion_found, *self.candidate_found])
        return [[name, *(str(getattr(self, key).get(name, 0)) for key in _BY_CLASS)] for name in sorted(classes)]


DISAGREEMENT_COLUMNS = ["Class", "Champion found", "Candidate found", "Both", "Given another class"]


def sum_by_champion(records: Iterable[str]) -> list[Disagreement]:
    """Over workers and restarts. Each record is one in JSON."""
    totals: dict[int, Disagreement] = {}
    for one in map(Disagreement.model_validate_json, records):
        totals[one.champion] = totals.get(one.champion, Disagreement(champion=one.champion)) + one
    return [totals[champion] for champion in sorted(totals)]
