"""A detector over a mosaic of any size: window by window, and then joined across the seams row by row."""

import base64
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import shapely

from soyops.core.boxes import Boxes
from soyops.core.images import PAD_VALUE, DecodedImage, encode_jpeg
from soyops.core.measures import Floats
from soyops.core.outlines import Outlines, trace
from soyops.core.schema import Frozen
from soyops.core.threads import map_in_threads
from soyops.geo.mosaic import Mosaic, Window
from soyops.geo.shapes import polygons_of
from soyops.inference.bundle import Manifest
from soyops.inference.checks import WarningKind
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.suppression import SuppressionSettings, suppress
from soyops.inference.tiling import Seams, Tile, Tiling, rows_of_tiles

Record = dict[str, Any]  # what was found in one window, as JSON holds it; empty where it holds no data
Rectangle = tuple[int, int, int, int]

OVERVIEW_SIDE = 3072
# Larger windows spend less on their overlap, but more memory. Floats and outlines need more of it for each pixel.
_WINDOW_SIDE, _LIGHT_WINDOW_SIDE = 1024, 1280
_MIN_OVERLAP = 96
_FOOTPRINT_CELL = 4
_ENOUGH_TO_JUDGE = 0.2  # of a window


class WindowGrid(Frozen):
    """The windows lie on the scaled mosaic, whose pixels are the network's.

    A network's scores change a little with where an object falls between its cells. The cells are therefore fixed on
    the ground, so that a mosaic which was clipped or padded gives the same counts.
    """

    size_wh: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]  # of the mosaic's corner, in the scaled mosaic
    tiling: Tiling
    stride: int
    suppression: SuppressionSettings

    @classmethod
    def over(cls, mosaic: Mosaic, manifest: Manifest, photo_size: float) -> Self:
        """`photo_size` of the mosaic's pixels show as much as a training photo's longer side."""
        own, (across, down) = manifest.processing, mosaic.ground.pixel_metres
        pitch = _exact(photo_size / own.image_size * np.sqrt([down / across, across / down]))
        tiling = own.for_mosaic(mosaic.size_wh, photo_size).tiling
        assert tiling
        if not manifest.imported:  # whose input may have a fixed size
            overlap = own.tiling.overlap if own.tiling else max(_MIN_OVERLAP, own.image_size // 6)
            side = _LIGHT_WINDOW_SIDE if "int8" in manifest.precisions and not own.outlines else _WINDOW_SIDE
            tiling = Tiling(size=max(tiling.size, side), overlap=overlap)
        return cls(
            size_wh=mosaic.size_wh,
            scale=(1 / pitch).tolist(),
            offset=(-_exact(mosaic.ground.origin) % (own.stride * pitch) / pitch).tolist(),
            tiling=tiling,
            stride=own.stride,
            suppression=own.suppression,
        )

    @property
    def covered(self) -> Floats:
        """The rectangle that the mosaic takes in the scaled mosaic."""
        return np.array([*self.offset, *(np.multiply(self.size_wh, self.scale) + self.offset)])

    @property
    def padded_wh(self) -> tuple[int, int]:
        width, height = (self.stride * math.ceil(side / self.stride) for side in self.covered[2:])
        return width, height

    @cached_property
    def rows(self) -> list[list[Tile]]:
        return rows_of_tiles(self.padded_wh, self.tiling, self.stride)

    @property
    def count(self) -> int:
        return len(self.rows) * len(self.rows[0])

    @property
    def step(self) -> int:
        """How many pixels each way are averaged as they are read."""
        return max(1, int(1 / max(self.scale)))

    def to_mosaic(self, rectangle: Sequence[float]) -> Floats:
        """The part of it that is on the mosaic, in the mosaic's pixels."""
        return np.clip(np.subtract(rectangle, self.offset * 2) / (self.scale * 2), 0, self.size_wh * 2)

    def source(self, tile: Tile) -> Rectangle:
        """The mosaic's pixels that the tile is resampled from."""
        steps = np.floor(self.to_mosaic(tile.frame) / self.step).astype(int) + np.array([-1, -1, 2, 2])
        return _whole(np.clip(steps * self.step, 0, self.size_wh * 2))

    @property
    def overview_wh(self) -> tuple[int, int]:
        sides = np.multiply(self.size_wh, self.scale)
        width, height = np.ceil(sides * min(1, OVERVIEW_SIDE / sides.max())).astype(int).tolist()
        return width, height

    def in_overview(self, tile: Tile) -> Rectangle:
        return _whole(self.to_mosaic(tile.owned) / (self.size_wh * 2) * (self.overview_wh * 2))


def _exact(pixels: Floats) -> Floats:
    """OpenCV resamples in 32-bit floats. They hold these without error, so a place is the same in every window."""
    return (pixels * 512).round() / 512


def _whole(rectangle: Floats) -> Rectangle:
    left, top, right, bottom = rectangle.round().astype(int).tolist()
    return left, top, right, bottom


def detect_windows(
    mosaic: Mosaic, grid: WindowGrid, detector: Detector, options: PredictOptions, numbers: range
) -> Generator[Record, None, None]:
    """In order. Windows are numbered along the rows."""

    def windows() -> Iterator[tuple[Tile, Window]]:
        for row, places in itertools.groupby(numbers, lambda number: number // len(grid.rows[0])):
            tiles = [grid.rows[row][number % len(grid.rows[0])] for number in places]
            sources = list(map(grid.source, tiles))
            columns = [(left, right) for left, _, right, _ in sources]
            yield from zip(tiles, mosaic.row((sources[0][1], sources[0][3]), columns, grid.step), strict=True)

    def record(pair: tuple[Tile, Window]) -> Record:
        tile, image = pair[0], pair[1].image()
        return _record(_resampled(image, tile, grid), tile, grid, detector, options) if image else {}

    return map_in_threads(record, windows())


def _resampled(image: DecodedImage, tile: Tile, grid: WindowGrid) -> DecodedImage:
    """In the network's pixels, and grey beyond the mosaic. Its `size_wh` tells the checks how much it was enlarged."""
    corner, source = np.array(tile.frame[:2]), np.array(grid.source(tile))
    size = np.array(tile.frame[2:]) - corner
    shrunk = (source[2:] - source[:2]) / image.size_wh
    pitch = 1 / shrunk / grid.scale
    start = ((corner - grid.offset) / grid.scale - source[:2]) / shrunk + (pitch - 1) / 2  # from a pixel's centre
    matrix = np.column_stack([np.diag(pitch), (start * 1024).round() / 1024])

    def moved(array: np.ndarray, method: int) -> Any:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(array, matrix, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    pixels = moved(image.pixels, cv2.INTER_LINEAR)
    left, top, right, bottom = _whole(np.clip(grid.covered - np.tile(corner, 2), 0, None))
    pixels[:top] = pixels[bottom:] = pixels[:, :left] = pixels[:, right:] = PAD_VALUE
    valid = None if image.valid is None else moved(image.valid.view(np.uint8), cv2.INTER_NEAREST).view(bool)
    width, height = (size // grid.stride * round(grid.stride / max(1, *grid.scale))).tolist()
    return DecodedImage(pixels, (width, height), valid=valid)


def _record(image: DecodedImage, tile: Tile, grid: WindowGrid, detector: Detector, options: PredictOptions) -> Record:
    if image.valid is not None and not image.valid.any():
        return {}
    long_side, corner = max(image.pixels.shape[:2]), tile.frame[:2]
    found = detector.detect(image, options, window=long_side)
    boxes = found.boxes.scaled(*(long_side / max(image.size_wh),) * 2).shifted(*corner)

    owned = _whole(np.clip(tile.owned, np.tile(grid.covered[:2], 2), np.tile(grid.covered[2:], 2)))
    part = np.s_[owned[1] - corner[1] : owned[3] - corner[1], owned[0] - corner[0] : owned[2] - corner[0]]
    valid = None if image.valid is None or image.valid[part].all() else image.valid[part]
    is_judged = image.valid is None or image.valid[::8, ::8].mean() > _ENOUGH_TO_JUDGE
    return {
        "boxes": np.column_stack([boxes.xyxy.round(3), boxes.class_ids, boxes.scores.round(6)]).tolist(),
        "outlines": None if boxes.outlines is None else _flattened(boxes.outlines),
        "footprint": None if valid is None else _flattened(_footprint(valid, grid.to_mosaic(tile.owned))),
        "warnings": [warning.kind for warning in found.warnings if is_judged],
        "overview": _shrunk(image.pixels[part], grid.in_overview(tile)),
    }


def _flattened(outlines: Outlines) -> list[list[Any]]:
    return [outlines.points.round(2).ravel().tolist(), outlines.ring_sizes.tolist(), outlines.ring_counts.tolist()]


def _footprint(valid: np.ndarray, place: Floats) -> Outlines:
    """The outline of what holds data, in cells of a few pixels. `place` is where the mask lies."""
    cells = [max(1, side // _FOOTPRINT_CELL) for side in valid.shape[::-1]]
    coarse = cv2.resize(valid.view(np.uint8) * 255, cells, interpolation=cv2.INTER_AREA) > 127
    return Outlines.of([[ring * (place[2:] - place[:2]) / cells + place[:2] for ring in trace(coarse)]])


def _shrunk(pixels: np.ndarray, place: Rectangle) -> str | None:
    width, height = place[2] - place[0], place[3] - place[1]
    if not (width and height and pixels.size):
        return None
    while len(pixels) > 2 * height:  # halving is many times faster than averaging by any other factor
        pixels = cv2.resize(pixels, [max(1, side // 2) for side in pixels.shape[1::-1]])
    small = np.asarray(cv2.resize(pixels, (width, height)), np.uint8)
    return base64.b64encode(encode_jpeg(small, quality=90)).decode()


class Patch(NamedTuple):
    """The ground with data that one window owns, in the mosaic's pixels."""

    shape: shapely.Geometry
    warnings: list[WarningKind]


def patches(grid: WindowGrid, records: Iterable[Record]) -> Iterator[Patch]:
    for tile, record in zip(itertools.chain.from_iterable(grid.rows), records, strict=True):
        if not record:
            continue
        whole = shapely.box(*grid.to_mosaic(tile.owned))
        if shape := polygons_of(Outlines(*record["footprint"]))[0] if record["footprint"] else whole:
            yield Patch(shape, record["warnings"])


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
        final = held[is_final].shifted(*np.negative(grid.offset)).scaled(*np.reciprocal(grid.scale))
        final = final.clipped(grid.size_wh)
        yield final[final.areas > 0]
        held = held[~is_final]
