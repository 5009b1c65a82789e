"""An orthomosaic on a disk or in S3, read window by window."""

import itertools
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from soyops.core.errors import InputError
from soyops.core.files import file_stamp, require_file
from soyops.core.images import DecodedImage, Levels, from_bands, gain_for, stated_gain
from soyops.geo.ground import Ground
from soyops.geo.s3 import s3_access

Span = tuple[int, int]  # the first pixel, and the one after the last
Bands = NDArray[Any]  # height × width × the colours, and then the mask if there is one

_CACHE_BYTES = 32 << 20  # left alone, GDAL keeps a twentieth of the machine's memory
_SLAB_BYTES = 16 << 20
_COLOURS = ("red", "green", "blue")
_SAMPLE_ROWS = (8, 4, 12, 2, 6, 10, 14, 0, 16, 1, 3, 5, 7, 9, 11, 13, 15)  # in sixteenths of the height
_SAMPLES_A_ROW, _SAMPLE_SIDE = 3, 256


class Window(NamedTuple):
    """As it was read. Whoever makes it a picture may do so in another thread."""

    bands: Bands
    mosaic: "Mosaic"

    def image(self) -> DecodedImage | None:
        """None if it holds no data."""
        return self.mosaic.picture_of(self.bands)


@contextmanager
def open_mosaic(place: str) -> Iterator["Mosaic"]:
    """Read it only in the thread that opened it."""
    is_remote = place.startswith("s3://")
    if not is_remote:
        require_file(place)
    stamp, options = s3_access(place) if is_remote else (file_stamp(place), {})
    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=not is_remote, **options))
        with _explained(place), warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            # Only as a TIFF, since other formats can refer to other files and hosts.
            raster = stack.enter_context(rasterio.open(place if is_remote else Path(place).absolute(), driver="GTiff"))
        yield Mosaic(place, stamp, raster)


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        remedy = "Check the connection, and run the same command again." if "://" in place else "Copy it again."
        raise InputError(f"{place} cannot be read: it is damaged, cut short or not a GeoTIFF. {remedy}") from error


class Mosaic:
    def __init__(self, place: str, stamp: str, raster: Any) -> None:
        if not raster.crs or raster.transform.is_identity or raster.transform.is_degenerate:
            raise InputError(f"{place} does not say where it lies. Export it as a GeoTIFF with a coordinate system.")
        self.place, self.stamp, self._raster = place, stamp, raster
        self.size_wh: tuple[int, int] = raster.width, raster.height
        self.ground = Ground(raster.crs, raster.transform, self.size_wh)
        kinds = raster.colorinterp
        self._alpha = [kinds.index(ColorInterp.alpha) + 1] if ColorInterp.alpha in kinds else []
        self._has_mask = raster.mask_flag_enums[0] == [MaskFlags.per_dataset] and not self._alpha
        self._colours, self._palette = self._colour_bands(), None
        if kinds[0] == ColorInterp.palette:
            self._palette = np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)
        self._levels = Levels(raster.nodata, gain=1)
        if raster.nodata is None and not (self._alpha or self._has_mask):
            self._levels = Levels(self._blank_corner(), gain=1)
        if raster.dtypes[0] != "uint8" and self._palette is None:
            self._levels = self._levels._replace(gain=self._gain())

    def _colour_bands(self) -> list[int]:
        """By their names, since a multispectral camera puts blue first."""
        raster = self._raster
        described = [(text or "").strip().lower() for text in raster.descriptions]
        for names in (described, [kind.name for kind in raster.colorinterp]):
            if set(_COLOURS) <= set(names):
                return [names.index(colour) + 1 for colour in _COLOURS]
        bands = [band for band in raster.indexes if band not in self._alpha]
        if len(bands) > 4 or "complex" in raster.dtypes[0]:
            raise InputError(
                f"{self.place} has {len(bands)} bands, and does not say which are red, green and blue. Export those "
                "three, as with `gdal_translate -b 3 -b 2 -b 1 IN OUT`."
            )
        return bands[:3] if len(bands) >= 3 else bands[:1]

    def _blank_corner(self) -> float | None:
        """Some programs fill what lies around the field with black or white, and declare no value for no data."""
        columns, rows = (((0, min(8, side)), (max(0, side - 8), side)) for side in self.size_wh)
        for column, row in itertools.product(columns, rows):
            corner = self._read(column, row, 1)
            if corner.min() == corner.max() and corner.max() in (0, 255, 65535):
                return float(corner.max())
        return None

    def _gain(self) -> float:
        """One for the whole mosaic, so that every window has the same light."""
        if stated := stated_gain(int(self._raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))):
            return stated
        parts = []
        for window in itertools.islice(self.samples(_SAMPLE_SIDE), 12):
            image = window.image()
            assert image
            colours = window.bands[..., : len(self._colours)]
            parts.append(colours if image.valid is None else np.where(image.valid[..., None], colours, 0))
        return gain_for(list(np.moveaxis(np.vstack(parts), -1, 0))) if parts else 1.0

    def picture_of(self, bands: Bands) -> DecodedImage | None:
        count = len(self._colours)
        alpha = bands[..., count] if bands.shape[2] > count else None
        is_rgba = bands.shape[2] == 4 and bands.dtype == np.uint8  # which OpenCV copies ten times faster
        colours = cv2.cvtColor(bands, cv2.COLOR_RGBA2RGB) if is_rgba else bands[..., :count]
        return from_bands(colours, alpha, self._levels, self._palette)

    def samples(self, side: int, step: int = 1) -> Iterator[Window]:
        """Squares from all over the mosaic that are mostly data, always the same ones."""
        (width, height), (across, down) = self.size_wh, (min(side, length) for length in self.size_wh)
        for place, top in enumerate(dict.fromkeys((height - down) * row // 16 for row in _SAMPLE_ROWS)):
            count = min(9, width // across)
            lefts = [round((width - across) * (one + 0.5) / count) for one in range(count)]
            windows = self.row((top, top + down), [(left, left + across) for left in lefts], step)
            filled = [one for one in windows if (image := one.image()) and _share_of_data(image) > 0.6]
            stride = math.ceil(len(filled) / _SAMPLES_A_ROW) or 1
            yield from filled[place % stride :: stride]

    def row(self, rows: Span, columns: Sequence[Span], step: int = 1) -> Iterator[Window]:
        """Windows side by side. `step` averages that many pixels each way into one, from overviews if there are any."""
        is_cached = (rows[1] - rows[0]) * self._line_bytes < _CACHE_BYTES / 2
        if self._raster.block_shapes[0][1] < self.size_wh[0] or is_cached or len(columns) < 2:
            return (Window(self._read(span, rows, step), self) for span in columns)
        return self._row_of_strips(rows, columns, step)

    @cached_property
    def _line_bytes(self) -> int:
        return self.size_wh[0] * self._raster.count * np.dtype(self._raster.dtypes[0]).itemsize

    def _row_of_strips(self, rows: Span, columns: Sequence[Span], step: int) -> Iterator[Window]:
        """A file without tiles decodes only in whole lines. They are decoded once, and wait in a temporary file."""
        height = step * max(1, _SLAB_BYTES // self._line_bytes // step)
        pieces: list[list[int]] = [[] for _ in columns]  # where each begins in the file
        with tempfile.TemporaryFile() as waiting:
            for top in range(*rows, height):
                slab = self._read((0, self.size_wh[0]), (top, min(top + height, rows[1])), step)
                for (left, right), starts in zip(columns, pieces, strict=True):
                    starts.append(waiting.tell())
                    np.save(waiting, np.ascontiguousarray(slab[:, left // step : math.ceil(right / step)]))
            for starts in pieces:
                parts = []
                for start in starts:
                    waiting.seek(start)
                    parts.append(np.load(waiting))
                yield Window(np.vstack(parts), self)

    def _read(self, columns: Span, rows: Span, step: int) -> Bands:
        shape = tuple(math.ceil((end - start) / step) for start, end in (rows, columns))
        indexes = self._colours + self._alpha
        bands = np.empty((*shape, len(indexes) + self._has_mask), self._raster.dtypes[0])
        method = Resampling.average if self._palette is None else Resampling.nearest
        with _explained(self.place):
            out = bands[..., : len(indexes)].transpose(2, 0, 1)
            self._raster.read(indexes, out=out, window=(rows, columns), resampling=method)
            if self._has_mask:
                bands[..., -1] = self._raster.read_masks(1, out_shape=shape, window=(rows, columns))
        return bands


def _share_of_data(image: DecodedImage) -> float:
    return 1.0 if image.valid is None else float(image.valid[::4, ::4].mean())
