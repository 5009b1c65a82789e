"""What a caller asks of a mosaic, and whether a source is counted as one. It loads without the `geo` extra."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field, ValidationError

from soyops import geo
from soyops.core.errors import InputError
from soyops.core.schema import Frozen, describe_invalid

MAP_SUFFIXES = (".gpkg", ".geojson", ".html")


class MosaicOptions(Frozen):
    plots: str | None = None  # a map layer, here or in S3
    grid: float | None = Field(default=None, ge=0.05, le=10_000)  # the side of the weed grid's cells, in metres
    model_mm_per_pixel: float | None = Field(default=None, ge=0.0001, le=100_000)

    @classmethod
    def parse(cls, **values: Any) -> "MosaicOptions":
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(f"{describe_invalid(error)}.") from None


class MosaicShards(Frozen):
    """How the prediction pipeline divides a mosaic."""

    options: MosaicOptions
    stamp: str
    grid: str  # a `WindowGrid` in JSON
    edges: list[int]  # each shard's first window, and then their number


def counts_as_mosaic(
    source: str, out: str | None, options: MosaicOptions, for_photos: Mapping[str, Any], notify: Callable[[str], None]
) -> bool:
    """A GeoTIFF is still read as a photo for the options that only photos have, and where the extra is missing."""
    needs = [f"--{name.replace('_', '-')}" for name in options.model_dump(exclude_none=True)]
    needs += [f"--out {out}"] if out and posixpath.splitext(out)[1].lower() in MAP_SUFFIXES else []
    if not geo.is_mosaic(source):
        if needs:
            raise InputError(
                f"{needs[0]} needs an orthomosaic, and {source} is not a GeoTIFF that says where it lies. For photos, "
                "end the output's name with .csv or .json."
            )
        if source.startswith("s3://"):
            raise InputError(f"{source} is not a .tif. For photos in S3, use `soyops pipelines predict`.")
        return False
    needs += [source] if source.startswith("s3://") else []
    if given := [name for name, value in for_photos.items() if value]:
        if needs:
            raise InputError(f"--{given[0]} is for photos, and does not go with {needs[0]}. Leave it out.")
        return False
    if not (needs or geo.is_installed()):
        notify(f"{source} is read as a plain photo. For any size, plots and maps, run `{geo.INSTALL}`.")
        return False
    geo.require_installed()
    return True
