"""What was found in a mosaic: in all, in each plot, and in each cell of a grid."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.geo.ground import Ground
from soyops.geo.layers import Layer
from soyops.geo.shapes import shapes_of
from soyops.inference.checks import PhotoWarning
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.inference.regions import Cover, Tally
from soyops.inference.totals import count_totals
from soyops.inference.windows import Record, WindowGrid, joined_objects, patches

_USUAL_CELLS, _MAX_CELLS = 100_000, 500_000
_WHOLLY_SEEN, _UNSEEN = 0.98, 0.005
_DOUBTED_SHARE = 0.2  # of a plot or a mosaic; a road or a headland is unlike the training photos too
_FAULTS = {
    "blank": "is blank",
    "dark": "is too dark",
    "overexposed": "is overexposed",
    "blurred": "is blurred",
    "low_resolution": "has too little detail",
    "scale": "shows things at another size than the training photos",
    "unfamiliar": "is unlike the training photos",
}


@dataclass(frozen=True, repr=False)
class RegionCount(Prediction):
    """An answer for a polygon. Its objects are counted, and are not held."""

    own_counts: dict[str, int] = field(default_factory=dict)
    own_totals: dict[str, Any] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self.own_counts)

    @property
    def totals(self) -> dict[str, Any]:
        return dict(self.own_totals)

    @property
    def has_intervals(self) -> bool:
        """Its count is like a sum over photos."""
        return super().has_intervals and bool(self.count_errors and self.count_errors.holds_for_sums)

    @property
    def is_seen(self) -> bool:
        return self.own_totals["seen"] > 0


def plot_names(plots: Layer) -> list[str]:
    """By the first attribute that tells the plots apart, or else by number."""
    columns = ([row[name] for row in plots.properties] for name in plots.properties[0])
    distinct = (one for one in columns if len(set(one) - {None}) == len(one) and not isinstance(one[0], float))
    return list(map(str, next(distinct, range(1, len(plots) + 1))))


def require_on_mosaic(plots: Layer, ground: Ground, plots_file: str, mosaic: str) -> None:
    whole = shapely.box(0, 0, *ground.size_wh)
    if not shapely.area(shapely.intersection(whole, plots.shapes)).any():
        metres = shapely.distance(whole, plots.shapes).min() * ground.mm_per_pixel / 1000
        away = f"{metres / 1000:,.0f} km" if metres > 5000 else f"{metres:,.0f} m"
        raise InputError(
            f"None of the plots in {plots_file} lies on {mosaic}: the nearest is {away} away. Check that they are of "
            "this field, that their file states its coordinate system, and that longitude comes before latitude."
        )


@dataclass(frozen=True)
class Cells:
    """Squares on the ground, in rows along the mosaic's pixels."""

    metres: float
    size_wh: tuple[float, float]  # of one, in pixels
    shape: tuple[int, int]  # rows and columns

    @classmethod
    def over(cls, ground: Ground, metres: float | None) -> "Cells":
        """By default a metre wide, or more where that would make too many."""

        def of(side: float) -> "Cells":
            width, height = (side / pixel for pixel in ground.pixel_metres)
            rows, columns = (math.ceil(round(one, 6)) for one in np.divide(ground.size_wh, (width, height))[::-1])
            return cls(side, (width, height), (max(1, rows), max(1, columns)))

        sides = (first * 10.0**power for power in itertools.count() for first in (1, 2, 5))
        cells = of(metres) if metres else next(one for one in map(of, sides) if math.prod(one.shape) <= _USUAL_CELLS)
        if (count := math.prod(cells.shape)) > _MAX_CELLS:
            raise InputError(f"A grid of {metres:g} m has {count:,} cells, and the limit is {_MAX_CELLS:,}. Widen it.")
        return cells

    @property
    def shapes(self) -> np.ndarray:
        rows, columns = np.indices(self.shape).reshape(2, -1)
        width, height = self.size_wh
        return np.asarray(shapely.box(columns * width, rows * height, (columns + 1) * width, (rows + 1) * height))


class Survey:
    """`records` can be read again and again, so that no more than a row of windows is held at a time."""

    def __init__(
        self,
        place: str,
        ground: Ground,
        grid: WindowGrid,
        records: Iterable[Record],
        detector: Detector,
        plots: Layer | None,
        cells: Cells | None,
        intervals: bool,
    ) -> None:
        self.ground, self.grid, self.records, self.plots, self.cells = ground, grid, records, plots, cells
        self.classes, self.roles = detector.classes, detector.identity.roles
        self.plot_names = plot_names(plots) if plots else []
        self._pixel_area = math.prod(ground.pixel_metres)
        outlined = detector.identity.outlined
        has_outlines = any(record.get("outlines") for record in records)
        self._outlined = () if not has_outlines else self.classes if outlined is None else outlined
        across, down = ground.pixel_metres
        photo_area = detector.bundle.manifest.processing.image_size**2 / math.prod(grid.scale) * self._pixel_area
        self._empty = Prediction(
            place,
            ground.size_wh,
            self.classes,
            Boxes(),
            self.roles,
            ground.size_wh[0] * ground.mm_per_pixel / 1000,
            waived={name: why for name, why in detector.identity.waived.items() if name in self.classes},
            count_errors=replace(detector.count_errors, photo_square_metres=photo_area) if intervals else None,
            to_mm=None if across == down else np.diag([1000 * across, 1000 * down, 1]),  # as in degrees
        )
        self._whole = Tally(np.array([shapely.box(0, 0, *ground.size_wh)]), len(self.classes))
        self._plots = Tally(plots.shapes, len(self.classes)) if plots else None
        self._cells = Tally(cells.shapes, len(self.classes)) if cells else None
        self._add_up([one for one in (self._whole, self._plots, self._cells) if one])

    def _add_up(self, tallies: list[Tally]) -> None:
        for patch, tally in ((patch, tally) for patch in patches(self.grid, self.records) for tally in tallies):
            tally.add_ground(patch)
        every, weeds = range(len(self.classes)), self.roles.weeds(self.classes)
        covers = {"cover": Cover(every)}
        if weeds is not None:
            weed_ids = [self.classes.index(name) for name in weeds]
            covers["crop_cover"] = Cover([one for one in every if one not in weed_ids])
            covers["weed_cover"] = Cover(weed_ids)
            if self._outlined and set(weeds) <= set(self._outlined):
                covers["weed_outline_cover"] = Cover(weed_ids)
        for boxes in self.objects():
            shapes = dict.fromkeys(covers, shapes_of(boxes))
            if weeds is not None and boxes.outlines is not None:  # as for a photo, this one is always of the boxes
                shapes["weed_cover"] = shapes_of(boxes.replace(outlines=None))
            added = {name: covers[name].added_by(boxes, own) for name, own in shapes.items()}
            for tally in tallies:
                is_grid = tally is self._cells
                tally.add_objects(boxes, {name: one for name, one in added.items() if "weed" in name or not is_grid})

    def objects(self) -> Iterator[Boxes]:
        return joined_objects(self.grid, self.records)

    def detections(self) -> Iterator[tuple[Boxes, list[dict[str, Any]]]]:
        """As a photo's answer lists them, with the name of each one's plot."""
        for boxes in self.objects():
            rows = replace(self._empty, boxes=boxes).detections
            if self._plots:
                objects, plots = (one[::-1].tolist() for one in self._plots.homes(boxes))
                homes = {one: self.plot_names[plot] for one, plot in zip(objects, plots, strict=True)}
                rows = [row | {"plot": homes.get(place, "")} for place, row in enumerate(rows)]
            yield boxes, rows

    @cached_property
    def whole(self) -> RegionCount:
        return self._count(self._whole, 0)

    @cached_property
    def per_plot(self) -> list[RegionCount]:
        if not (tally := self._plots):
            return []
        counts = []
        for row in range(len(tally.regions)):
            count, warnings = self._count(tally, row), []
            if not count.is_seen:
                warnings.append(PhotoWarning("not_seen", "The mosaic does not show this plot, so it has no counts."))
            elif (seen := count.own_totals["seen"]) < _WHOLLY_SEEN:
                message = f"The mosaic shows only {seen:.0%} of this plot. Its counts and densities are of that part."
                warnings.append(PhotoWarning("partly_seen", message))
            if tally.overlapping[row]:
                warnings.append(PhotoWarning("overlap", "It overlaps another plot, and each counts what they share."))
            counts.append(replace(count, warnings=(*warnings, *count.warnings)))
        return counts

    def _count(self, tally: Tally, row: int) -> RegionCount:
        counts, seen = dict(zip(self.classes, tally.counts[row].tolist(), strict=True)), float(tally.seen[row])
        share = min(1.0, seen / tally.regions[row].area)
        if share < _UNSEEN and tally is self._plots:
            seen = share = 0
        covers = {name: round(min(1.0, float(areas[row]) / (seen or 1)), 6) for name, areas in tally.covered.items()}
        totals = count_totals(counts, self.roles, covers, seen * self._pixel_area) | {"seen": round(share, 4)}
        doubts = {kind: areas[row] / seen for kind, areas in tally.doubted.items() if seen}
        warnings = tuple(
            PhotoWarning(kind, f"About {part:.0%} of it {_FAULTS[kind]}, so its counts may be wrong.")
            for kind, part in doubts.items()
            if part > _DOUBTED_SHARE * max(doubts.values()) and sum(doubts.values()) > _DOUBTED_SHARE
        )
        known = {one.name: getattr(self._empty, one.name) for one in fields(Prediction)}
        return replace(RegionCount(**known, own_counts=counts, own_totals=totals), warnings=warnings)

    def cell_columns(self) -> dict[str, np.ndarray]:
        """For every cell, row by row. Where the crop is not known, every object stands for a weed."""
        assert self._cells
        assert self.cells
        tally, weeds = self._cells, self.roles.weeds(self.classes)
        count = tally.counts[:, [weeds is None or name in weeds for name in self.classes]].sum(axis=1)
        seen, noun = np.maximum(tally.seen, 1e-9), "objects" if weeds is None else "weeds"
        return {
            noun: count,
            f"{noun}_per_square_metre": (count / seen / self._pixel_area).round(3),
            **{name: np.minimum(1, areas / seen).round(6) for name, areas in tally.covered.items()},
            "seen": (tally.seen / math.prod(self.cells.size_wh)).round(4),
        }
