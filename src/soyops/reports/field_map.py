"""A mosaic's survey as a page with a map. It needs no script and no network."""

import base64
import io
import itertools
import math
from pathlib import PurePath
from typing import Any

import numpy as np
import shapely
from PIL import Image

from soyops.core.drawing import class_colour
from soyops.core.images import PAD_VALUE, decode_image
from soyops.core.outputs import OutputKind
from soyops.geo.ground import LONGITUDE_LATITUDE, Shapes
from soyops.geo.shapes import rings_of, shapes_of
from soyops.inference.survey import Survey
from soyops.reports.counts_table import count_row, warning_kinds
from soyops.reports.page import data_uri, photo_uri, render_page
from soyops.reports.survey_files import SurveyFiles

FIELD_MAP = OutputKind("a map", rb'<!doctype html>.*?<div class="field-map">')
_MAX_DRAWN = 20_000  # objects; more would make the page slow, and could not be told apart
_PLOT_COLOURS = ((255, 255, 217), (127, 205, 187), (34, 94, 168))
_WEED_COLOURS = ((255, 237, 160), (253, 141, 60), (189, 0, 38))


def render_field_map(files: SurveyFiles) -> str:
    survey = files.survey
    whole, ground, (width, height) = survey.whole, survey.ground, survey.grid.overview_wh
    scale = np.divide((width, height), ground.size_wh)
    figures = {key: value for key, value in count_row(whole).items() if key not in ("file", "warnings", "error")}
    total = sum(whole.counts.values())
    return render_page(
        "field_map.html",
        name=PurePath(str(whole.file)).name,
        model=f"{files.model}:{files.version}" if files.version else files.model,
        mm_per_pixel=ground.mm_per_pixel,
        crs=ground.crs.to_string() if ground.crs.to_epsg() else "its own coordinate system",
        whole=whole,
        figures=figures,
        size=(width, height),
        picture=photo_uri(_overview(survey)),
        classes=[(name, class_colour(place), whole.counts[name]) for place, name in enumerate(survey.classes)],
        objects=_objects(survey, scale) if total <= _MAX_DRAWN else None,
        grid=_grid(survey, scale),
        plots=_plots(survey, scale),
        tables=[_table(rows) for rows in ([files.rows()] if files.trial.by else []) + [files.plot_rows] if rows],
        bar=_scale_bar(ground.size_wh[0] * ground.pixel_metres[0]),
        north=_north(survey),
    )


def _overview(survey: Survey) -> np.ndarray:
    grid = survey.grid
    canvas = np.full((*grid.overview_wh[::-1], 3), PAD_VALUE, np.uint8)
    for tile, record in zip(itertools.chain.from_iterable(grid.rows), survey.records, strict=True):
        if record.get("overview"):
            left, top, right, bottom = grid.in_overview(tile)
            canvas[top:bottom, left:right] = decode_image(base64.b64decode(record["overview"])).pixels
    return canvas


def _path(shapes: Shapes, scale: np.ndarray) -> str:
    shrunk = shapely.simplify(shapely.transform(shapes, lambda points: points * scale), 0.5)
    rings = (ring.round(1).ravel().tolist() for shape in shrunk for ring in rings_of(shape))
    return "".join(f"M{' '.join(f'{value:g}' for value in ring)}z" for ring in rings)


def _objects(survey: Survey, scale: np.ndarray) -> list[tuple[str, str]]:
    """A colour and a path for each class."""
    paths: list[list[str]] = [[] for _ in survey.classes]
    for boxes in survey.objects():
        shapes = shapes_of(boxes)
        for class_id, own in enumerate(paths):
            own.append(_path(shapes[boxes.class_ids == class_id], scale))
    return [(class_colour(class_id), "".join(own)) for class_id, own in enumerate(paths)]


def _shades(values: np.ndarray, low: float, high: float, colours: tuple[tuple[int, ...], ...]) -> np.ndarray:
    stops = np.linspace(low, max(high, low + 1e-9), len(colours))
    return np.stack([np.interp(values, stops, channel) for channel in np.transpose(colours)], -1).astype(np.uint8)


def _legend(title: str, low: float, high: float, colours: tuple[tuple[int, ...], ...]) -> dict[str, Any]:
    return {"title": title, "low": low, "high": high, "colours": ", ".join(f"#{bytes(one).hex()}" for one in colours)}


def _grid(survey: Survey, scale: np.ndarray) -> dict[str, Any]:
    """A picture with a pixel for each cell. Clean cells are clear."""
    assert survey.cells
    (noun, counts), (_, density), *_ = (columns := survey.cell_columns()).items()
    typical = density[(counts > 0) & (columns["seen"] > 0.5)]  # one object in a sliver of a cell is very dense
    high = float(np.quantile(typical, 0.99)) if len(typical) else float(density.max())
    cells = np.column_stack([_shades(density, 0, high, _WEED_COLOURS), np.where(counts > 0, 200, 0).astype(np.uint8)])
    Image.fromarray(cells.reshape(*survey.cells.shape, 4)).save(buffer := io.BytesIO(), "PNG")
    return {
        "picture": data_uri("image/png", buffer.getvalue()),
        "size": (scale * survey.cells.size_wh * survey.cells.shape[::-1]).round(2).tolist(),
        "noun": noun,
        "share": float(columns["seen"][counts > 0].sum() / columns["seen"].sum()),
        "legend": _legend(f"{noun.capitalize()} per m², in cells of {survey.cells.metres:g} m", 0, high, _WEED_COLOURS),
    }


def _plots(survey: Survey, scale: np.ndarray) -> dict[str, Any] | None:
    if not survey.plots:
        return None
    knows_crop = "stand_count" in survey.whole.totals
    counts = [one.totals["stand_count"] if knows_crop else sum(one.counts.values()) for one in survey.per_plot]
    density = np.divide(counts, [one.totals.get("square_metres") or math.nan for one in survey.per_plot])
    low, high = float(np.nanmin(density)), float(np.nanmax(density))
    colours = _shades(np.nan_to_num(density), low, high, _PLOT_COLOURS)
    whole, drawn = shapely.box(0, 0, *survey.ground.size_wh), []
    for name, shape, one, count, colour in zip(
        survey.plot_names, survey.plots.shapes, survey.per_plot, counts, colours, strict=True
    ):
        if (shown := shape & whole).area:
            x, y = shapely.get_coordinates(shown.point_on_surface())[0] * scale
            across = 2 * shown.area / shown.length * scale.min()  # about the width of a long plot
            font = min(across * 2.6 / max(6, len(name)), max(survey.grid.overview_wh) / 55)
            found = ", ".join(f"{number} {label}" for label, number in one.counts.items()) if one.is_seen else ""
            drawn.append(
                {
                    "path": _path(np.array([shape]), scale),
                    "fill": f"#{bytes(colour).hex()}" if one.is_seen else "none",
                    "label": (name, f"n = {count}" if one.is_seen else "not seen"),
                    "place": (round(x, 1), round(y, 1)),
                    "font": round(font, 1),
                    "title": " ".join([f"{name}: {found}", *(warning.message for warning in one.warnings)]),
                    "is_doubted": bool(one.warnings),
                }
            )
    title = f"{'Stand count' if knows_crop else 'Objects'} per m²"
    return {"drawn": drawn, "legend": _legend(title, low, high, _PLOT_COLOURS)}


def _table(rows: list[dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    header = [key for key in rows[0] if key not in ("file", "error")]
    short = (row | {"warnings": ", ".join(warning_kinds(row))} for row in rows)
    titles = [key.replace("per_square_metre", "per m²").replace("_", " ") for key in header]
    return titles, [[row[key] for key in header] for row in short]


def _scale_bar(metres_across: float) -> tuple[float, float]:
    """A round length, and its share of the map's width."""
    power = 10 ** math.floor(math.log10(metres_across / 5))
    metres = max(first * power for first in (1, 2, 5) if first * power <= metres_across / 5 * 1.001)
    return metres, metres / metres_across


def _north(survey: Survey) -> float | None:
    """In degrees clockwise from the top of the map."""
    ground = survey.ground
    if not ground.is_on_earth:
        return None
    corner = ground.points_to(LONGITUDE_LATITUDE, np.zeros((1, 2)))
    x, y = shapely.get_coordinates(ground.shapes_from(LONGITUDE_LATITUDE, shapely.points(corner + (0, 1e-4))))[0]  # noqa: RUF005
    return round(math.degrees(math.atan2(x, -y)), 1)
