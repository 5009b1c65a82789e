"""Reading and writing map layers: GeoPackage, GeoJSON and shapefiles."""

import itertools
import json
import math
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from soyops.core.errors import InputError
from soyops.core.files import require_file
from soyops.core.text import counted, some
from soyops.geo import LAYER_SUFFIXES
from soyops.geo.ground import LONGITUDE_LATITUDE, Ground, Shapes
from soyops.geo.shapes import repaired
from soyops.storage.services import store_at

Properties = dict[str, Any]
MARK = "Written by SoyOps"
_FORMATS = "Save it as a GeoPackage, GeoJSON or a shapefile."
# Only these reach GDAL, since other formats can refer to other files and hosts.
_STARTS = re.compile(rb"SQLite format 3|\0\0\x27\x0a|PK\x03\x04|(?:\xef\xbb\xbf)?\s*\{")
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_DEGREE_DECIMALS = 9  # a tenth of a millimetre


@dataclass(frozen=True)
class Layer:
    """Polygons in a mosaic's pixels, each with its own attributes."""

    shapes: Shapes
    properties: list[Properties]

    def __len__(self) -> int:
        return len(self.shapes)


def read_layer(place: str, ground: Ground, usual_names: Sequence[str]) -> Layer:
    """`FILE:LAYER` names a layer. Otherwise it is the only one with polygons, or the one with a usual name."""
    import pyogrio  # not at the top, since it brings a second GDAL and pandas, which take 100 MB
    from pyogrio.errors import DataLayerError, DataSourceError

    file, name = file_and_layer(place)
    with _local_copy(file) as path:
        with path.open("rb") as stream:
            if path.suffix.lower() not in LAYER_SUFFIXES or not _STARTS.match(stream.read(4096)):
                raise InputError(f"{file} is not a map layer. {_FORMATS}")
        try:
            with warnings.catch_warnings(action="ignore"):  # of heights that are dropped, and of repeated ids
                name = _chosen_layer(pyogrio.list_layers(path).tolist(), file, name, usual_names)
                facts, _, geometry, columns = pyogrio.raw.read(path, name, force_2d=True, datetime_as_string=True)
        except (DataSourceError, DataLayerError) as error:
            whole = " Keep its .shx, .dbf and .prj files beside it." if path.suffix.lower() == ".shp" else ""
            raise InputError(f"{file} is damaged, or not a map layer. {_FORMATS}{whole}") from error
    if geometry is None or not len(geometry):
        raise InputError(f"{file} holds no polygons. Check that it is the right layer.")
    shapes = shapely.from_wkb(geometry, on_invalid="fix")
    if flat := (np.flatnonzero(~(shapely.area(repaired(shapes)) > 0)) + 1).tolist():
        raise InputError(
            f"{file} has {counted(len(flat), 'feature')} with no area (number {some(map(str, flat))}). Draw points and "
            "lines as polygons, or buffer them, and delete features that have no shape."
        )
    values = [_plain(column, dtype) for column, dtype in zip(columns, facts["dtypes"], strict=True)]
    names = facts["fields"].tolist()
    properties = [{key: one[row] for key, one in zip(names, values, strict=True)} for row in range(len(shapes))]
    return Layer(repaired(_in_pixels(shapes, facts["crs"], ground, file)), properties)


def file_and_layer(place: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+\.(?:gpkg|zip)):(.+)", place, re.IGNORECASE)
    return (match[1], match[2]) if match else (place, None)


@contextmanager
def _local_copy(file: str) -> Iterator[Path]:
    if not file.startswith("s3://"):
        require_file(file)
        yield Path(file).absolute()
        return
    folder, _, name = file.rpartition("/")
    store, key = store_at(folder), PurePosixPath(name)
    with tempfile.TemporaryDirectory() as scratch:
        for part in (key, *(map(key.with_suffix, _SIDECARS) if key.suffix == ".shp" else ())):
            if (content := store.read(str(part))) is not None:
                Path(scratch, part).write_bytes(content)
        if not Path(scratch, key).exists():
            raise InputError(f"{file} does not exist. Check the path.")
        yield Path(scratch, key)


def _chosen_layer(listed: list[list[str]], file: str, wanted: str | None, usual_names: Sequence[str]) -> str | None:
    layers = {name: kind for name, kind in listed if kind}
    if wanted in layers or (not wanted and len(layers) < 2):
        return wanted or next(iter(layers), None)
    if not wanted and len(filled := [name for name, kind in layers.items() if "Polygon" in kind]) == 1:
        return filled[0]
    if not wanted and (usual := [name for name in layers if name.lower() in usual_names]):
        return usual[0]
    raise InputError(f"{file} has the layers {some(layers, 12)}. Name one, as in {file}:{next(iter(layers), 'NAME')}.")


def _plain(column: np.ndarray, dtype: str) -> list[Any]:
    """As JSON holds them. pyogrio gives whole numbers as floats where one is missing."""
    restore = {"int": int, "boo": bool}.get(dtype[:3], lambda value: value)

    def plain(value: Any) -> Any:
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, np.ndarray | list | dict):
            return json.dumps(np.asarray(value).tolist(), ensure_ascii=False, default=str)
        return restore(value) if isinstance(value, str | int | float) else str(value)

    return list(map(plain, column.tolist()))


def _in_pixels(shapes: Shapes, stated: str | None, ground: Ground, file: str) -> Shapes:
    """A layer with no system is taken to have the mosaic's. So is GeoJSON with numbers that cannot be degrees."""
    crs = CRS.from_user_input(stated) if stated else ground.crs
    left, bottom, right, top = shapely.total_bounds(shapes)
    if crs.is_geographic and max(-left, right, -bottom, top) > 360:
        crs = ground.crs
    try:
        in_pixels = ground.shapes_from(crs, shapes)
    except Exception:  # rasterio keeps the types of PROJ's errors to itself
        in_pixels = None
    if in_pixels is None or not np.isfinite(shapely.get_coordinates(in_pixels)).all():
        raise InputError(
            f"The coordinates in {file} cannot be turned from its system into the mosaic's. Check the layer's "
            "coordinate system in QGIS, and that longitude comes before latitude."
        )
    return in_pixels


def write_geopackage_layer(path: Path, name: str, parts: Iterable[Layer], ground: Ground) -> None:
    """Adds a layer in the mosaic's own system. It is written part by part, so it may be larger than the memory."""
    import pyogrio

    filled = filter(len, parts)
    first = next(filled, Layer(np.empty(0, object), []))
    types = _column_types(first.properties)
    *columns, fid, geometry = _distinct([*types, "fid", "geom"])

    def write(part: Layer, **how: Any) -> None:
        cells = [[row[column] for row in part.properties] for column in types]
        pyogrio.raw.write(
            path,
            shapely.to_wkb(ground.shapes_to(ground.crs, part.shapes)),
            [_typed(values, kind) for values, kind in zip(cells, types.values(), strict=True)],
            columns,
            field_mask=[np.array([value is None for value in values], bool) for values in cells],
            layer=name,
            driver="GPKG",
            geometry_type="MultiPolygon",
            promote_to_multi=True,
            crs=ground.crs.to_wkt(),
            **how,
        )

    # Version 1.2 opens without a warning in the GDAL of QGIS's long-term releases.
    creating = {} if path.exists() else {"dataset_options": {"VERSION": "1.2"}}
    write(first, layer_options={"FID": fid, "GEOMETRY_NAME": geometry, "DESCRIPTION": MARK}, **creating)
    for part in filled:
        write(part, append=True)


def _distinct(names: Iterable[str]) -> list[str]:
    """SQLite takes `Weed` and `weed` for one column."""
    taken: dict[str, str] = {}
    for name in names:
        numbered = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        free = next(one for one in numbered if one.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())


def _typed(values: list[Any], kind: type) -> np.ndarray:
    return np.array([kind() if value is None else kind(value) for value in values], object if kind is str else kind)


def _column_types(rows: Sequence[Properties]) -> dict[str, type]:
    """The narrowest that holds each column's values. One with none is taken for numbers."""
    types: dict[str, type] = {}
    for column in rows[0] if rows else ():
        found = {type(row[column]) for row in rows if row[column] is not None} or {float}
        types[column] = float if found == {int, float} else found.pop() if len(found) == 1 else str
    return types


def geojson_pieces(name: str, parts: Iterable[Layer], ground: Ground) -> Iterator[bytes]:
    """In longitude and latitude, as RFC 7946 asks."""
    yield json.dumps({"type": "FeatureCollection", "description": MARK, "name": name})[:-1].encode()
    yield b', "features": ['
    separator = "\n"
    for part in parts:
        shapes = ground.shapes_to(LONGITUDE_LATITUDE, part.shapes)
        shapes = repaired(shapely.transform(shapes, lambda points: points.round(_DEGREE_DECIMALS)))
        for geometry, properties in zip(shapely.to_geojson(shapes), part.properties, strict=True):
            yield f'{separator}{{"type": "Feature", "properties": {json.dumps(properties)}, '.encode()
            yield f'"geometry": {geometry}}}'.encode()
            separator = ",\n"
    yield b"\n]}\n"
