"""The gate's rules. What was not measured is "not shown", and that is never a pass.

A rule is a function from the evidence to one or more outcomes. To add one, write it here and give it an id in
BASE_RULES or FIELD_RULES.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from numpy.typing import ArrayLike

from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.core.text import some
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.intervals import Interval
from soyops.evaluation.metrics import Evaluation, Metrics, mean_shown, share
from soyops.gate.comparison import Comparison
from soyops.gate.verdict import Bound, FieldGateSettings, GateSettings, OutlineVerdict, Rule, Verdict, figure

_LEAST_GAIN = 0.001
_LEAST_AP50 = 0.01
_RARE_SHARE = 0.1
_SEED_RULE = "Error in total seeds"
_IMPROVE = "Train longer, or label more photos like the report's worst ones."
_KEEP_CHAMPION = "Keep the champion, or train longer."
_REVIEW_MORE = "Review more of the field's photos."
_WRONG_REVIEWS = (
    "The reviews may be wrong. `soyops reviews reopen NAME:VERSION` sends this version's new ones back to the queue."
)
_NO_CLASS = "No class has enough test boxes to judge. Label more groups of photos."
_OVERRIDE = "approve it with `soyops models approve NAME:VERSION --override REASON`"
_THEN_REGATE = "in soyops.yaml; `soyops models gate` then judges again without training."
_BETTER_OUTLINES = (
    f"Train longer, or check the labels' outlines. To serve its boxes alone, set gate.outlines to false {_THEN_REGATE}"
)


@dataclass(frozen=True)
class Evidence:
    """All that was measured of one candidate. A list of comparisons has one per precision."""

    assessment: Assessment  # on the base test set or, for a field's model, on the field's
    data_hash: str
    settings: GateSettings
    roles: Roles
    on_base: Sequence[Comparison] = ()  # with the base champion; empty while there is none
    # The rest is only for a field's model.
    field_name: str | None = None
    field_settings: FieldGateSettings = field(default_factory=FieldGateSettings)
    on_field: Sequence[Comparison] = ()  # with the model that serves the field
    reviewed_boxes: Mapping[str, int] = field(default_factory=dict)  # per class, in the reviews that are trained on
    reviews_only: Metrics | None = None  # on the base test set, of a copy of the base that learned from them alone

    @property
    def by_precision(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.assessment.evaluations.values() if evaluation]

    @property
    def evaluations(self) -> list[Evaluation]:
        """Of every way in which its boxes can be served."""
        return [*self.by_precision, *self.assessment.without_masks]

    @property
    def classes(self) -> list[str]:
        return list(self.assessment.evaluation.metrics.classes)

    @property
    def waived(self) -> dict[str, str]:
        reasons = self.settings.waive | self.field_settings.waive
        return {name: reasons[name] for name in self.classes if name in reasons}

    def judged(self, evaluation: Evaluation) -> list[str]:
        return [name for name in judged_classes(evaluation, self.settings) if name not in self.waived]

    def floor_of(self, name: str) -> float:
        weed_floor = self.settings.min_weed_ap50 if name in (self.roles.weeds(self.classes) or []) else None
        return self.settings.class_ap50.get(name, weed_floor or self.settings.min_class_ap50)

    @property
    def headline(self) -> tuple[float | None, float | None]:
        """mAP50 and mAP50-95 over the judged classes, in the precision with the worst mAP50."""
        ap50s, ap50_95s = self._headline_aps()
        return mean_shown(list(ap50s.values())), mean_shown(list(ap50_95s.values()))

    @property
    def headline_intervals(self) -> tuple[Interval | None, Interval | None]:
        ap50s, ap50_95s = self._headline_aps()
        return self.around_ap(ap50s), self.around_ap(ap50_95s, is_50_95=True)

    @property
    def on_outlines(self) -> list[Evaluation]:
        """In each precision. A field's reviews seldom have outlines, so its model's are judged on the base test set."""
        return [one.candidate for one in self.on_base] if self.field_name else self.by_precision

    @property
    def outlined(self) -> list[str]:
        """The classes whose outlines are judged."""
        classes = self.on_outlines[0].metrics.classes if self.settings.outlines else {}
        least = self.settings.min_test_boxes
        return [name for name, one in classes.items() if one.outlines >= least and name not in self.waived]

    @property
    def outline_verdict(self) -> OutlineVerdict | None:
        """Outlines that could not be judged are not served, so they need not block good boxes."""
        if not self.assessment.gives_outlines:
            return None
        if not self.settings.outlines:
            return OutlineVerdict(served=[], withheld="It gives no outlines, because gate.outlines is false.")
        # A waiver lifts a floor. It does not make outlines known for a class that was labelled with boxes.
        figures = self.on_outlines[0].metrics.classes
        waived = [name for name in self.waived if self.outlined and figures[name].outlines]
        served = [name for name in self.classes if name in self.outlined or name in waived]
        others = [name for name in self.classes if name not in served]
        worst = min(self.on_outlines, key=lambda one: _mask_map(one, self.outlined) or 0)
        return OutlineVerdict(
            served=served,
            withheld=_too_few_outlines(others, self.settings) if others else "",
            mask_map50=_mask_map(worst, self.outlined),
            mask_map50_95=mean_shown([worst.metrics.classes[name].mask_ap50_95 for name in self.outlined]),
            outlined_by=worst.metrics.outlined_by,
        )

    def around_ap(self, aps: Mapping[str, float], is_50_95: bool = False) -> Interval | None:
        jackknife = self.assessment.jackknife
        return jackknife.around_ap(aps, is_50_95) if jackknife else None

    def around_error(self, by_photo: Callable[[], tuple[ArrayLike, ArrayLike]]) -> Interval | None:
        jackknife = self.assessment.jackknife
        return jackknife.around_error(*by_photo()) if jackknife else None

    def _headline_aps(self) -> tuple[dict[str, float], dict[str, float]]:
        judged = self.judged(self.assessment.evaluation)
        as_served = self.by_precision if self.outlined else self.assessment.without_masks or self.by_precision
        worst = min(as_served, key=lambda one: map50(one, judged) or 0).metrics.classes
        return {name: worst[name].ap50 or 0 for name in judged}, {name: worst[name].ap50_95 or 0 for name in judged}


Check = Callable[[Evidence], Iterable[Rule]]


def judge(evidence: Evidence, checks: Mapping[str, Check]) -> Verdict:
    if evidence.assessment.gives_outlines and evidence.outlined:
        checks = {**checks, **OUTLINE_RULES}
    rules = [
        rule.model_copy(update={"id": rule_id})
        for rule_id, check in checks.items()
        for rule in list(check(evidence)) or [_not_shown(rule_id, "Nothing was measured for this rule.")]
    ]
    base = evidence.on_base[0].baseline_version if evidence.on_base else None
    return Verdict(
        passed=not any(rule.blocks for rule in rules),
        bundle_hash=evidence.assessment.bundle_hash,
        data_hash=evidence.data_hash,
        champion=evidence.on_field[0].baseline_version if evidence.on_field else base,
        field=evidence.field_name,
        base_champion=base if evidence.field_name else None,
        map50=evidence.headline[0],
        map50_95=evidence.headline[1],
        map50_interval=evidence.headline_intervals[0],
        map50_95_interval=evidence.headline_intervals[1],
        outlines=evidence.outline_verdict,
        breakdown=evidence.assessment.breakdown,
        rules=[rule for rule in rules if rule.outcome != "off"],
        rules_off=[rule for rule in rules if rule.outcome == "off"],
        waived=evidence.waived,
        roles=evidence.roles,
        role_figures=evidence.assessment.evaluation.role_figures(evidence.roles),
    )


# Rules for base models


def _map50(evidence: Evidence) -> Iterator[Rule]:
    rule = _measured("mAP50", evidence.headline[0], "at least", evidence.settings.min_map50, _IMPROVE)
    yield _within(evidence.headline_intervals[0], rule)
    if unmasked := evidence.assessment.without_masks:
        values = (map50(one, evidence.judged(one)) for one in unmasked)
        name, least = "mAP50 without outlines", evidence.settings.min_map50
        yield _worst(_measured(name, value, "at least", least, _IMPROVE) for value in values)


def _class_ap50(evidence: Evidence) -> Iterator[Rule]:
    require_known_classes(evidence.classes, evidence.settings)
    remedy = "Label more of it, train longer, or name it under gate.waive in soyops.yaml."
    for name in evidence.classes:
        figures, floor = [one.metrics.classes[name] for one in evidence.evaluations], evidence.floor_of(name)
        rule = _worst(_measured(f"AP50 of {name}", one.ap50, "at least", floor, remedy, name) for one in figures)
        rule = _within(evidence.around_ap({name: rule.value or 0}), rule)
        if name in evidence.waived:
            rule = rule.model_copy(update={"outcome": "waived", "note": f"Waived: {evidence.waived[name]}"})
        elif (boxes := figures[0].boxes) < evidence.settings.min_test_boxes:
            note = f"It {_too_few_boxes(boxes, evidence.settings)}"
            rule = rule.model_copy(update={"outcome": "not shown", "note": note})
        yield rule
    if unknown := _unknown_crop(evidence.classes, evidence.settings, evidence.roles):
        yield _not_shown("AP50 of every weed", unknown)


def _count_error(evidence: Evidence) -> Iterator[Rule]:
    def held(one: Evaluation) -> Rule:
        judged, most = evidence.judged(one), evidence.settings.max_count_error
        rule = _measured("Count error", _miscounted_share(one, judged), "at most", most, _IMPROVE)
        return _within(evidence.around_error(partial(one.count_errors, judged)), rule)

    yield _worst(map(held, evidence.evaluations))


def _champion(evidence: Evidence) -> Iterator[Rule]:
    if not evidence.on_base:
        yield _off("mAP50 against the champion", "There is no other champion to compare it with.")
    for one in evidence.on_base:
        name = f"mAP50 against the champion, version {one.baseline_version}"
        judged = evidence.judged(one.candidate)
        if (before := map50(one.baseline, judged)) is None:
            remedy = f"Too few test photos are new to both models. Add new groups of photos, or {_OVERRIDE}."
            yield _not_shown(name, remedy)
        else:
            limit = before - evidence.settings.champion_margin
            yield _measured(name, map50(one.candidate, judged), "at least", limit, _KEEP_CHAMPION)


# Rules for fields' models


def _field_gain(evidence: Evidence) -> Iterator[Rule]:
    def held(one: Comparison) -> Rule:
        name = f"Gain in mAP50 on the field, over version {one.baseline_version}"
        gain = one.gain(evidence.judged(one.candidate))
        if gain is None or gain.interval is None:
            needs = f"two videos or other groups, with {evidence.settings.min_test_boxes} boxes of one class"
            return _not_shown(name, f"It takes test photos from {needs}. Review photos from more of them.")
        noise = max(_LEAST_GAIN, gain.mean - gain.interval[0])
        remedy = f"Up to {figure(noise)} could be luck. Review more of the field's photos, from more videos or groups."
        return _measured(name, gain.mean, "at least", noise, remedy)

    yield _worst(map(held, evidence.on_field))


def _base_map50(evidence: Evidence) -> Iterator[Rule]:
    def held(one: Comparison) -> Rule:
        name, judged = f"mAP50 on the base, against version {one.baseline_version}", evidence.judged(one.candidate)
        limit = _least_kept(map50(one.baseline, judged), evidence.field_settings.base_margin)
        return _measured(name, map50(one.candidate, judged), "at least", limit, _WRONG_REVIEWS)

    yield _worst(map(held, evidence.on_base))


def _class_kept(evidence: Evidence) -> Iterator[Rule]:
    def held(name: str, place: str, one: Comparison) -> Rule:
        before = one.baseline.metrics.classes[name].ap50
        limit, remedy = _least_kept(before, evidence.field_settings.class_margin), _WRONG_REVIEWS
        if name not in one.baseline_classes:
            limit, remedy = evidence.floor_of(name), _REVIEW_MORE
        elif (before or 0) < _LEAST_AP50:
            remedy = "Neither model finds it. Review more photos that show it, or name it under evolution.waive."
        value = one.candidate.metrics.classes[name].ap50
        return _measured(f"AP50 of {name} on {place}", value, "at least", limit, remedy, name)

    sets = {"the field": evidence.on_field, "the base": evidence.on_base}
    for name in evidence.classes:
        places = [place for place, compared in sets.items() if name in evidence.judged(compared[0].candidate)]
        if name in evidence.waived:
            yield Rule(name=f"AP50 of {name}", label=name, outcome="waived", note=f"Waived: {evidence.waived[name]}")
        elif not places:
            least = evidence.settings.min_test_boxes
            remedy = f"Neither test set has {least} boxes of it. Review more, or name it under evolution.waive."
            yield _not_shown(f"AP50 of {name}", remedy, name)
        for place in places:
            yield _worst(held(name, place, one) for one in sets[place])


def _field_count_error(evidence: Evidence) -> Iterator[Rule]:
    judged, most = evidence.judged(evidence.on_field[0].candidate), evidence.settings.max_count_error
    yield _error_on_field("Count error", lambda one: _miscounted_share(one, judged), most, evidence)


def _agreement(evidence: Evidence) -> Iterator[Rule]:
    """Beside the base data, a network can learn wrong labels for just the photos that look like the field's. Trained on
    the reviews alone it cannot tell the two apart, so wrong labels lower its score on the base test set.
    """
    name, least = "AP50 on the base, learning from the reviews alone", evidence.field_settings.min_agreement
    if not least:
        yield _off(name, "evolution.min_agreement is 0.")
        return
    base, boxes = evidence.on_base[0].baseline, evidence.reviewed_boxes
    found = [one for one in evidence.judged(base) if (base.metrics.classes[one].ap50 or 0) >= _LEAST_AP50]
    weights = {one: boxes[one] for one in sorted(found, key=boxes.__getitem__)}
    checkable = sum(weights.values())
    if not evidence.reviews_only or checkable <= _RARE_SHARE * sum(boxes.values()):
        yield _not_shown(
            name,
            "The reviews cannot be checked, because nearly all their boxes are of classes that the base champion does "
            "not find in its test set. Review photos that also show its classes, or check the reviews yourself and "
            f"{_OVERRIDE}.",
        )
        return
    for one in list(weights):  # the rarest classes are too few to be learned in so short a training
        if sum(weights.values()) - weights[one] > (1 - _RARE_SHARE) * checkable:
            del weights[one]
    learned, before = (
        sum(count * (metrics.classes[one].ap50 or 0) for one, count in weights.items()) / sum(weights.values())
        for metrics in (evidence.reviews_only, base.metrics)
    )
    yield _measured(name, learned, "at least", least * before, _WRONG_REVIEWS)


# Rules for both


def _seed_error(evidence: Evidence) -> Iterator[Rule]:
    most, roles = evidence.settings.max_seed_error, evidence.roles
    if most is None:
        yield _off(_SEED_RULE, "gate.max_seed_error is not set.")
    elif unknown := _unknown_seeds(evidence.classes, evidence.settings, roles):
        yield _not_shown(_SEED_RULE, unknown)
    elif evidence.on_field:
        yield _error_on_field(_SEED_RULE, lambda one: one.seed_error(roles), most, evidence)
    else:
        yield _worst(
            _within(
                evidence.around_error(partial(one.seed_errors, roles)),
                _measured(_SEED_RULE, one.seed_error(roles), "at most", most, _IMPROVE),
            )
            for one in evidence.evaluations
        )


def _precisions(evidence: Evidence) -> Iterator[Rule]:
    evaluations = evidence.assessment.evaluations
    for precision in (missing := [name for name, evaluation in evaluations.items() if not evaluation]):
        remedy = f"This CPU lacks {precision}. Gate on one that has it, or set export.fast to false and run again."
        yield _not_shown(f"Run as {precision}", remedy)
    if not missing:
        yield Rule(name=f"Run as {' and '.join(evaluations)}", outcome="passed")


def _size(evidence: Evidence) -> Iterator[Rule]:
    if most := evidence.settings.max_megabytes:
        yield _measured("Size in MB", evidence.assessment.megabytes, "at most", most, "Choose a smaller network.")
    else:
        yield _off("Size in MB", "gate.max_megabytes is not set.")


def _latency(evidence: Evidence) -> Iterator[Rule]:
    if most := evidence.settings.max_latency_ms:
        remedy = "Choose a smaller network or augmentation.image_size."
        yield _measured("Latency in ms", evidence.assessment.latency_ms, "at most", most, remedy)
    else:
        yield _off("Latency in ms", "gate.max_latency_ms is not set.")


# Rules for outlines


def _mask_map50(evidence: Evidence) -> Iterator[Rule]:
    least = evidence.settings.min_mask_map50
    yield _of_outlines("Mask mAP50", lambda one: _mask_map(one, evidence.outlined), "at least", least, evidence)


def _class_mask_ap50(evidence: Evidence) -> Iterator[Rule]:
    for name in evidence.outlined:
        value, floor = partial(_mask_map, classes=[name]), evidence.floor_of(name)
        yield _of_outlines(f"Mask AP50 of {name}", value, "at least", floor, evidence, name)


def _cover_error(evidence: Evidence) -> Iterator[Rule]:
    def error(one: Evaluation) -> float | None:
        errors, covers = one.cover_errors(evidence.outlined)
        return share(errors.sum(), covers.sum())

    rule = _of_outlines("Cover error", error, "at most", evidence.settings.max_cover_error, evidence)
    if rule.outcome == "not shown":
        remedy = "No test photo has an outline on every object of a class. Outline them all, or set gate.outlines to"
        rule = _not_shown(rule.name, f"{remedy} false {_THEN_REGATE}")
    yield rule


def _length_error(evidence: Evidence) -> Iterator[Rule]:
    def error(one: Evaluation) -> float | None:
        errors = (one.metrics.classes[name].length_error for name in evidence.outlined)
        return max((each for each in errors if each is not None), default=None)

    yield _of_outlines("Length error", error, "at most", evidence.settings.max_length_error, evidence)


def _of_outlines(
    name: str,
    value: Callable[[Evaluation], float | None],
    bound: Bound,
    limit: float,
    evidence: Evidence,
    label: str | None = None,
) -> Rule:
    name += " on the base" if evidence.field_name else ""
    name += " (model-labelled)" if evidence.on_outlines[0].metrics.outlined_by else ""
    rule = _worst(_measured(name, value(one), bound, limit, _BETTER_OUTLINES, label) for one in evidence.on_outlines)
    return _not_shown(name, _BETTER_OUTLINES, label) if rule.outcome == "not shown" else rule


OUTLINE_RULES: dict[str, Check] = {  # they apply wherever outlines would be served
    "mask-map50": _mask_map50,
    "class-mask-ap50": _class_mask_ap50,
    "cover-error": _cover_error,
    "length-error": _length_error,
}
_SHARED_RULES: dict[str, Check] = {
    "seed-error": _seed_error,
    "precisions": _precisions,
    "size": _size,
    "latency": _latency,
}
BASE_RULES: dict[str, Check] = {
    "map50": _map50,
    "class-ap50": _class_ap50,
    "count-error": _count_error,
    "champion": _champion,
    **_SHARED_RULES,
}
FIELD_RULES: dict[str, Check] = {
    "field-gain": _field_gain,
    "base-map50": _base_map50,
    "class-kept": _class_kept,
    "field-count-error": _field_count_error,
    "agreement": _agreement,
    **_SHARED_RULES,
}


def foresee(dataset: Dataset, settings: GateSettings, roles: Roles) -> list[str]:
    """What the gate will be unable to judge, however well training goes."""
    require_known_classes(dataset.classes, settings)
    counts = zip(dataset.classes, dataset.subset("test").box_counts(), dataset.box_counts(), strict=True)
    test_share = len(dataset.subset("test").photos) / len(dataset.photos)
    causes = [
        f"{name} {_too_few_boxes(in_test, settings)} "
        f"That is about {math.ceil((settings.min_test_boxes - in_test) / test_share)} more in all, beside its {total}."
        for name, in_test, total in counts
        if in_test < settings.min_test_boxes and name not in settings.waive
    ]
    causes += filter(None, (unknown(dataset.classes, settings, roles) for unknown in (_unknown_seeds, _unknown_crop)))
    return [f"The gate cannot pass: {cause}" for cause in causes]


def require_known_classes(classes: Sequence[str], settings: GateSettings) -> None:
    for key, names in (("waive", settings.waive), ("class_ap50", settings.class_ap50)):
        if unknown := [name for name in names if name not in classes]:
            raise InputError(
                f"soyops.yaml: gate.{key} names {', '.join(unknown)}, which the data lacks. "
                f"Its classes are {', '.join(classes)}."
            )


def judged_classes(evaluation: Evaluation, settings: GateSettings) -> list[str]:
    return [
        name
        for name, figures in evaluation.metrics.classes.items()
        if figures.boxes >= settings.min_test_boxes and name not in settings.waive
    ]


def map50(evaluation: Evaluation, classes: list[str]) -> float | None:
    return mean_shown([evaluation.metrics.classes[name].ap50 for name in classes])


def _mask_map(evaluation: Evaluation, classes: list[str]) -> float | None:
    return mean_shown([evaluation.metrics.classes[name].mask_ap50 for name in classes])


def _miscounted_share(evaluation: Evaluation, classes: list[str]) -> float | None:
    figures = [evaluation.metrics.classes[name] for name in classes]
    return share(sum(one.miscounted for one in figures), sum(one.boxes for one in figures))


def _least_kept(before: float | None, margin: float) -> float | None:
    """The margin alone would let a weak figure fall to 0, so half of it must stay."""
    return None if before is None else max(before - margin, before / 2, _LEAST_AP50)


def _error_on_field(name: str, error: Callable[[Evaluation], float | None], most: float, evidence: Evidence) -> Rule:
    """Within the limit, or no worse than the baseline."""
    limits = [(error(one.candidate), max(most, error(one.baseline) or 0)) for one in evidence.on_field]
    return _worst(_measured(f"{name} on the field", value, "at most", limit, _REVIEW_MORE) for value, limit in limits)


def _too_few_boxes(boxes: int, settings: GateSettings) -> str:
    return (
        f"has {boxes} test boxes, and {settings.min_test_boxes} are needed. Name it under gate.waive in soyops.yaml, "
        f"or label {settings.min_test_boxes - boxes} more in test photos."
    )


def _too_few_outlines(classes: Sequence[str], settings: GateSettings) -> str:
    return (
        f"It gives no outlines for {some(classes)}, because a class needs {settings.min_test_boxes} in the test photos "
        "to be judged. Draw them, or propose them with `soyops data outline`."
    )


def _unknown_seeds(classes: Sequence[str], settings: GateSettings, roles: Roles) -> str | None:
    if settings.max_seed_error is not None and (names := roles.without_seeds(classes)):
        return f"The seeds in {', '.join(names)} are unknown. Give them under roles.seeds {_THEN_REGATE}"
    return None


def _unknown_crop(classes: Sequence[str], settings: GateSettings, roles: Roles) -> str | None:
    if settings.min_weed_ap50 and roles.weeds(classes) is None:
        return f"The crop is unknown. Name one of {', '.join(classes)} under roles.crop {_THEN_REGATE}"
    return None


def _measured(
    name: str, value: float | None, bound: Bound, limit: float | None, remedy: str, label: str | None = None
) -> Rule:
    rule = Rule(name=name, label=label, value=value, bound=bound, limit=limit, outcome="not shown", note=_NO_CLASS)
    if value is None or limit is None:
        return rule
    outcome = {"outcome": "passed", "note": ""} if _room(rule) >= 0 else {"outcome": "failed", "note": remedy}
    return rule.model_copy(update=outcome)


def _within(interval: Interval | None, rule: Rule) -> Rule:
    return rule.model_copy(update={"interval": interval})


def _not_shown(name: str, remedy: str, label: str | None = None) -> Rule:
    return Rule(name=name, label=label, outcome="not shown", note=remedy)


def _off(name: str, why: str) -> Rule:
    return Rule(name=name, outcome="off", note=why)


def _worst(in_each_precision: Iterable[Rule]) -> Rule:
    return min(in_each_precision, key=_room)


def _room(rule: Rule) -> float:
    if rule.value is None or rule.limit is None:
        return -math.inf
    return rule.value - rule.limit if rule.bound == "at least" else rule.limit - rule.value
