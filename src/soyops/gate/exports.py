"""The gate for a version's copy in another format."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from soyops.evaluation.assessment import Assessment
from soyops.gate.rules import BASE_RULES, Evidence, judge, map50
from soyops.gate.verdict import Rule, Verdict

_FLOORS = {name: BASE_RULES[name] for name in ("map50", "class-ap50", "count-error", "seed-error", "size", "latency")}


def judge_export(evidence: Evidence, original: Assessment, version: str, is_accepted: bool) -> Verdict:
    """It must reach the floors, and stay within the champion's margin of the version's own bundle.

    A version that `is_accepted` has been let through as it is, so its copy is not held to a floor that it misses too.
    """
    verdict = judge(evidence, {**_FLOORS, "original": partial(_against_original, original, version)})
    missed = {rule.name for rule in judge(replace(evidence, assessment=original), _FLOORS).rules if rule.blocks}
    if is_accepted:
        change = {"outcome": "waived", "note": f"Waived: {version} misses it too, and was accepted."}
    else:
        change = {"note": f"{version} misses it too. `soyops models approve {version} --override REASON` lets it pass."}
    rules = [rule.model_copy(update=change) if rule.blocks and rule.name in missed else rule for rule in verdict.rules]
    return verdict.model_copy(update={"rules": rules, "passed": not any(rule.blocks for rule in rules)})


def _against_original(original: Assessment, version: str, evidence: Evidence) -> Iterator[Rule]:
    copy = evidence.assessment.evaluation
    classes = evidence.judged(copy) or evidence.classes
    name, value, before = f"mAP50 against {version}", map50(copy, classes), map50(original.evaluation, classes)
    if value is None or before is None:
        yield Rule(name=name, outcome="not shown", note="No test photo with boxes is new to it. Add labelled photos.")
    elif value >= (limit := before - evidence.settings.champion_margin):
        yield Rule(name=name, value=value, limit=limit, outcome="passed")
    else:
        remedy = "Leave out --to for a folder that answers as the version does, or raise gate.champion_margin."
        yield Rule(name=name, value=value, limit=limit, outcome="failed", note=remedy)
