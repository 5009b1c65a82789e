"""The rows of the table of counts: one for each photo, video or plot, and their sums."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from soyops.inference.count_errors import CountErrors, Interval
from soyops.inference.prediction import Prediction
from soyops.inference.video_counts import VideoPrediction
from soyops.reports.trial import Trial, without_padding

Row = dict[str, Any]
_PLACE = ("file", "frame", "seconds")
_COUNTS = ("total", "pods", "seeds", "stand_count", "weeds", "measured")


def count_row(prediction: Prediction) -> Row:
    totals = prediction.totals
    densities = {f"{name} per m²": value for name, value in totals.pop("per_square_metre", {}).items()}
    figures = {"total": sum(prediction.counts.values()), **totals, **densities}
    notes = {"waived": "; ".join([*prediction.waived, *prediction.waived_totals])} if prediction.waived else {}
    notes["warnings"] = " | ".join(f"{one.kind}: {one.message}" for one in prediction.warnings)
    notes["error"] = (prediction.failure or "") if isinstance(prediction, VideoPrediction) else ""
    taken = {*prediction.place, *figures, *notes}
    counts = {f"{name} (class)" if name in taken else name: count for name, count in prediction.counts.items()}
    intervals = _intervals(counts | figures, prediction.count_errors, int(prediction.has_intervals))
    return prediction.place | counts | figures | intervals | notes


def _intervals(figures: Row, errors: CountErrors | None, answers: int) -> Row:
    """For the sum of that many answers. With none, the cells are empty."""
    if not errors:
        return {}
    photos = answers and errors.photos_in(figures, answers)
    classes = {f"{name} (class)" if f"{name} (class)" in figures else name: one for name, one in errors.classes.items()}
    cells: Row = {}
    for column, error in (classes | {"total": errors.total} | errors.totals).items():
        parts = error.interval(figures[column], photos)._asdict() if photos else dict.fromkeys(Interval._fields)
        cells |= {f"{column} {part}": value for part, value in parts.items()}
    return cells


def warning_kinds(row: Row) -> list[str]:
    return re.findall(r"(?:^| \| )(\w+): ", row.get("warnings") or "")


def for_screen(rows: Iterable[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells. Warnings are shortened to their kinds."""
    header, cells = [], []
    for row in rows:
        row = row | {"warnings": ", ".join(warning_kinds(row))}
        header = [name for name in row if name != "error"]
        cells.append(["" if row[name] is None else str(row[name]) for name in header])
    if not any(row[-1] for row in cells):
        return header[:-1], [row[:-1] for row in cells]
    return header, cells


def with_columns(row: Row, cells: Mapping[str, Any]) -> Row:
    """The trial's columns follow the file's name."""
    named = {f"{name} (trial)" if name in row else name: value for name, value in cells.items()}
    return {name: row[name] for name in _PLACE if name in row} | named | row


def sum_up(
    rows: Iterable[tuple[str, Row]],
    trial: Trial,
    noun: str,
    errors: CountErrors | None = None,
    failed: Collection[str] = (),
) -> list[Row]:
    """A row for each value of the trial's `by` columns. `rows` has the units' names and rows, without those columns.

    Units that lack a value are summed in a last row, so that nothing is lost. One that `failed` is in no sum, even
    if a part of it was counted.
    """
    members: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    spelled: dict[tuple[str, ...], dict[str, str]] = {}

    def group_of(unit: str) -> tuple[str, ...]:
        cells = {name: trial.cells_of(unit)[name] for name in trial.by}
        spelled.setdefault(group := tuple(map(without_padding, cells.values())), cells)
        return group

    row: Row = {}
    for unit, row in rows:
        if unit not in failed:
            members[group_of(unit)].append(row)
    unread = Counter(map(group_of, failed))
    sums = {group: _summed(own, noun, errors, unread[group]) for group, own in members.items()}
    empty = dict.fromkeys(_summed([row], noun, errors, 0)) | {f"{noun}s": 0, "warnings": ""}
    fault = "could not be seen" if noun == "plot" else "could not be read"
    return [
        with_columns(
            sums.get(group, empty) | {"error": f"{unread[group]} {fault}." if unread[group] else ""}, spelled[group]
        )
        for group in sorted(spelled, key=lambda group: [_natural_order(value) for value in group])
    ]


def _natural_order(value: str) -> tuple[bool, list[Any]]:
    return not value, [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d{1,18})", value))]


def _summed(rows: Sequence[Row], noun: str, errors: CountErrors | None, unread: int) -> Row:
    """Counts and areas add up. Densities and covers are means over the ground, and other means are over the objects."""
    first = rows[0]
    left_out = {*_PLACE, "waived", "warnings", "error", *_intervals(first, errors, 0)}
    classes = list(first)[: list(first).index("total")]
    figures: Row = {}
    for name in (name for name in first if name not in left_out):
        if name in classes or name in _COUNTS or name.endswith("square_metres"):
            figures[name] = round(sum(row[name] or 0 for row in rows), 6)
        elif name == "seeds_per_pod":
            figures[name] = round(figures["seeds"] / figures["pods"], 4) if figures["pods"] else None
        elif name.endswith(("cover", "per_square_metre", "per m²")):
            figures[name] = _mean(rows, name, "square_metres")
        elif name.startswith("mean_"):
            figures[name] = _mean(rows, name, "measured")
    is_calibrated = not unread and all(row.get("total low") is not None for row in rows)
    is_calibrated &= len(rows) == 1 or bool(errors and errors.holds_for_sums)
    kinds = Counter(kind for row in rows for kind in set(warning_kinds(row)))
    return {
        f"{noun}s": len(rows),
        **figures,
        **_intervals(figures, errors, len(rows) * is_calibrated),
        **({"waived": first["waived"]} if "waived" in first else {}),
        "warnings": " | ".join(f"{kind}: {count} of {len(rows)}" for kind, count in kinds.items()),
    }


def _mean(rows: Sequence[Row], name: str, weighted_by: str) -> float | None:
    pairs = [(row[name], row.get(weighted_by, 1) or 0) for row in rows if row[name] is not None]
    whole = sum(weight for _, weight in pairs)
    return float(f"{sum(value * weight for value, weight in pairs) / whole:.6g}") if whole else None
