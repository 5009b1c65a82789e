"""A new base champion against each field's own model, on that field's test set."""

from pathlib import Path

from soyops.config import Frozen
from soyops.data.versions import laid_out
from soyops.evaluation.rules import judged_classes, map50
from soyops.evaluation.significance import Difference
from soyops.evaluation.verdict import GateSettings, figure
from soyops.evolution.contest import Round
from soyops.registry.layout import AGAINST_FIELD_TAG, PARENT_TAG, for_field
from soyops.registry.store import Registry
from soyops.registry.version import Version


class Comparison(Frozen):
    field: str
    field_version: int
    field_map50: float | None
    base_map50: float | None
    difference: Difference | None  # the base's gain

    def __str__(self) -> str:
        reading = self.difference.reading if self.difference else "not shown"
        advice = " `soyops models rollback --field FIELD --to-base` hands it the field." if reading == "better" else ""
        return (
            f"On the field {self.field}, the base has mAP50 {figure(self.base_map50)} against version "
            f"{self.field_version}'s {figure(self.field_map50)}: {reading}.{advice}"
        )


def descends_from(registry: Registry, version: Version, base: Version) -> bool:
    """Through the field's own versions alone."""
    by_name = {str(one): one for one in registry.versions(version.name)}
    ancestor: Version | None = version
    while ancestor and ancestor.field:
        ancestor = by_name.get(ancestor.tags.get(PARENT_TAG, ""))
    return ancestor is not None and ancestor.number == base.number


def comparisons(base: Version) -> list[Comparison]:
    return [
        Comparison.model_validate_json(text) for key, text in base.tags.items() if key.startswith(AGAINST_FIELD_TAG)
    ]


def compare_with_fields(
    registry: Registry, name: str, gate: GateSettings, root: Path | None, remote: str | None = None
) -> list[Comparison]:
    """Those that were still to be made. They are kept in the base champion's tags."""
    if not (base := registry.champion(name)):
        return []
    made, known = [], {one.field_version for one in comparisons(base)}
    for own in registry.field_champions(name):
        if own.number in known or descends_from(registry, own, base):
            continue
        with laid_out(own.data_pin, root, remote) as dataset:
            played = Round.play(registry.bundle(base), registry.bundle(own), dataset.field_part(), None)
        classes = judged_classes(played.ours.metrics, gate)
        made.append(
            Comparison(
                field=str(own.field),
                field_version=own.number,
                field_map50=map50(played.theirs.metrics, classes),
                base_map50=map50(played.ours.metrics, classes),
                difference=played.gain(classes),
            )
        )
        registry.set_tag(base, for_field(AGAINST_FIELD_TAG, own.field), made[-1].model_dump_json())
    return made
