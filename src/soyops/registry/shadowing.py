"""A version's record in shadow, kept in its tags."""

from soyops.evaluation.disagreement import Disagreement
from soyops.registry.layout import SHADOW_TAG
from soyops.registry.store import Registry
from soyops.registry.version import Version


def save_disagreement(registry: Registry, version: Version, writer: str, tally: Disagreement) -> None:
    registry.set_tag(version, f"{SHADOW_TAG}.{writer}", tally.model_dump_json())


def disagreements(version: Version) -> list[Disagreement]:
    """One for each champion that it shadowed, summed over workers and restarts."""
    totals: dict[int, Disagreement] = {}
    for key, value in version.tags.items():
        if key.startswith(f"{SHADOW_TAG}."):
            tally = Disagreement.model_validate_json(value)
            totals[tally.champion] = totals.get(tally.champion, Disagreement(champion=tally.champion)) + tally
    return [totals[champion] for champion in sorted(totals)]
