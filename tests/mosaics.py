"""Orthomosaics and map layers of rendered trays, written by the field's own libraries."""

import json

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from rasterio import warp

from soyops.core.boxes import Boxes
from soyops.sample.trays import SIZE_WH, render_tray

SYSTEM, METRES = "EPSG:32722", 0.002
PLACE = Affine(METRES, 0, 400_000, 0, -METRES, 7_000_000)
WIDTH, HEIGHT = SIZE_WH


def tray_field(columns, rows):
    """Its pixels, and its pods."""
    trays = {(x, y): render_tray(5, x + y * columns) for x in range(columns) for y in range(rows)}
    pixels = np.vstack([np.hstack([trays[x, y][0] for x in range(columns)]) for y in range(rows)])
    return pixels, Boxes.join([pods.shifted(x * WIDTH, y * HEIGHT) for (x, y), (_, pods) in trays.items()])


def write_mosaic(path, pixels, transform=PLACE, crs=SYSTEM, driver="GTiff", mask=None, **layout):
    height, width, count = pixels.shape
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, pixels.dtype, **layout) as raster:
        raster.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            raster.write_mask(mask)
    return path


def write_layer(path, shapes, columns, crs=SYSTEM, layer=None):
    """`shapes` are in the pixels of a mosaic at `PLACE`."""

    def on_the_map(points):
        x, y = PLACE.c + METRES * points[:, 0], PLACE.f - METRES * points[:, 1]
        return np.column_stack(warp.transform(SYSTEM, crs, x, y))

    geometry = shapely.to_wkb(shapely.transform(np.array(shapes), on_the_map))
    values = [np.array(one, object if isinstance(one[0], str) else None) for one in columns.values()]
    pyogrio.raw.write(path, geometry, values, list(columns), layer=layer, geometry_type="Unknown", crs=crs)
    return path


def answer_of(space, mosaic, **options):
    with space.stream(mosaic, **{"model": "pods:1", "model_mm_per_pixel": 2, "also": ["json"]} | options) as results:
        return json.loads(b"".join(results.render("json")))


def boxes_in(answer):
    (image,) = answer["images"]
    found, classes = image["detections"], list(image["counts"])
    return Boxes([one["xyxy"] for one in found], [classes.index(one["label"]) for one in found])
