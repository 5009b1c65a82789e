"""Georeferenced files: orthomosaics and map layers. Only this module loads without the `geo` extra."""

import importlib.util
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.files import why_not_a_file

_LIBRARIES = ("rasterio", "pyogrio", "shapely", "jinja2")
# By their own names, since asking for the extra would bring torch to a field terminal.
INSTALL = f"python -m pip install {' '.join(_LIBRARIES)}"
LAYER_SUFFIXES = (".gpkg", ".geojson", ".shp", ".json", ".zip")
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".gtiff")
_PLACEMENT_TAGS = {33550, 34264}  # GeoTIFF's pixel scale, and its transformation


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _LIBRARIES))


def require_installed() -> None:
    if not is_installed():
        raise InputError(f"Orthomosaics and map layers need the libraries of the `geo` extra. Run `{INSTALL}`.")


def is_mosaic(place: str | Path) -> bool:
    """Whether it is a TIFF that says where it lies. One in S3 is taken to."""
    path = Path(place)
    if path.suffix.lower() not in _TIFF_SUFFIXES:
        return False
    if str(place).startswith("s3://"):
        return True
    if why_not_a_file(path):
        return False
    if Path(f"{path}.aux.xml").is_file() and path.with_suffix(".tfw").is_file():
        return True
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.is_geotiff and not _PLACEMENT_TAGS.isdisjoint(tiff.pages.first.tags.keys())
    except Exception:  # the image decoder says what is wrong with it
        return False
