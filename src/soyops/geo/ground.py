"""Where a mosaic's pixels lie on the earth, and how large they are there."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio import warp
from rasterio.crs import CRS

from soyops.core.outlines import Points

Shapes = NDArray[Any]  # of shapely's geometries
LONGITUDE_LATITUDE = CRS.from_epsg(4326)
_MAX_DISTORTION = 0.005  # within this, a projection's own metres are used, so that areas are those that QGIS shows


@dataclass(frozen=True)
class Ground:
    crs: CRS
    transform: Affine  # from pixels to the coordinates of `crs`
    size_wh: tuple[int, int]
    stated_metres: float | None = None  # a pixel's side, where the user overrules the file

    @cached_property
    def _centre(self) -> Points:
        return np.array([self.size_wh]) / 2

    @property
    def origin(self) -> NDArray[np.float64]:
        """The pixel, mostly far outside the mosaic, at which the coordinates are zero."""
        return _applied(~self.transform, np.zeros(2))

    @property
    def is_on_earth(self) -> bool:
        """A survey's own local grid is not."""
        return bool(self.crs.is_geographic or self.crs.is_projected)

    @cached_property
    def pixel_metres(self) -> tuple[float, float]:
        """A pixel's width and height. Degrees and Web Mercator's metres are not lengths on the ground."""
        if self.stated_metres:
            return self.stated_metres, self.stated_metres
        steps = self._centre + np.array([[0, 0], [100, 0], [0, 100]])

        def lengths(crs: CRS) -> NDArray[np.float64]:
            points = self.points_to(crs, steps)
            return np.hypot(*(points[1:] - points[0]).T) / 100

        sizes = lengths(self.crs) * self.crs.units_factor[1]
        if self.is_on_earth:
            longitude, latitude = self.points_to(LONGITUDE_LATITUDE, self._centre)[0].tolist()
            true = lengths(CRS.from_dict(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84"))
            sizes = sizes if self.crs.is_projected and np.allclose(sizes, true, _MAX_DISTORTION, 0) else true
        width, height = (float(f"{size:.7g}") for size in sizes)
        return width, height

    @property
    def mm_per_pixel(self) -> float:
        return 1000 * math.sqrt(math.prod(self.pixel_metres))

    @property
    def utm_zone(self) -> CRS:
        """The same for every mosaic of a field, whatever its own system. A local grid stands for itself."""
        if not self.is_on_earth:
            return self.crs
        longitude, latitude = self.points_to(LONGITUDE_LATITUDE, self._centre)[0]
        return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60)

    def points_to(self, crs: CRS, pixels: Points) -> Points:
        return _reprojected(_applied(self.transform, pixels), self.crs, crs)

    def shapes_to(self, crs: CRS, in_pixels: Shapes) -> Shapes:
        return shapely.orient_polygons(shapely.transform(in_pixels, lambda points: self.points_to(crs, points)))

    def shapes_from(self, crs: CRS, shapes: Shapes) -> Shapes:
        """In pixels."""
        return shapely.transform(shapes, lambda points: _applied(~self.transform, _reprojected(points, crs, self.crs)))


def _applied(transform: Affine, points: Points) -> Points:
    matrix = np.array(transform).reshape(3, 3)
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def _reprojected(points: Points, source: CRS, target: CRS) -> Points:
    if source == target or not len(points):
        return points
    return np.column_stack(warp.transform(source, target, *points.T.tolist()))
