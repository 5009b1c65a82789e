"""Counts per plot, speed and memory on the potato tiles joined into their field. docs/mosaics.md has the method.

python benchmarks/orthomosaic.py POTATO WORKSPACE [--parts counts size peer] [--peer-venv VENV] [--keep DIR]

The workspace's version 1 must not have learned from columns 13 and 14.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import rasterio
import shapely
from affine import Affine
from measuring import SOYOPS, Measured, measure
from scipy.sparse import csgraph

from soyops.core.images import decode_image
from soyops.core.text import table
from soyops.workspace.context import Context

PARTS = ("counts", "size", "peer")
TILE, COLUMNS, ROWS, HELD_OUT = 640, 15, 10, 13
METRES, EAST, NORTH, SYSTEM = 0.002, 500_000, 4_400_000, "EPSG:32650"  # made up, since the tiles have no place
# No data to the left and above. It moves the windows over the same pixels.
MARGINS = ((0, 0), (97, 0), (0, 211), (331, 458), (563, 149))
Row = list[str]


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.workspace = options, folder, options.workspace.resolve()
        self.model = f"{Context.open(self.workspace).model_name}:1"

    @cached_property
    def field(self) -> np.ndarray:
        def tile(column: int, row: int) -> np.ndarray:
            return decode_image(self.options.potato / f"tile_{column}_{row}.jpg").pixels

        return np.hstack([np.vstack([tile(column, row) for row in range(ROWS)]) for column in range(COLUMNS)])

    def plants(self) -> list[tuple[str, float, float]]:
        """Each one's class and centre. The pieces of a plant that is labelled in several tiles are joined."""
        labels, tiles, shapes = [], [], []
        for file in sorted(self.options.potato.glob("tile_*.json")):
            corner = np.array(file.stem.split("_")[1:], int) * TILE
            for shape in json.loads(file.read_text())["shapes"]:
                labels.append(shape["label"])
                tiles.append(file.stem)
                shapes.append(shapely.Polygon(corner + shape["points"]).buffer(0))
        grown, names, homes = shapely.buffer(shapes, 3), np.array(labels), np.array(tiles)
        meets = shapely.intersects(grown[:, None], grown) & (names[:, None] == names) & (homes[:, None] != homes)
        count, plant_of = csgraph.connected_components(meets)
        boxes = (shapely.total_bounds(np.array(shapes)[plant_of == plant]) for plant in range(count))
        return [(names[plant_of == at][0], *(box[:2] + box[2:]) / 2) for at, box in enumerate(boxes)]

    def write(self, name: str, pixels: np.ndarray, corner: tuple[int, int], **layout: Any) -> Path:
        with self.created(name, pixels.shape[1], len(pixels), corner, **layout) as raster:
            raster.write(pixels.transpose(2, 0, 1))
        return self.folder / name

    def created(self, name: str, width: int, height: int, corner: tuple[int, int] = (0, 0), **layout: Any) -> Any:
        place = Affine(METRES, 0, EAST + corner[0] * METRES, 0, -METRES, NORTH - corner[1] * METRES)
        size = {"width": width, "height": height, "count": 3, "dtype": "uint8"}
        return rasterio.open(self.folder / name, "w", "GTiff", crs=SYSTEM, transform=place, **size, **layout)

    def repeated(self, megapixels: float) -> Path:
        """The field again and again, twice as wide as high, in tiles of JPEG as a drone's software writes them."""
        path, height = self.folder / f"field-{megapixels:g}.tif", round(math.sqrt(megapixels * 1e6 / 2))
        if not path.exists():
            layout: dict[str, Any] = {"tiled": True, "blockxsize": 512, "blockysize": 512}
            layout |= {"compress": "jpeg", "photometric": "ycbcr"}
            with self.created("partial.tif", 2 * height, height, bigtiff="yes", jpeg_quality=90, **layout) as raster:
                wrapped = np.pad(self.field, ((0, 512), (0, 512), (0, 0)), "wrap").transpose(2, 0, 1)
                for _, window in raster.block_windows(1):
                    top, left = window.row_off % (ROWS * TILE), window.col_off % (COLUMNS * TILE)
                    raster.write(wrapped[:, top : top + window.height, left : left + window.width], window=window)
            (self.folder / "partial.tif").rename(path)
        return path

    def plots(self, rectangles: list[tuple[int, int, int, int]]) -> Path:
        shapes = shapely.transform(shapely.box(*np.transpose(rectangles)), lambda at: at * (METRES, -METRES))
        shapes = shapely.transform(shapes, lambda at: np.add(at, (EAST, NORTH)))
        features = [
            {"type": "Feature", "properties": {"plot": number}, "geometry": shapely.geometry.mapping(shape)}
            for number, shape in enumerate(shapes, 1)
        ]
        system = {"type": "name", "properties": {"name": SYSTEM}}
        path = self.folder / "plots.geojson"
        path.write_text(json.dumps({"type": "FeatureCollection", "crs": system, "features": features}))
        return path

    def predict(self, mosaic: Path, *options: Any) -> Measured:
        chosen = ["--model", self.model, "--model-mm-per-pixel", 1000 * METRES]
        return measure([*SOYOPS, "predict", mosaic, *chosen, *options], self.workspace)

    def counts(self) -> list[Row]:
        """Each held-out strip is divided into plots. The windows are moved over the strips, and over the field."""
        left, height = HELD_OUT * TILE, self.options.plot_tiles * TILE
        rectangles = [
            (x, y, x + TILE, y + height)
            for x in range(left, COLUMNS * TILE, TILE)
            for y in range(0, ROWS * TILE, height)
        ]
        plots, plants = self.plots(rectangles), self.plants()
        totals: dict[str, list[int]] = {"held-out strips": [], "whole field": []}
        for (name, own), first in zip(totals.items(), (left, 0), strict=True):
            for x, y in MARGINS:
                padded = np.pad(self.field[:, first:], ((y, 0), (x, 0), (0, 0)))
                mosaic = self.write("moved.tif", padded, (first - x, -y), tiled=True, nodata=0)
                answer = self.predict(mosaic, "--plots", plots, "--json").json
                own.append(sum(answer["images"][0]["counts"].values()))
                if name == "whole field" and not (x or y):
                    found = [plot["counts"] for plot in answer["plots"]]
        rows = []
        for number, (box, counts) in enumerate(zip(rectangles, found, strict=True), 1):
            inside = [label for label, x, y in plants if box[0] <= x < box[2] and box[1] <= y < box[3]]
            pairs = {name: (count, inside.count(name)) for name, count in counts.items()}
            pairs["all"] = sum(counts.values()), len(inside)
            shown = (
                f"{name} {ours} of {true} ({ours / max(true, 1) - 1:+.0%})" for name, (ours, true) in pairs.items()
            )
            rows.append([f"Plot {number}, counted of labelled", "; ".join(shown)])
        for name, own in totals.items():
            change = max(abs(total / own[0] - 1) for total in own)
            rows.append([f"Totals with the windows moved, {name}", f"{own}; at most {change:.1%} from the first"])
        return rows

    def timed(self, megapixels: float, *options: str) -> Measured:
        """With a plot for every 2 × 5 m, and every kind of file."""
        with rasterio.open(mosaic := self.repeated(megapixels)) as raster:
            corners = [(x, y) for x in range(0, raster.width, 1000) for y in range(0, raster.height, 2500)]
        plots = self.plots([(x, y, x + 1000, y + 2500) for x, y in corners])
        return self.predict(mosaic, "--plots", plots, "--out", self.folder / "results", *options)

    @cached_property
    def small(self) -> Measured:
        return self.timed(self.options.megapixels / 10)

    @cached_property
    def large(self) -> Measured:
        return self.timed(self.options.megapixels)

    def size(self) -> list[Row]:
        megapixels = self.options.megapixels
        runs = {megapixels / 10: self.small, megapixels: self.large}
        return [
            *(
                [f"{size:g} megapixels", f"{run.seconds:.1f} s, {size / run.seconds:.1f} MP/s, {run.megabytes:.0f} MB"]
                for size, run in runs.items()
            ),
            ["Ten times the pixels take", f"{self.large.seconds / self.small.seconds:.1f} times as long"],
        ]

    def peer(self) -> list[Row]:
        """Our time is the whole command's, on the small mosaic. The peer's leaves out its start and a first call."""
        (config := self.folder / "peer" / "Ultralytics").mkdir(parents=True, exist_ok=True)
        # With a font of this name at hand, the peer downloads none.
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), config / "Arial.ttf")
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(config.parent))
        megapixels, size = self.options.megapixels / 10, self.options.peer_megapixels
        runs = {"SoyOps": self.small, "SoyOps, boxes only like the peer": self.timed(megapixels, "--no-outlines")}
        ours = {name: megapixels / run.seconds for name, run in runs.items()}
        os.environ.pop("GOMP_SPINCOUNT")  # ours sets it again, and the peer keeps its own default
        os.environ.pop("OMP_NUM_THREADS", None)
        script = Path(__file__).resolve().with_name("peer_sahi.py")
        command = [
            self.options.peer_venv.absolute() / "bin/python",
            script,
            self.repeated(size),
            self.options.potato.resolve(),
        ]
        theirs = {form: size / seconds for form, seconds in measure(command, config.parent).json.items()}
        rows = [[f"SAHI with YOLO26n, {form}", f"{rate:.1f} MP/s"] for form, rate in theirs.items()]
        best = max(theirs.values())
        return [*rows, *([name, f"{rate:.1f} MP/s, {rate / best:.1f} times its best"] for name, rate in ours.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("potato", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peer-venv", type=Path, help="with ultralytics, openvino, nncf and sahi")
    parser.add_argument("--keep", type=Path, help="a folder for the mosaics and the peer's models, to use them again")
    parser.add_argument("--megapixels", type=float, default=2000, help="of the large mosaic; the small has a tenth")
    parser.add_argument("--peer-megapixels", type=float, default=30)
    parser.add_argument("--plot-tiles", type=int, default=5, choices=(1, 2, 5, 10), help="a plot's length")
    options = parser.parse_args()
    if "peer" in options.parts and not options.peer_venv:
        parser.error("the part `peer` needs --peer-venv")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, folder)
        for part in options.parts:
            print(table([part.capitalize(), "Measured"], getattr(benchmark, part)()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
