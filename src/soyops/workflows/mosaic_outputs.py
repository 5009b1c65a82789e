"""Where a mosaic's results go: one file, a few side by side, or a folder with every kind. Here or in S3."""

import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from soyops.core.errors import InputError
from soyops.core.outputs import OutputKind
from soyops.core.text import some
from soyops.reports.field_map import FIELD_MAP, render_field_map
from soyops.reports.predictions import AnswersJson, CountsCsv
from soyops.reports.survey_files import GEOJSON, GEOPACKAGE, SurveyFiles, added_layers
from soyops.storage.services import store_at


class _File(NamedTuple):
    kind: OutputKind
    write: Callable[[SurveyFiles, Path], None]


def _in_pieces(kind: OutputKind, render: Callable[[SurveyFiles], Iterable[bytes]]) -> _File:
    def write(files: SurveyFiles, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(render(files))

    return _File(kind, write)


def _geojson(layer: str) -> _File:
    return _in_pieces(GEOJSON, lambda files: files.geojson(layer))


_BY_SUFFIX = {
    ".csv": _in_pieces(CountsCsv.kind, SurveyFiles.csv),
    ".json": _in_pieces(AnswersJson.kind, SurveyFiles.json),
    ".gpkg": _File(GEOPACKAGE, SurveyFiles.geopackage),
    ".geojson": _geojson("detections"),
    ".html": _in_pieces(FIELD_MAP, lambda files: [render_field_map(files).encode(errors="replace")]),
}
_IN_A_FOLDER = ("counts.csv", "field.gpkg", "map.html")


class MosaicOutputs:
    def __init__(self, out: str, has_plots: bool, format: str | None = None) -> None:
        """`format` stands for the suffix."""
        (stem, suffix), (self._folder, name) = posixpath.splitext(out), posixpath.split(out)
        suffix = f".{format}" if format else suffix.lower()
        if not suffix or (not format and Path(out).is_dir()):
            self._folder, self._files = out, {name: _BY_SUFFIX[Path(name).suffix] for name in _IN_A_FOLDER}
        elif suffix in _BY_SUFFIX:
            self._files = {name: _BY_SUFFIX[suffix]}
        else:
            raise InputError(f"{out}: end the name with {', '.join(_BY_SUFFIX)}, or name a folder to get all kinds.")
        if suffix == ".geojson":  # which holds one layer
            layers = ["plots"] * has_plots + ["weed_grid"]
            self._files |= {f"{posixpath.basename(stem)}.{layer}.geojson": _geojson(layer) for layer in layers}

    @property
    def places(self) -> list[str]:
        return [posixpath.join(self._folder, name) for name in self._files]

    @property
    def has_grid(self) -> bool:
        return any(file.kind in (GEOPACKAGE, GEOJSON, FIELD_MAP) for file in self._files.values())

    def require_replaceable(self, inputs: Iterable[str] = ()) -> None:
        read = {os.path.realpath(one) for one in inputs}
        for place, (name, file) in zip(self.places, self._files.items(), strict=True):
            if os.path.realpath(place) in read:
                raise InputError(f"{place} is also an input, so it is not replaced. Give the output another name.")
            if place.startswith("s3://"):
                file.kind.require_earlier_output(place, store_at(self._folder).read(name))
                continue
            file.kind.require_replaceable(Path(place))
            if Path(f"{place}-wal").exists():  # SQLite would apply it to the new file
                raise InputError(f"{place} is open in QGIS or another program. Close it there, or choose another name.")
            if file.kind is GEOPACKAGE and (added := added_layers(Path(place))):
                raise InputError(
                    f"{place} also holds {some(added)}, which would be lost. Give the output another name."
                )

    def write(self, files: SurveyFiles) -> None:
        """Each file appears whole."""
        self.require_replaceable()  # again, since hours may have passed
        if not (is_remote := self._folder.startswith("s3://")):
            Path(self._folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", None if is_remote else Path(self._folder)) as scratch:
            for name, file in self._files.items():
                file.write(files, partial := Path(scratch, f"output{Path(name).suffix.lower()}"))
                if is_remote:
                    store_at(self._folder).write(name, partial.read_bytes())
                    partial.unlink()
                else:
                    partial.replace(Path(self._folder, name))
