"""The gate of a field's model: better there beyond noise, and nearly as good on the base test set."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from soyops.evaluation.metrics import Evaluation, Metrics
from soyops.evaluation.roles import Roles
from soyops.evaluation.rules import count_error, judged_classes, map50, not_shown, rule
from soyops.evaluation.verdict import GateSettings, Rule, figure
from soyops.evolution.contest import Round
from soyops.evolution.settings import EvolutionSettings

_LEAST_GAIN = 0.001
_MAIN_SHARE = 0.1
_MORE = "Review more of the field's photos."
_WRONG = (
    "The reviews may be wrong. `soyops reviews reopen NAME:VERSION` sends this version's new ones back to the queue."
)


@dataclass(frozen=True)
class Match:
    """Against one rival, a round for each precision."""

    version: int
    classes: tuple[str, ...]  # the rival's
    rounds: list[Round]


def field_rules(
    on_field: Match, on_base: Match, gate: GateSettings, settings: EvolutionSettings, roles: Roles
) -> list[Rule]:
    """Each rule is given as it came out in its worst round."""
    gate = gate.model_copy(update={"waive": gate.waive | settings.waive})
    in_field, in_base = (judged_classes(match.rounds[0].ours.metrics, gate) for match in (on_field, on_base))
    rules = [
        _worst(_gain_rule(one, in_field, on_field.version, gate) for one in on_field.rounds),
        _worst(_base_rule(one, in_base, on_base.version, settings) for one in on_base.rounds),
    ]
    for name in on_field.rounds[0].photos.classes:
        sets = {"the field": (on_field, in_field), "the base": (on_base, in_base)}
        showing = {place: match for place, (match, judged) in sets.items() if name in judged}
        rules += _class_rules(name, showing, gate, settings, roles)

    def counts(evaluation: Evaluation) -> float | None:
        return count_error(evaluation.metrics, in_field)

    rules.append(_error_rule("Count error", counts, gate.max_count_error, on_field))
    if gate.max_seed_error is not None:
        seeds = _error_rule("Error in total seeds", lambda one: one.seed_error(roles), gate.max_seed_error, on_field)
        unknown = roles.without_seeds(on_field.rounds[0].photos.classes)
        rules.append(not_shown(seeds.name, f"Give {', '.join(unknown)} under roles.seeds.") if unknown else seeds)
    return rules


def agreement_rule(
    rehearsed: Metrics, base: Metrics, taught: dict[str, int], gate: GateSettings, least: float
) -> Rule | None:
    """Over the classes that the reviews mostly teach, each weighed by its boxes. None if the base shows none."""
    main = [name for name in judged_classes(base, gate) if taught[name] >= _MAIN_SHARE * sum(taught.values())]
    if not main:
        return None
    ours, theirs = (
        sum(taught[name] * (metrics.classes[name].ap50 or 0) for name in main) / sum(taught[name] for name in main)
        for metrics in (rehearsed, base)
    )
    return rule("AP50 on the base, learning from the reviews alone", ours, "at least", least * theirs, _WRONG)


def _gain_rule(one: Round, classes: list[str], rival: int, gate: GateSettings) -> Rule:
    name, gain = f"Gain in mAP50 on the field, over version {rival}", one.gain(classes)
    if gain is None or gain.interval is None:
        return not_shown(
            name, f"It takes two groups of test photos, and {gate.min_test_boxes} boxes of a class. {_MORE}"
        )
    noise = max(_LEAST_GAIN, gain.mean - gain.interval[0])
    return rule(name, gain.mean, "at least", noise, f"Up to {figure(noise)} could be luck. {_MORE}")


def _base_rule(one: Round, classes: list[str], rival: int, settings: EvolutionSettings) -> Rule:
    before = map50(one.theirs.metrics, classes)
    limit = None if before is None else before - settings.base_margin
    return rule(
        f"mAP50 on the base, against version {rival}", map50(one.ours.metrics, classes), "at least", limit, _WRONG
    )


def _class_rules(
    name: str, showing: dict[str, Match], gate: GateSettings, settings: EvolutionSettings, roles: Roles
) -> Iterator[Rule]:
    """A class that the rival knows is held to the rival's figure, and a new one to its floor."""
    if name in gate.waive:
        yield not_shown(f"AP50 of {name}", f"Waived: {gate.waive[name]}").model_copy(update={"outcome": "waived"})
    elif not showing:
        remedy = f"Neither test set has {gate.min_test_boxes} boxes of it. Review more, or name it in evolution.waive."
        yield not_shown(f"AP50 of {name}", remedy)
    for place, match in showing.items():
        floor, is_new = gate.floor_of(name, match.rounds[0].photos.classes, roles), name not in match.classes
        yield _worst(
            rule(
                f"AP50 of {name} on {place}",
                one.ours.metrics.classes[name].ap50,
                "at least",
                floor if is_new else max(0, (one.theirs.metrics.classes[name].ap50 or 0) - settings.class_margin),
                _MORE if is_new else _WRONG,
            )
            for one in match.rounds
        )


def _error_rule(name: str, error: Callable[[Evaluation], float | None], most: float, match: Match) -> Rule:
    return _worst(
        rule(f"{name} on the field", error(one.ours), "at most", max(most, error(one.theirs) or 0), _MORE)
        for one in match.rounds
    )


def _worst(rules: Iterable[Rule]) -> Rule:
    def room(one: Rule) -> float:
        if one.value is None or one.limit is None:
            return -float("inf")
        return one.value - one.limit if one.bound == "at least" else one.limit - one.value

    return min(rules, key=room)
