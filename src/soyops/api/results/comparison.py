"""The result of comparing two versions."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from soyops.api.results.base import Result, Row, Table
from soyops.api.results.data import DataDiff
from soyops.core.text import counted
from soyops.evaluation.significance import Difference
from soyops.gate.verdict import figure


class ClassComparison(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str = Field(alias="class")
    boxes: int
    ap50: tuple[float | None, float | None]
    difference: Difference | None


class ModelComparison(Result):
    """Each pair has the first version's value and then the second's, and a difference is the second's gain.

    Its DataFrame has a row per class.
    """

    models: tuple[str, str]
    photos: int
    groups: int
    map50: tuple[float | None, float | None]
    difference: Difference | None
    classes: list[ClassComparison]
    data: DataDiff | None
    settings: dict[str, tuple[Any, Any]]
    disagreements: list[Row]
    notes: list[str]

    def _rows(self) -> list[Row]:
        return self.to_dict()["classes"]

    def _parts(self) -> Sequence[str | Table]:
        first, second = self.models
        scores = [["mAP50", "", *map(figure, self.map50), *_gain(self.difference)]]
        scores += [[one.name, str(one.boxes), *map(figure, one.ap50), *_gain(one.difference)] for one in self.classes]
        settings = [
            [key, *(json.dumps(one, ensure_ascii=False) for one in pair)] for key, pair in self.settings.items()
        ]
        photos = [
            [one["photo"], *map(str, [one["labelled"], *one["found_alone"], *one["mistakes"]])]
            for one in self.disagreements
        ]
        alone, mistakes = ([f"{words} {one}" for one in self.models] for words in ("Only", "Mistakes of"))
        return [
            f"On {counted(self.photos, 'test photo')} in {counted(self.groups, 'group')} that neither learned from:",
            Table(["Class", "Boxes", first, second, "Gain", "90% interval", f"{second} is"], scores),
            "\n".join(self.notes),
            *self._data_parts(),
            Table(["Setting", first, second], settings) if settings else "Their settings are the same.",
            Table(["They disagree most on", "Labelled", *alone, *mistakes], photos) if photos else "",
        ]

    def _data_parts(self) -> Sequence[str | Table]:
        if not self.data:
            return []
        if not any(self.data.model_dump(exclude={"class_counts"}).values()):
            return ["Their data is the same."]
        return [f"From the data of {self.models[0]} to that of {self.models[1]}:", *self.data._parts()]


def _gain(difference: Difference | None) -> list[str]:
    if not difference:
        return ["", "", ""]
    interval = "{:+.3f} to {:+.3f}".format(*difference.interval) if difference.interval else "needs two groups"
    reading = difference.reading if difference.reading in ("better", "worse") else "not shown to differ"
    return [f"{difference.mean:+.3f}", interval, reading]
