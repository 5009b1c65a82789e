"""The gate of a base model: floors, and the champion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from soyops.data.dataset import Dataset
from soyops.errors import InputError
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import Metrics
from soyops.evaluation.roles import Roles
from soyops.evaluation.rules import count_error, file_rules, judged_classes, map50, not_shown, rule, worst
from soyops.evaluation.verdict import GateSettings, Rule, Verdict

_IMPROVE = "Train longer, or label more photos like the report's worst ones."
_SEED_RULE = "Error in total seeds"


@dataclass(frozen=True)
class Contest:
    """The candidate and the champion, scored on the same photos."""

    champion_version: int
    champion: Metrics
    candidate: Metrics


def judge(
    assessment: Assessment, contest: Contest | None, data_hash: str, settings: GateSettings, roles: Roles
) -> Verdict:
    """Each floor is held against the worst of the bundle's precisions."""
    evaluations = [evaluation for evaluation in assessment.evaluations.values() if evaluation]
    runs = [evaluation.metrics for evaluation in evaluations]
    require_known_classes(list(runs[0].classes), settings)
    judged = judged_classes(runs[0], settings)
    rules = [
        rule("mAP50", worst([map50(run, judged) for run in runs], min), "at least", settings.min_map50, _IMPROVE),
        *(_class_rule(name, runs, settings, roles) for name in runs[0].classes),
        rule(
            "Count error",
            worst([count_error(run, judged) for run in runs], max),
            "at most",
            settings.max_count_error,
            _IMPROVE,
        ),
    ]
    unknown = _unknown_roles(list(runs[0].classes), settings, roles)
    rules += [not_shown(name, remedy) for name, remedy in unknown.items()]
    if settings.max_seed_error is not None and _SEED_RULE not in unknown:
        error = worst([evaluation.seed_error(roles) for evaluation in evaluations], max)
        rules.append(rule(_SEED_RULE, error, "at most", settings.max_seed_error, _IMPROVE))
    rules += file_rules(assessment, settings)
    if contest:
        rules.append(_champion_rule(contest, settings))
    return Verdict(
        passed=not any(held.blocks for held in rules),
        bundle_hash=assessment.bundle_hash,
        data_hash=data_hash,
        champion=contest.champion_version if contest else None,
        rules=rules,
        roles=roles,
        role_figures=assessment.evaluation.role_figures(roles),
    )


def foresee(dataset: Dataset, settings: GateSettings, roles: Roles) -> list[str]:
    """What the gate will be unable to judge, however well training goes."""
    require_known_classes(dataset.classes, settings)
    counts = zip(dataset.classes, dataset.subset("test").box_counts(), dataset.box_counts(), strict=True)
    test_share = len(dataset.subset("test").photos) / len(dataset.photos)
    return [
        f"The gate cannot pass: {name} {_too_few_boxes(in_test, settings)} "
        f"That is about {math.ceil((settings.min_test_boxes - in_test) / test_share)} more in all, beside its {total}."
        for name, in_test, total in counts
        if in_test < settings.min_test_boxes and name not in settings.waive
    ] + [f"The gate cannot pass: {remedy}" for remedy in _unknown_roles(dataset.classes, settings, roles).values()]


def require_known_classes(classes: Sequence[str], settings: GateSettings) -> None:
    for key, names in (("waive", settings.waive), ("class_ap50", settings.class_ap50)):
        if unknown := [name for name in names if name not in classes]:
            raise InputError(
                f"soyops.yaml: gate.{key} names {', '.join(unknown)}, which the data lacks. "
                f"Its classes are {', '.join(classes)}."
            )


def _unknown_roles(classes: Sequence[str], settings: GateSettings, roles: Roles) -> dict[str, str]:
    """The rules that lack a role, each with its remedy."""
    unknown, then = {}, "in soyops.yaml; `soyops models gate` then judges again without training."
    if settings.max_seed_error is not None and (names := roles.without_seeds(classes)):
        unknown[_SEED_RULE] = f"The seeds in {', '.join(names)} are unknown. Give them under roles.seeds {then}"
    if settings.min_weed_ap50 and roles.weeds(classes) is None:
        unknown["AP50 of every weed"] = f"The crop is unknown. Name one of {', '.join(classes)} under roles.crop {then}"
    return unknown


def _class_rule(name: str, runs: list[Metrics], settings: GateSettings, roles: Roles) -> Rule:
    held = rule(
        f"AP50 of {name}",
        worst([run.classes[name].ap50 for run in runs], min),
        "at least",
        settings.floor_of(name, runs[0].classes, roles),
        "Label more of it, train longer, or name it under gate.waive in soyops.yaml.",
    )
    if name in settings.waive:
        return held.model_copy(update={"outcome": "waived", "note": f"Waived: {settings.waive[name]}"})
    if (boxes := runs[0].classes[name].boxes) < settings.min_test_boxes:
        return held.model_copy(update={"outcome": "not shown", "note": f"It {_too_few_boxes(boxes, settings)}"})
    return held


def _too_few_boxes(boxes: int, settings: GateSettings) -> str:
    return (
        f"has {boxes} test boxes, and {settings.min_test_boxes} are needed. Name it under gate.waive in soyops.yaml, "
        f"or label {settings.min_test_boxes - boxes} more in test photos."
    )


def _champion_rule(contest: Contest, settings: GateSettings) -> Rule:
    judged = judged_classes(contest.candidate, settings)
    to_beat = map50(contest.champion, judged)
    held = rule(
        f"mAP50 against the champion, version {contest.champion_version}",
        map50(contest.candidate, judged),
        "at least",
        None if to_beat is None else to_beat - settings.champion_margin,
        "Keep the champion, or train longer.",
    )
    if held.outcome == "not shown":
        remedy = (
            "Too few test photos are new to both models. Add new groups of photos, or approve it with "
            "`soyops models approve NAME:VERSION --override REASON`."
        )
        return held.model_copy(update={"note": remedy})
    return held
