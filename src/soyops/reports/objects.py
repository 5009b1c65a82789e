"""The table with a row for each object."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from soyops.core.outputs import OutputKind
from soyops.inference.prediction import Prediction
from soyops.inference.sizes import json_values
from soyops.reports.counts_table import with_columns
from soyops.reports.predictions import PredictionFormat
from soyops.reports.spreadsheet import csv_bytes, csv_line
from soyops.reports.trial import Trial


class ObjectsCsv(PredictionFormat):
    kind = OutputKind("a table of objects", rb"\xef\xbb\xbffile,(?:[^\r]*,)?label,score,xmin,[^\r]*,warnings,error\r\n")

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def entry(self, prediction: Prediction) -> dict[str, list[Any]]:
        """By column."""
        columns = prediction.columns | {"error": ""}
        return {name: json_values(np.broadcast_to(cells, len(prediction.boxes))) for name, cells in columns.items()}

    def render(self, entries: Iterable[dict[str, list[Any]]], failures: Mapping[str, str]) -> Iterator[bytes]:
        """A photo without objects has no row. One that failed has a row with its error."""
        empty: dict[str, Any] = {}
        for columns in entries:
            if not empty:
                empty = dict.fromkeys(columns)
                yield csv_bytes([list(self._with_trial(empty))])
            rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
            yield b"".join(csv_line(self._with_trial(row).values()) for row in rows)
        for file, error in failures.items():
            yield csv_line(self._with_trial(empty | {"file": file, "error": error}).values())

    def _with_trial(self, row: dict[str, Any]) -> dict[str, Any]:
        return with_columns(row, self._trial.cells_of(row["file"]))
