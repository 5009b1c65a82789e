"""A mosaic's survey as files: tables, map layers and JSON."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from soyops.core.outputs import OutputKind
from soyops.geo.layers import MARK, Layer, geojson_pieces, write_geopackage_layer
from soyops.geo.shapes import shapes_of
from soyops.inference.survey import RegionCount, Survey
from soyops.reports.counts_table import Row, count_row, sum_up, with_columns
from soyops.reports.predictions import json_list
from soyops.reports.spreadsheet import csv_bytes
from soyops.reports.trial import Trial

GEOPACKAGE = OutputKind("a GeoPackage", b"SQLite format 3.*?" + MARK.encode())
GEOJSON = OutputKind("a map layer", rb'\{"type": "FeatureCollection", "description": "' + MARK.encode())
_CELLS_AT_ONCE = 20_000


@dataclass(frozen=True)
class SurveyFiles:
    survey: Survey
    trial: Trial  # whose units are the plots' names
    model: str
    version: int | None

    @cached_property
    def _plot_figures(self) -> dict[str, Row]:
        """A plot that was not seen has empty cells, so that it is neither lost nor taken for zero."""
        empty = dict.fromkeys(count_row(self.survey.whole))
        return {
            name: row if count.is_seen else empty | {key: row[key] for key in ("file", "seen", "warnings", "error")}
            for name, count in zip(self.survey.plot_names, self.survey.per_plot, strict=True)
            if (row := count_row(count))
        }

    @cached_property
    def plot_rows(self) -> list[Row]:
        """Each plot's own attributes, those of the field book, and its figures."""
        plots = self.survey.plots.properties if self.survey.plots else []
        return [
            with_columns(row, (self.trial.cells_of(name) | own) or {"plot": name})
            for own, (name, row) in zip(plots, self._plot_figures.items(), strict=True)
        ]

    def rows(self) -> list[Row]:
        """For each sum that was asked for, else for each plot, else for the mosaic."""
        if not self.trial.by:
            return self.plot_rows or [count_row(self.survey.whole)]
        seen = {name: row for name, row in self._plot_figures.items() if row["seen"]}
        unseen = [name for name in self._plot_figures if name not in seen]
        return sum_up(seen.items(), self.trial, "plot", self.survey.whole.count_errors, unseen)

    def csv(self) -> Iterator[bytes]:
        rows = self.rows()
        yield csv_bytes([list(rows[0]), *(list(row.values()) for row in rows)])

    def json(self) -> Iterator[bytes]:
        """A photo's answer, with the plots beside it."""
        survey, ground = self.survey, self.survey.ground
        image = {key: value for key, value in survey.whole.to_dict().items() if key != "detections"}
        image |= {"mm_per_pixel": round(ground.mm_per_pixel, 6), "crs": ground.crs.to_string()}
        image["transform"] = list(ground.transform)[:6]
        yield f"{json.dumps({'model': self.model, 'version': self.version, 'images': [image]})[:-3]}, ".encode()
        yield b'"detections": '
        yield from json_list(json.dumps(rows, allow_nan=False)[1:-1] for _, rows in survey.detections())
        rest: dict[str, Any] = {"failed": []}
        if survey.plots:
            plots = zip(survey.plot_names, survey.plots.properties, survey.per_plot, strict=True)
            rest["plots"] = [self._plot_answer(*plot) for plot in plots]
            rest["unmatched"] = self.trial.unmatched
        rest |= {"sums": self.rows()} if self.trial.by else {}
        yield f"}}], {json.dumps(rest, allow_nan=False)[1:]}".encode()

    def _plot_answer(self, name: str, properties: Row, count: RegionCount) -> Row:
        answer: Row = {"name": name, "properties": properties}
        if from_book := {key: cell for key, cell in self.trial.cells_of(name).items() if key not in properties}:
            answer["columns"] = from_book
        if not count.is_seen:
            return answer | {"counts": None, "totals": {"seen": 0.0}, "warnings": list(map(asdict, count.warnings))}
        others = ("file", "width", "height", "detections")
        return answer | {key: value for key, value in count.to_dict().items() if key not in others}

    @property
    def layers(self) -> dict[str, Callable[[], Iterator[Layer]]]:
        plots = {"plots": self._plot_layer} if self.survey.plots else {}
        return {"detections": self._detection_layer, **plots, "weed_grid": self._grid_layer}

    def geopackage(self, path: Path) -> None:
        for name, parts in self.layers.items():
            write_geopackage_layer(path, name, parts(), self.survey.ground)

    def geojson(self, name: str) -> Iterator[bytes]:
        return geojson_pieces(name, self.layers[name](), self.survey.ground)

    def _detection_layer(self) -> Iterator[Layer]:
        for boxes, rows in self.survey.detections():
            yield Layer(shapes_of(boxes), [_without(row, "xyxy", "outline") for row in rows])

    def _plot_layer(self) -> Iterator[Layer]:
        assert self.survey.plots
        yield Layer(self.survey.plots.shapes, [_without(row, "file", "error") for row in self.plot_rows])

    def _grid_layer(self) -> Iterator[Layer]:
        """A cell that was not seen is left out, and so is not taken for a clean one."""
        assert self.survey.cells
        columns, shapes = self.survey.cell_columns(), self.survey.cells.shapes
        seen = np.flatnonzero(columns["seen"] > 0)
        for some in np.split(seen, range(_CELLS_AT_ONCE, len(seen), _CELLS_AT_ONCE)):
            values = zip(*(column[some].tolist() for column in columns.values()), strict=True)
            yield Layer(shapes[some], [dict(zip(columns, row, strict=True)) for row in values])


def added_layers(package: Path) -> list[str]:
    """Those that a person saved into an earlier output. QGIS keeps its styles in one too."""
    query = "select table_name from gpkg_contents where description is not ? and table_name != 'layer_styles'"
    address = f"{package.absolute().as_uri()}?immutable=1&mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:  # as where there is none
        return [name for (name,) in database.execute(query, [MARK])]
    return []


def _without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}
