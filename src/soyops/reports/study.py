"""A study's table as CSV, Markdown and HTML."""

from pathlib import Path

from matplotlib.figure import Figure

from soyops.core.files import write_atomically
from soyops.core.outputs import OutputKind
from soyops.core.text import markdown_table, markdown_text
from soyops.evaluation.studies import Row, Summary
from soyops.gate.verdict import figure
from soyops.reports.page import figure_uri, render_page
from soyops.reports.spreadsheet import csv_bytes

_TABLE_STARTS = {
    "table.csv": rb"\xef\xbb\xbfVariant,Seeds,",
    "table.md": rb"\| Variant \| Seeds \|",
    "table.html": rb"<!doctype html>.*>Variant</th>",
}


def require_replaceable_tables(folder: Path) -> None:
    for name, start in _TABLE_STARTS.items():
        OutputKind("a study's table", start).require_replaceable(folder / name)


def write_study_tables(summary: Summary, folder: Path) -> None:
    header, cells = study_table(summary)
    notes = study_notes(summary)
    figures = [_figures(row, summary) for row in summary.rows]
    plain = [["Variant", "Seeds", *figures[0], "Difference", "Low", "High", "Reading"]]
    for row, values in zip(summary.rows, figures, strict=True):
        difference = row.against_baseline
        tail = [difference.mean, *(difference.interval or (None, None)), difference.reading] if difference else []
        plain.append([row.variant, row.seeds, *values.values(), *tail])  # type: ignore[list-item]
    write_atomically(folder / "table.csv", csv_bytes(plain))
    write_atomically(
        folder / "table.md", "\n\n".join([markdown_table(header, cells), *map(markdown_text, notes)]) + "\n"
    )
    page = render_page("study.html", title=summary.study, header=header, rows=cells, notes=notes, plot=_plot(summary))
    write_atomically(folder / "table.html", page)


def study_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    figures = [_figures(row, summary) for row in summary.rows]
    cells = [
        [row.variant, str(row.seeds), *map(figure, values.values()), _against_baseline(row)]
        for row, values in zip(summary.rows, figures, strict=True)
    ]
    return ["Variant", "Seeds", *figures[0], "mAP50 against the baseline"], cells


def study_notes(summary: Summary) -> list[str]:
    notes = [
        f"Scored on {summary.test_photos} test photos in {summary.test_groups} groups. Spread is the standard "
        "deviation of mAP50 over seeds. The 95% interval takes in both seeds and groups, and needs two of each."
    ]
    if summary.leaks:
        notes.append("This study leaks on purpose, so it registers no model.")
    if summary.winner:
        notes.append(f"Best on validation: {summary.winner.title}.")
    return notes + [f"Failed: {error}" for row in summary.rows for error in row.errors]


def _figures(row: Row, summary: Summary) -> dict[str, float | None]:
    classes = max((other.ap50 for other in summary.rows), key=len)
    has_weeds = any(other.weed_map50 is not None for other in summary.rows)
    return {
        "mAP50": row.map50,
        "Spread": row.map50_spread,
        "mAP50-95": row.map50_95,
        **{f"AP50 {name}": row.ap50.get(name) for name in classes},
        **({"Weed mAP50": row.weed_map50} if has_weeds else {}),
        "Validation mAP50": row.validation_map50,
        "M parameters": row.parameters / 1e6 if row.parameters else None,
        "GFLOPs": row.gflops,
        "FPS": 1000 / row.latency_ms if row.latency_ms else None,
    }


def _against_baseline(row: Row) -> str:
    if not (difference := row.against_baseline):
        return "" if row.seeds else "failed"
    interval = " ({:+.3f} to {:+.3f})".format(*difference.interval) if difference.interval else ""
    return f"{difference.mean:+.3f}{interval}: {difference.reading}"


def _plot(summary: Summary) -> str:
    plot = Figure(figsize=(5.6, 4.2 + 0.22 * len(summary.rows)), layout="constrained")
    axes = plot.add_subplot(
        xlabel="milliseconds per photo, file to boxes", ylabel="mAP50 on test, with the seeds' spread"
    )
    rows = [row for row in summary.rows if row.latency_ms and row.map50 is not None]
    marks = [
        axes.errorbar([row.latency_ms or 0], [row.map50 or 0], row.map50_spread, fmt="o", capsize=4) for row in rows
    ]
    axes.set_xlim(0, 1.1 * max((row.latency_ms or 0 for row in rows), default=1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    names = [row.variant for row in rows]
    for text in plot.legend(marks, names, loc="outside lower left", frameon=False).get_texts():  # type: ignore[call-overload]
        text.set_parse_math(False)
    return figure_uri(plot)
