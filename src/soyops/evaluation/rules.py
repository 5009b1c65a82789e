"""What the gates' rules are made of. Whatever was not measured is "not shown", and that is never a pass."""

from collections.abc import Callable
from typing import Literal

from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import Metrics, mean_shown, share
from soyops.evaluation.verdict import GateSettings, Outcome, Rule


def not_shown(name: str, remedy: str) -> Rule:
    return Rule(name=name, value=None, bound="at least", limit=None, outcome="not shown", note=remedy)


def rule(
    name: str, value: float | None, bound: Literal["at least", "at most"], limit: float | None, remedy: str
) -> Rule:
    outcome: Outcome
    if value is None or limit is None:
        outcome, remedy = "not shown", "No class has enough test boxes to judge. Label more groups of photos."
    else:
        outcome = "passed" if (value >= limit if bound == "at least" else value <= limit) else "failed"
    return Rule(
        name=name, value=value, bound=bound, limit=limit, outcome=outcome, note="" if outcome == "passed" else remedy
    )


def file_rules(assessment: Assessment, settings: GateSettings) -> list[Rule]:
    """On how the bundle runs, whatever it finds."""
    rules = []
    for precision, evaluation in assessment.evaluations.items():
        if evaluation is None:
            remedy = f"This CPU lacks {precision}. Gate on one that has it, or set export.fast to false and run again."
            rules.append(not_shown(f"Run as {precision}", remedy))
    if settings.max_megabytes:
        remedy = "Choose a smaller network."
        rules.append(rule("Size in MB", assessment.megabytes, "at most", settings.max_megabytes, remedy))
    if settings.max_latency_ms:
        remedy = "Choose a smaller network or augmentation.image_size."
        rules.append(rule("Latency in ms", assessment.latency_ms, "at most", settings.max_latency_ms, remedy))
    return rules


def judged_classes(metrics: Metrics, settings: GateSettings) -> list[str]:
    return [
        name
        for name, figures in metrics.classes.items()
        if figures.boxes >= settings.min_test_boxes and name not in settings.waive
    ]


def map50(metrics: Metrics, classes: list[str]) -> float | None:
    return mean_shown([metrics.classes[name].ap50 for name in classes])


def count_error(metrics: Metrics, classes: list[str]) -> float | None:
    figures = [metrics.classes[name] for name in classes]
    return share(sum(one.miscounted for one in figures), sum(one.boxes for one in figures))


def worst(values: list[float | None], pick: Callable[[list[float]], float]) -> float | None:
    shown = [value for value in values if value is not None]
    return pick(shown) if len(shown) == len(values) else None
