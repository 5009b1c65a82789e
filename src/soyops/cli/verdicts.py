"""A version's verdict as text."""

from typing import TYPE_CHECKING, Any

from soyops.cli.output import table

if TYPE_CHECKING:
    from soyops.evaluation.disagreement import Disagreement


def describe_version(summary: dict[str, Any]) -> str:
    from soyops.gate.verdict import RULE_COLUMNS, Verdict

    reference = f"{summary['model']}:{summary['version']}"
    if summary["gate"] is None:
        return f"{reference} has no verdict. Run `soyops models gate {reference}`."
    verdict, metrics = Verdict.model_validate(summary["gate"]), summary["metrics"]
    headline = f"{reference} {'passed' if verdict.passed else 'did not pass'} the gate: {verdict.headline(metrics)}"
    return "\n".join([headline, "", table(RULE_COLUMNS, [rule.cells for rule in verdict.rules]), *verdict.notes])


def describe_shadow(tally: "Disagreement") -> str:
    from soyops.evaluation.disagreement import DISAGREEMENT_COLUMNS

    headline = (
        f"In shadow of version {tally.champion}: other counts in {tally.photos_with_other_counts} of {tally.photos} "
        f"photos{f', and it failed on {tally.failures} more' if tally.failures else ''}."
    )
    return f"{headline}\n{table(DISAGREEMENT_COLUMNS, tally.rows)}"


def class_table(metrics: dict[str, Any]) -> str:
    from soyops.gate.verdict import figure

    keys = ("ap50", "ap50_95", "precision", "recall", "count_error")
    rows = [
        [name, str(figures["boxes"]), *(figure(figures[key]) for key in keys)]
        for name, figures in metrics.get("classes", {}).items()
    ]
    return table(["Class", "Boxes", "AP50", "AP50-95", "Precision", "Recall", "Count error"], rows)
