"""A detector over a mosaic of any size: window by window, and then joined across the seams row by row."""

import base64
import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import shapely

from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, encode_jpeg
from soyops.core.outlines import Outlines, trace
from soyops.core.schema import Frozen
from soyops.core.threads import map_in_threads
from soyops.geo.mosaic import Mosaic, Window
from soyops.geo.shapes import polygons_of
from soyops.inference.adaptation import fitted
from soyops.inference.bundle import Manifest
from soyops.inference.checks import WarningKind
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.suppression import SuppressionSettings, suppress
from soyops.inference.tiling import Seams, Tile, Tiling, rows_of_tiles

Record = dict[str, Any]  # what was found in one window, as JSON holds it; empty where it holds no data
Rectangle = tuple[int, int, int, int]

OVERVIEW_SIDE = 3072
_WINDOW_SIDE = 1280  # larger windows would spend less on their overlap, but more memory
_FOOTPRINT_CELL = 4
_ENOUGH_TO_JUDGE = 0.2  # of a window


class WindowGrid(Frozen):
    """The windows lie on the scaled mosaic, whose pixels are the network's."""

    size_wh: tuple[int, int]
    scaled_wh: tuple[int, int]
    tiling: Tiling
    stride: int
    suppression: SuppressionSettings

    @classmethod
    def over(cls, mosaic: Mosaic, manifest: Manifest, photo_size: float) -> Self:
        """`photo_size` of the mosaic's pixels show as much as a training photo's longer side."""
        own, (width, height), (across, down) = manifest.processing, mosaic.size_wh, mosaic.ground.pixel_metres
        scale, stretch = own.image_size / photo_size, math.sqrt(across / down)
        tiling = own.for_mosaic(mosaic.size_wh, photo_size).tiling
        assert tiling
        if not manifest.imported:  # whose input may have a fixed size
            tiling = Tiling(size=max(tiling.size, _WINDOW_SIDE), overlap=tiling.overlap)
        scaled_wh = max(1, round(width * scale * stretch)), max(1, round(height * scale / stretch))
        return cls(
            size_wh=mosaic.size_wh, scaled_wh=scaled_wh, tiling=tiling, stride=own.stride, suppression=own.suppression
        )

    @property
    def padded_wh(self) -> tuple[int, int]:
        width, height = (self.stride * math.ceil(side / self.stride) for side in self.scaled_wh)
        return width, height

    @cached_property
    def rows(self) -> list[list[Tile]]:
        return rows_of_tiles(self.padded_wh, self.tiling, self.stride)

    @property
    def count(self) -> int:
        return len(self.rows) * len(self.rows[0])

    @property
    def to_mosaic(self) -> tuple[float, float]:
        return self.size_wh[0] / self.scaled_wh[0], self.size_wh[1] / self.scaled_wh[1]

    @property
    def overview_wh(self) -> tuple[int, int]:
        width, height = (math.ceil(side * min(1, OVERVIEW_SIDE / max(self.scaled_wh))) for side in self.scaled_wh)
        return width, height

    def placed(self, rectangle: Iterable[float], size_wh: tuple[int, int]) -> Rectangle:
        """The whole pixels of a tile's rectangle, in a copy of the mosaic that has this size."""
        shares = np.minimum(np.divide(list(rectangle), self.scaled_wh * 2), 1)
        left, top, right, bottom = (shares * (size_wh * 2)).round().astype(int).tolist()
        return left, top, right, bottom


def detect_windows(
    mosaic: Mosaic, grid: WindowGrid, detector: Detector, options: PredictOptions, numbers: range
) -> Generator[Record, None, None]:
    """In order. Windows are numbered along the rows."""
    step = max(1, int(min(grid.to_mosaic)))

    def windows() -> Iterator[tuple[Tile, Window]]:
        for row, places in itertools.groupby(numbers, lambda number: number // len(grid.rows[0])):
            tiles = [grid.rows[row][number % len(grid.rows[0])] for number in places]
            frames = [grid.placed(tile.frame, grid.size_wh) for tile in tiles]
            read = mosaic.row((frames[0][1], frames[0][3]), [(left, right) for left, _, right, _ in frames], step)
            yield from zip(tiles, read, strict=True)

    def record(pair: tuple[Tile, Window]) -> Record:
        image = pair[1].image()
        return _record(image, pair[0], grid, detector, options) if image else {}

    return map_in_threads(record, windows())


def _record(image: DecodedImage, tile: Tile, grid: WindowGrid, detector: Detector, options: PredictOptions) -> Record:
    left, top, right, bottom = frame = grid.placed(tile.frame, grid.scaled_wh)
    sides = np.array([right - left, bottom - top])
    # The size that the window would have if its pixels were square. Rounding down keeps the network's input one shape.
    width, height = (sides * max(image.size_wh) // sides.max()).clip(1).tolist()
    image = fitted(replace(image, size_wh=(width, height)), int(sides.max()))
    found = detector.detect(image, options, window=int(sides.max()))
    x, y, far_x, far_y = np.divide(grid.placed(tile.frame, grid.size_wh), grid.to_mosaic * 2).tolist()
    boxes = found.boxes.scaled((far_x - x) / width, (far_y - y) / height).shifted(x, y)

    owned = grid.placed(tile.owned, grid.scaled_wh)
    part = np.s_[owned[1] - frame[1] : owned[3] - frame[1], owned[0] - frame[0] : owned[2] - frame[0]]
    is_judged = image.valid is None or image.valid.mean() > _ENOUGH_TO_JUDGE
    return {
        "boxes": np.column_stack([boxes.xyxy.round(3), boxes.class_ids, boxes.scores.round(6)]).tolist(),
        "outlines": None if boxes.outlines is None else _flattened(boxes.outlines),
        "footprint": None if image.valid is None else _flattened(_footprint(image.valid[part], owned)),
        "warnings": [warning.kind for warning in found.warnings if is_judged],
        "overview": _shrunk(image.pixels[part], grid.placed(tile.owned, grid.overview_wh)),
    }


def _flattened(outlines: Outlines) -> list[list[Any]]:
    return [outlines.points.round(2).ravel().tolist(), outlines.ring_sizes.tolist(), outlines.ring_counts.tolist()]


def _footprint(valid: np.ndarray, place: Rectangle) -> Outlines:
    """The outline of what holds data, in cells of a few pixels."""
    cells = [max(1, side // _FOOTPRINT_CELL) for side in valid.shape[::-1]]
    coarse = cv2.resize(valid.view(np.uint8) * 255, cells, interpolation=cv2.INTER_AREA) > 127
    return Outlines.of([[ring * np.subtract(place[2:], place[:2]) / cells + place[:2] for ring in trace(coarse)]])


def _shrunk(pixels: np.ndarray, place: Rectangle) -> str | None:
    width, height = place[2] - place[0], place[3] - place[1]
    if not (width and height):
        return None
    if len(pixels) > 3 * height:  # averaging every pixel would take a tenth of the network's time
        pixels = cv2.resize(pixels, (3 * width, 3 * height), interpolation=cv2.INTER_LINEAR)
    small = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    return base64.b64encode(encode_jpeg(small, quality=90)).decode()


class Patch(NamedTuple):
    """The ground with data that one window owns, in the mosaic's pixels."""

    shape: shapely.Geometry
    warnings: list[WarningKind]


def patches(grid: WindowGrid, records: Iterable[Record]) -> Iterator[Patch]:
    for tile, record in zip(itertools.chain.from_iterable(grid.rows), records, strict=True):
        if not record:
            continue
        whole = shapely.box(*grid.placed(tile.owned, grid.scaled_wh))
        if shape := polygons_of(Outlines(*record["footprint"]))[0] if record["footprint"] else whole:
            yield Patch(shapely.transform(shape, lambda points: points * grid.to_mosaic), record["warnings"])


def joined_objects(grid: WindowGrid, records: Iterable[Record]) -> Iterator[Boxes]:
    """Each object once, in the mosaic's pixels. It gives a part for each row of windows, and holds little more."""
    seams, held, remaining = Seams(grid.padded_wh, grid.suppression.across_classes), Boxes(), iter(records)
    for row, next_top in zip(grid.rows, [*(row[0].frame[1] for row in grid.rows[1:]), math.inf], strict=True):
        for tile, record in zip(row, remaining, strict=False):
            if record:
                rows, outlines = np.reshape(record["boxes"], (-1, 6)), record["outlines"]
                seams.add(tile, Boxes(rows[:, :4], rows[:, 4], rows[:, 5], outlines=outlines and Outlines(*outlines)))
        held = suppress(Boxes.join([held, seams.take(next_top)]), grid.suppression)
        is_final = held.xyxy[:, 3] < min(next_top, seams.top)  # no box that is still to come can overlap it
        yield held[is_final].scaled(*grid.to_mosaic).clipped(grid.size_wh)
        held = held[~is_final]
