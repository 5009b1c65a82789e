"""A field's gate, with the registry's champions as the ones to meet."""

from soyops.data.dataset import Dataset
from soyops.errors import InputError
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.rules import file_rules
from soyops.evaluation.verdict import Verdict
from soyops.evolution.contest import play_rounds
from soyops.evolution.gate import Match, agreement_rule, field_rules
from soyops.inference.bundle import Bundle
from soyops.registry.store import Registry
from soyops.settings import Settings


def run_field_gate(
    registry: Registry,
    name: str,
    bundle: Bundle,
    assessment: Assessment,
    dataset: Dataset,
    settings: Settings,
) -> Verdict:
    """The base margin is held against the base champion, so that losses cannot add up over generations."""
    field = dataset.field_part().photos[0].field
    standing = registry.standing(name, field)
    if not (base := standing.base_champion):
        raise InputError(f"{name} has no champion for a field's model to be held against. Approve one.")
    rival = standing.rival or base
    if registry.version(name, rival).bundle_hash == bundle.sha256:
        rival = base

    bundles = {number: registry.bundle(registry.version(name, number)) for number in {rival, base}}

    def match(number: int, photos: Dataset) -> Match:
        theirs = bundles[number]
        return Match(number, theirs.manifest.classes, play_rounds(bundle, theirs, photos))

    on_field, on_base = match(rival, dataset.field_part()), match(base, dataset.base_part())
    gate, roles = settings.gate, settings.roles
    rules = field_rules(on_field, on_base, gate, settings.evolution, roles)
    if least := settings.evolution.min_agreement:
        from soyops.evolution.rehearsal import rehearse  # it needs torch

        played = on_base.rounds[0]
        taught = dict(zip(dataset.classes, dataset.field_part().subset("train").box_counts().tolist(), strict=True))
        rehearsed = rehearse(bundle, bundles[base], dataset, played.photos)
        rules += filter(None, [agreement_rule(rehearsed, played.theirs.metrics, taught, gate, least)])
    rules += file_rules(assessment, gate)
    return Verdict(
        passed=not any(rule.blocks for rule in rules),
        bundle_hash=bundle.sha256,
        data_hash=bundle.manifest.lineage.data_hash,
        champion=rival,
        field=field,
        base_champion=base,
        rules=rules,
        roles=roles,
        role_figures=assessment.evaluation.role_figures(roles),
    )
