"""The way between boxes with outlines and shapely's polygons."""

from collections.abc import Sequence

import numpy as np
import shapely

from soyops.core.boxes import Boxes
from soyops.core.outlines import Mask, Outlines, Points
from soyops.geo.ground import Shapes


def shapes_of(boxes: Boxes) -> Shapes:
    """Each object's outline or, where it has none, its box."""
    shapes = shapely.box(*boxes.xyxy.T)
    if boxes.outlines is None:
        return shapes
    outlined = polygons_of(boxes.outlines)
    return np.where(shapely.area(outlined) > 0, outlined, shapes)


def polygons_of(outlines: Outlines) -> Shapes:
    """Valid ones. An object without rings gets None."""
    sizes = outlines.ring_sizes
    sound, shapes = sizes >= 3, np.full(len(outlines), None, object)
    if not sound.any():
        return shapes
    ring_ids = np.repeat(np.arange(sound.sum()), sizes[sound])
    rings = shapely.linearrings(outlines.points[np.repeat(sound, sizes)], indices=ring_ids)
    owners = np.repeat(np.arange(len(outlines)), outlines.ring_counts)[sound]
    shapely.polygons(rings, indices=owners, out=shapes)  # takes all rings but an object's first for holes
    # Where they are not, `make_valid` goes by the same rule of odd and even as outlines do.
    return repaired(shapes)


def repaired(shapes: Shapes) -> Shapes:
    """With those that cross themselves made valid, and without any lines and points among them."""
    shapes = shapes.copy()
    is_mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    for row in np.flatnonzero((is_mixed | ~shapely.is_valid(shapes)) & ~shapely.is_missing(shapes)):
        shapes[row] = shapely.MultiPolygon(list(_polygons_in(shapely.make_valid(shapes[row]))))
    return shapes


def boxes_of(shapes: Shapes, class_ids: np.ndarray, ignore: np.ndarray) -> Boxes:
    """A rectangle is only a box, even where the map's axes are a little askew of the pixels."""
    xyxy = shapely.bounds(shapes)
    is_box = shapely.area(shapes) > 0.9 * (xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1)
    is_box &= shapely.get_num_coordinates(shapes) == 5
    rings = [[] if plain else rings_of(shape) for shape, plain in zip(shapes, is_box, strict=True)]
    return Boxes(xyxy, class_ids, ignore=ignore, outlines=Outlines.of(rings) if any(rings) else None)


def rings_of(shape: shapely.Geometry) -> list[Points]:
    return [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(_polygons_in(shape))]


def mask_of(shape: shapely.Geometry, frame: Sequence[float], side: int) -> Mask:
    """On a square grid over the frame."""
    return Outlines.of([rings_of(shape)]).masks(frame, (side, side))[0]


def _polygons_in(shape: shapely.Geometry) -> Shapes:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return parts[shapely.area(parts) > 0]
