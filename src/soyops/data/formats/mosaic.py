"""Labelled photos from an orthomosaic and a map layer.

The ground is divided into square blocks, with a gap between them, and each block is cut into photos. The blocks are
fixed on the earth and not on the mosaic, so that every flight over a field has the same ones.
"""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.files import file_sha256
from soyops.core.images import PAD_VALUE, DecodedImage, Mask, Pixels, encode_jpeg
from soyops.core.text import counted, some
from soyops.data.blocks import block_name
from soyops.data.dataset import Dataset, Photo
from soyops.data.formats.labels import class_name, marks_ignore
from soyops.data.problems import Unusable
from soyops.data.settings import DataSettings
from soyops.geo.ground import Shapes
from soyops.geo.layers import Layer, read_layer
from soyops.geo.mosaic import Mosaic, open_mosaic
from soyops.geo.shapes import boxes_of, mask_of

_CLASS_COLUMNS = ("class", "label", "class_name", "category", "species", "type", "name")
_BLOCK_METRES = [2.0**power for power in range(8, -4, -1)]
_ENOUGH_BLOCKS = 20
_GAP = 1 / 16  # of a block's side
_MIN_SIDE, _MAX_SIDE = 256, 832  # of a photo, in pixels
_OBJECTS_ACROSS = 2.5  # how many large objects fit across a photo
_SLIVER = 0.25  # an object of which a photo shows less is neither learned nor scored there


class _Tile(NamedTuple):
    name: str
    frame: tuple[int, int, int, int]  # in the mosaic's pixels; it may reach beyond them
    shown: shapely.Geometry  # the part of it that is labelled and inside its block
    block: shapely.Geometry


def cut_mosaic(
    source: Path, folder: Path, settings: DataSettings, block_metres: float | None
) -> tuple[Dataset, list[str]]:
    """Writes the photos into `folder`. Returns them, and what a person should know."""
    if not settings.labels:
        raise InputError(f"{source} is an orthomosaic. Give its labels as a map layer, as in --labels plants.gpkg.")
    with open_mosaic(str(source)) as mosaic:
        layer = read_layer(settings.labels, mosaic.ground, ("labels", "detections"))
        area = shapely.box(0, 0, *mosaic.size_wh)
        if settings.labelled_area:
            area &= shapely.union_all(read_layer(settings.labelled_area, mosaic.ground, ("labelled_area",)).shapes)
        labels = _Labels(layer, _class_names(layer, settings), area)
        if not labels.inside.any():
            within = f" within {settings.labelled_area}" if settings.labelled_area else ""
            raise InputError(
                f"None of the labels in {settings.labels} lies on {source}{within}. Check that they are of this "
                "field, and their coordinate system."
            )
        blocks = _Blocks(mosaic, labels.shapes[labels.inside], settings.block_metres or block_metres)
        keeps_empty = bool(settings.labelled_area) or "background" in (settings.unlabelled, settings.empty)
        tiles = [tile for tile in blocks.tiles(area, keeps_empty) if keeps_empty or len(labels.meeting(tile))]
        photos = []
        for tile, pixels, valid in blocks.pictures(tiles):
            if len(boxes := labels.boxes_in(tile, valid)) or keeps_empty:
                (path := folder / tile.name).write_bytes(encode_jpeg(pixels, quality=95))
                name, size_wh = f"{source.stem}_{tile.name}", (blocks.side, blocks.side)
                photos.append(
                    Photo(file_sha256(path), name, path, size_wh, boxes, "", mm_per_pixel=blocks.mm_per_pixel)
                )
    notes = [
        f"Cut {source} into {counted(len(photos), 'photo')} of {blocks.side} pixels at {blocks.mm_per_pixel:.3g} mm "
        f"per pixel, in blocks of {blocks.metres:g} m with {blocks.metres * _GAP:g} m between them."
    ]
    if not keeps_empty:
        notes.append(
            "Ground without labels was left out, and each photo is taken to be labelled completely. If only patches "
            "are labelled, draw them as polygons and give --labelled-area."
        )
    if outside := int((~labels.inside).sum()):
        notes.append(f"Left out {counted(outside, 'label')} outside the mosaic or the labelled area.")
    return Dataset(labels.classes, tuple(photos)), notes


def _class_names(layer: Layer, settings: DataSettings) -> list[str]:
    columns = {name.lower(): name for name in layer.properties[0]}
    wanted = (settings.class_column.lower(),) if settings.class_column else _CLASS_COLUMNS
    column = next((columns[name] for name in wanted if name in columns), None)
    if not (columns or settings.class_column):
        return ["object"] * len(layer)
    if not column:
        raise InputError(
            f"{settings.labels} has no column called {some(wanted, 7)}. Its columns are {some(columns.values(), 12)}. "
            "Name the one that holds the class with --class-column."
        )
    names = []
    for number, row in enumerate(layer.properties, 1):
        try:
            names.append(class_name("" if row[column] is None else str(row[column]).strip()))
        except Unusable as error:
            raise InputError(f"{settings.labels}, feature {number}, column {column}: {error}") from None
    return names


class _Labels:
    def __init__(self, layer: Layer, names: list[str], area: shapely.Geometry) -> None:
        self.shapes, self._tree = layer.shapes, shapely.STRtree(layer.shapes)
        classes, self._class_ids = np.unique(names, return_inverse=True)
        self.classes: tuple[str, ...] = tuple(classes.tolist())
        self._ignore = np.array([marks_ignore(row) for row in layer.properties])
        shapely.prepare(area)
        self.inside = shapely.intersects(area, self.shapes)

    def meeting(self, tile: _Tile) -> np.ndarray:
        return np.sort(self._tree.query(tile.shown, "intersects"))

    def boxes_in(self, tile: _Tile, valid: Mask) -> Boxes:
        """An object that reaches across the gap counts only in the block that holds its centre."""
        rows = self.meeting(tile)
        parts = shapely.intersection(self.shapes[rows], tile.shown)
        rows, parts = rows[shapely.area(parts) > 4], parts[shapely.area(parts) > 4]
        ignore = self._ignore[rows] | (shapely.area(parts) < _SLIVER * shapely.area(self.shapes[rows]))
        ignore |= ~shapely.intersects(tile.block, shapely.centroid(self.shapes[rows]))
        left, top, right, bottom = tile.frame
        boxes = boxes_of(parts, self._class_ids[rows], ignore).shifted(-left, -top)
        boxes = boxes.scaled(len(valid) / (right - left), len(valid) / (bottom - top)).clipped(valid.shape)
        x, y = ((boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2).astype(int).clip(0, len(valid) - 1).T
        return boxes[valid[y, x] & (boxes.sizes_wh >= 1).all(axis=1)]


class _Blocks:
    def __init__(self, mosaic: Mosaic, labels: Shapes, metres: float | None) -> None:
        self._mosaic, self._ground, self._labels = mosaic, mosaic.ground, labels
        self._system, pixel = self._ground.utm_zone, self._ground.mm_per_pixel / 1000
        corners = shapely.bounds(labels)
        least = max(_MIN_SIDE, _OBJECTS_ACROSS * np.quantile((corners[:, 2:] - corners[:, :2]).max(axis=1), 0.9))
        if not metres:
            fitting = [size for size in _BLOCK_METRES if size * (1 - _GAP) >= least * pixel] or _BLOCK_METRES[:1]
            centres = self._ground.points_to(self._system, (corners[:, :2] + corners[:, 2:]) / 2)
            enough = (size for size in fitting if len(np.unique(centres // size, axis=0)) >= _ENOUGH_BLOCKS)
            metres = next(enough, fitting[-1])
        self.metres, inner = metres, metres * (1 - _GAP)
        # In powers of two, so that corrected labels give the same photos again.
        self._step = 2 ** max(0, math.ceil(math.log2(least / _MAX_SIDE)))
        self._across = math.ceil(inner / pixel / self._step / _MAX_SIDE)
        self.side = max(1, round(inner / pixel / self._step / self._across))
        self._tile_wh = np.round(inner / self._across / np.array(self._ground.pixel_metres)).astype(int).clip(1)
        self.mm_per_pixel = float(f"{math.sqrt(self._tile_wh.prod()) * pixel * 1000 / self.side:.6g}")

    def tiles(self, area: shapely.Geometry, everywhere: bool) -> Iterator[_Tile]:
        """Those in the area or, unless `everywhere`, only in the blocks that its labels reach."""
        reached = self._ground.shapes_to(self._system, np.array([area]) if everywhere else self._labels)
        spans = np.unique(shapely.bounds(reached) // self.metres, axis=0).astype(int).tolist()
        cells = {cell for w, s, e, n in spans for cell in itertools.product(range(w, e + 1), range(s, n + 1))}
        system = self._system.to_epsg() or 0
        for east, north in sorted(cells):
            corners = np.array([east, north, east + 1, north + 1])
            squares = shapely.box(*(self.metres * np.array([corners, corners + _GAP / 2 * np.array([1, 1, -1, -1])])).T)
            block, inner = self._ground.shapes_from(self._system, squares)
            origin = (shapely.get_coordinates(inner.centroid)[0] - self._tile_wh * self._across / 2).round().astype(int)
            labelled = inner & area
            for place in itertools.product(range(self._across), repeat=2) if labelled else ():
                left, top = (origin + self._tile_wh * place).tolist()
                frame = left, top, left + int(self._tile_wh[0]), top + int(self._tile_wh[1])
                if (shown := shapely.box(*frame) & labelled).area > self._tile_wh.prod() / 50:
                    name = f"{block_name(self.metres, system, east, north)}_{place[0]}x{place[1]}.jpg"
                    yield _Tile(name, frame, shown, block)

    def pictures(self, tiles: list[_Tile]) -> Iterator[tuple[_Tile, Pixels, Mask]]:
        """Of the tiles that hold data. What a tile may not show is painted as no data is."""
        width, height = self._mosaic.size_wh
        by_rows = sorted(tiles, key=lambda tile: (tile.frame[1], tile.frame[0]))
        for _, group in itertools.groupby(by_rows, lambda tile: tile.frame[1]):
            row = list(group)
            within = np.clip([tile.frame for tile in row], 0, (width, height) * 2).tolist()
            spans = (within[0][1], within[0][3]), [(left, right) for left, _, right, _ in within]
            for tile, part, window in zip(row, within, self._mosaic.row(*spans, self._step), strict=True):
                if image := window.image():
                    pixels, valid = self._framed(image, part, tile)
                    if valid.mean() > 1 / 50:
                        yield tile, pixels, valid

    def _framed(self, image: DecodedImage, part: list[int], tile: _Tile) -> tuple[Pixels, Mask]:
        """Every photo has one size, since training takes a photo's size for its scale."""
        shares = np.subtract(part, tile.frame[:2] * 2) / np.tile(self._tile_wh, 2)
        left, top, right, bottom = (shares * self.side).round().astype(int).tolist()
        size_wh, place = (right - left, bottom - top), np.s_[top:bottom, left:right]
        pixels, valid = np.empty((self.side, self.side, 3), np.uint8), mask_of(tile.shown, tile.frame, self.side)
        has_data = np.zeros_like(valid)
        pixels[place] = cv2.resize(image.pixels, size_wh, interpolation=cv2.INTER_AREA)
        has_data[place] = image.valid is None or cv2.resize(image.valid.view(np.uint8), size_wh) > 0
        pixels[~(valid := valid & has_data)] = PAD_VALUE
        return pixels, valid
