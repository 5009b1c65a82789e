"""Which bands or pages of a TIFF are the photo, and which of its pixels are masked."""

import contextlib
import itertools
import logging
import re
from typing import IO, Any, NamedTuple

import numpy as np
from lxml import etree
from numpy.typing import NDArray
from tifffile.tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from soyops.core.errors import InputError

_COLOURS = ("red", "green", "blue")
_NOT_VISIBLE = re.compile(r"edge|infra|near|far|coastal|therm|(?<![a-z])(nir|ir|swir|lwir)(?![a-z])")
_PILLOW_COMPRESSIONS = {COMPRESSION[name] for name in ("NONE", "LZW", "JPEG", "OJPEG", "PACKBITS", "ADOBE_DEFLATE")}
_MAX_PAGES = 256
_MAX_BYTES_PER_PIXEL = 20  # five bands of floats
_XML = etree.XMLParser(resolve_entities=False, recover=True)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a fault becomes one message of ours


class TiffPhoto(NamedTuple):
    """The arrays are as they are stored, before any turn."""

    bands: list[NDArray[Any]] | None  # grey, or red, green and blue; None for an ordinary photo, which Pillow reads
    alpha: NDArray[Any] | None  # from an alpha band or a mask page
    no_data: float | None
    bits: int
    orientation: int


class _Band(NamedTuple):
    page: TiffPage
    sample: int
    name: str  # what a person or a program called it
    role: str  # what TIFF or GDAL marks it as: a colour, "alpha" or ""


def read_tiff(stream: IO[bytes], name: str, max_pixels: int, first_page_only: bool = False) -> TiffPhoto:
    with TiffFile(stream, offset=0) as tiff:
        every = [page.aspage() for page in itertools.islice(tiff.pages, _MAX_PAGES)]
        pages = _full_size_pages(every)
        first = pages[0]
        if first_page_only and not _are_colours(pages, tiff):
            pages = [first]
        for page in pages:
            _require_whole(page, name, max_pixels, tiff.filehandle.size)
        if len(pages) > 1 and not _are_bands(pages):
            raise InputError(f"{name} holds {len(pages)} photos as pages. Save each page as a file of its own.")
        bands = _bands_of_page(first) if len(pages) == 1 else _bands_of_pages(pages, tiff)
        masks = [page for page in every if page.is_mask and _size(page) == _size(first)]
        alphas = [band for band in bands if band.role == "alpha"] + [_Band(page, 0, "", "alpha") for page in masks]
        read: dict[int, NDArray[Any]] = {}

        def samples(band: _Band) -> NDArray[Any]:
            if band.page.offset not in read:
                read[band.page.offset] = _samples(band.page, name)
            return read[band.page.offset][band.sample]

        colours = None
        if first.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) or _is_jpeg(first):
            chosen = _choose_colours(bands, name)
            if first is not every[0] or not _suits_pillow(first, chosen, bands):
                colours = [samples(band) for band in chosen]
        elif first.photometric == PHOTOMETRIC.MINISWHITE and first.dtype == np.uint16:
            colours = [~samples(bands[0])]
        if colours is None and not masks:
            alphas = []  # Pillow reads the alpha band
        alpha = samples(alphas[-1]) if alphas else None
        orientation = int(first.tags.valueof("Orientation", 1))
        return TiffPhoto(colours, alpha, _no_data(first), first.bitspersample, orientation)


def _size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _are_bands(pages: list[TiffPage]) -> bool:
    return all(page.samplesperpixel == 1 and _size(page) == _size(pages[0]) for page in pages)


def _are_colours(pages: list[TiffPage], tiff: TiffFile) -> bool:
    with contextlib.suppress(InputError):
        return _are_bands(pages) and bool(_choose_colours(_bands_of_pages(pages, tiff), ""))
    return False


def _is_jpeg(page: TiffPage) -> bool:
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG


def _full_size_pages(pages: list[TiffPage]) -> list[TiffPage]:
    """Without masks, overviews and thumbnails, which some programs do not mark as such."""
    pictures = [page for page in pages if not page.is_mask and not page.is_reduced] or pages[:1]
    widest = max(page.imagewidth for page in pictures)
    return [page for page in pictures if page.imagewidth > 0.51 * widest]


def _require_whole(page: TiffPage, name: str, max_pixels: int, file_size: int) -> None:
    if page.imagewidth * page.imagelength > max_pixels:
        raise InputError(f"{name} has over {max_pixels:,} pixels. Scale it down or cut it up.")
    if page.nbytes > (limit := max_pixels * _MAX_BYTES_PER_PIXEL):
        raise InputError(f"{name} unpacks to over {limit / 1e6:,.0f} MB. Keep only three bands, or cut it up.")
    if any(start + size > file_size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ValueError("the file is cut short")


def _no_data(page: TiffPage) -> float | None:
    with contextlib.suppress(ValueError):
        return float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    return None


def _elements(xml: str | None, tag: str) -> list[etree._Element]:
    root = etree.fromstring(xml.encode(), _XML) if xml else None
    return [] if root is None else list(root.iter(f"{{*}}{tag}"))


def _bands_of_page(page: TiffPage) -> list[_Band]:
    count = page.samplesperpixel
    roles = dict(enumerate(_COLOURS if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) else ()))
    extras = enumerate(page.extrasamples, count - len(page.extrasamples))
    roles |= {sample: "alpha" for sample, kind in extras if kind}
    names = {}
    for item in _elements(page.tags.valueof("GDAL_METADATA"), "Item"):
        key = (item.get("role") or item.get("name", "")).lower().replace("_", "")
        if item.get("sample", "").isdecimal() and item.text:
            if key in ("description", "bandname"):
                names[int(item.get("sample"))] = item.text
            elif key == "colorinterp":
                roles[int(item.get("sample"))] = item.text.lower()
    for sample, band_name in names.items():
        if band_name.lower() == "alpha":
            roles[sample] = "alpha"
        elif roles.get(sample) == "alpha" and _NOT_VISIBLE.search(band_name.lower()):
            del roles[sample]  # GDAL calls any fourth band of bytes alpha
    return [_Band(page, sample, names.get(sample, ""), roles.get(sample, "")) for sample in range(count)]


def _bands_of_pages(pages: list[TiffPage], tiff: TiffFile) -> list[_Band]:
    listed = (tiff.imagej_metadata or {}).get("Labels") or [
        channel.get("Name", "") for channel in _elements(tiff.ome_metadata, "Channel")
    ]
    if len(listed) != len(pages):
        listed = [page.description if re.fullmatch(r"[^{\n]{,40}", page.description) else "" for page in pages]
    return [
        _Band(page, 0, str(page.tags.valueof("PageName") or _bands_of_page(page)[0].name or other), "")
        for page, other in zip(pages, listed, strict=True)
    ]


def _colour_named(name: str) -> str:
    """`Red`, `R` and `Band 3 red (668 nm)` are red. `Red edge` is not."""
    name = name.strip().lower()
    named = [colour for colour in _COLOURS if name == colour[0] or colour in re.findall("[a-z]+", name)]
    return named[0] if len(named) == 1 and not _NOT_VISIBLE.search(name) else ""


def _choose_colours(bands: list[_Band], name: str) -> list[_Band]:
    """Names come before marks, since many programs mark the first three bands as red, green and blue unasked."""
    light = [band for band in bands if band.role != "alpha"]
    if len(light) == 1:
        return light
    for colours in ([_colour_named(band.name) for band in light], [band.role for band in light]):
        if all(colours.count(colour) == 1 for colour in _COLOURS):
            return [light[colours.index(colour)] for colour in _COLOURS]
    if len(light) == 3 and not any(_NOT_VISIBLE.search(f"{band.name} {band.role}".lower()) for band in light):
        return light
    listed = ", ".join(f"{number} {band.name or 'unnamed'}" for number, band in enumerate(bands[:12], 1))
    if bands[0].page is bands[-1].page:
        noun, command = "bands", "gdal_translate -b R -b G -b B -colorinterp red,green,blue IN.tif OUT.tif"
    else:
        pages = " ".join(f"GTIFF_DIR:{letter}:IN.tif" for letter in "RGB")
        noun = "pages"
        command = (
            f"gdalbuildvrt -separate rgb.vrt {pages} && gdal_translate -colorinterp red,green,blue rgb.vrt OUT.tif"
        )
    raise InputError(
        f"{name} has {len(bands)} {noun} ({listed}), and does not say which are red, green and blue. "
        f"Save those three as a new file with GDAL, which comes with QGIS. "
        f"Put their numbers in place of R, G and B: {command}"
    )


def _suits_pillow(page: TiffPage, chosen: list[_Band], bands: list[_Band]) -> bool:
    """Plain bytes in the usual order, with or without alpha."""
    return (
        (page.bitspersample < 8 or page.dtype == np.uint8)
        and (page.bitspersample < 8 or page.compression in _PILLOW_COMPRESSIONS)
        and (len(chosen) == 1 or page.photometric != PHOTOMETRIC.MINISBLACK)
        and all(ours is theirs for ours, theirs in zip(chosen, bands, strict=False))
        and [band.role for band in bands[len(chosen) :]] in ([], ["alpha"])
        and all(page.extrasamples)
    )


def _samples(page: TiffPage, name: str) -> NDArray[Any]:
    """Samples × height × width."""
    if page.compression not in TIFF.DECOMPRESSORS or page.predictor not in TIFF.UNPREDICTORS:
        raise InputError(
            f"{name} is compressed in a way that cannot be read here. "
            "Run `python -m pip install imagecodecs`, or save it without compression."
        )
    if page.compression == COMPRESSION.JPEG and page.photometric == PHOTOMETRIC.MINISBLACK and page.shaped[-1] == 3:
        page.photometric, page.extrasamples = PHOTOMETRIC.RGB, ()  # or libjpeg takes unmarked bands for YCbCr
    planes = page.asarray(squeeze=False, maxworkers=1)  # separate samples × depth × height × width × joined samples
    return planes[:, 0, ..., 0] if len(planes) > 1 else np.moveaxis(planes[0, 0], -1, 0)
