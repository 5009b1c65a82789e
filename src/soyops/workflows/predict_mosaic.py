"""Counting in an orthomosaic, from the checks before the work to the files after it."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soyops.core.errors import InputError
from soyops.core.files import STATE_FOLDER, user_cache
from soyops.core.provenance import source_hash
from soyops.core.text import counted, some
from soyops.geo.layers import Layer, file_and_layer, read_layer
from soyops.geo.mosaic import Mosaic, open_mosaic
from soyops.inference.detector import Detector
from soyops.inference.journal import UNFINISHED, journal_beside, resumable
from soyops.inference.mosaic_scale import photo_span
from soyops.inference.options import PredictOptions
from soyops.inference.survey import Cells, Survey, plot_names, require_on_mosaic
from soyops.inference.windows import Record, WindowGrid, detect_windows
from soyops.reports.counts_table import for_screen
from soyops.reports.survey_files import SurveyFiles
from soyops.reports.trial import Trial
from soyops.workflows.mosaic_outputs import MosaicOutputs
from soyops.workflows.mosaic_request import MosaicOptions
from soyops.workspace.context import Context

Notify = Callable[[str], None]
_SECONDS_BETWEEN_NOTES = 30


class MosaicResults:
    """It is read as a `Results` of photos is."""

    def __init__(self, files: SurveyFiles) -> None:
        self._files, self.survey, self.trial = files, files.survey, files.trial
        self.noun = "plot" if self.survey.plots else "mosaic"
        self.failures: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.survey.plot_names) or 1

    def render(self, name: str) -> Iterator[bytes]:
        return {"csv": self._files.csv, "json": self._files.json}[name]()

    def rows(self) -> Iterator[dict[str, Any]]:
        return iter(self._files.rows())

    def table(self) -> tuple[list[str], list[list[str]]]:
        left_out = ("file", " per m²") if self.survey.plots else ()
        return for_screen({key: row[key] for key in row if not key.endswith(left_out)} for row in self.rows())

    def plots_by_warning(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, count in zip(self.survey.plot_names, self.survey.per_plot, strict=True):
            for warning in count.warnings:
                names[warning.kind].append(name)
        return names

    def warnings(self) -> list[str]:
        lines = [f"Warning ({one.kind}) for the mosaic: {one.message}" for one in self.survey.whole.warnings]
        counts = dict(zip(self.survey.plot_names, self.survey.per_plot, strict=True))
        for kind, names in self.plots_by_warning().items():
            first = next(one.message for one in counts[names[0]].warnings if one.kind == kind)
            lines += [
                f"Warning ({kind}) for {counted(len(names), 'plot')}: {some(names, 10)}",
                f"  {names[0]}: {first}",
            ]
        return lines + self.trial.notes("plot")


@dataclass(frozen=True)
class MosaicJob:
    context: Context
    source: str  # a path, or a place in S3
    model: str
    options: PredictOptions
    own: MosaicOptions
    out: str | None = None
    format: str | None = None
    field: str | None = None
    book: Path | None = None
    by: Sequence[str] = ()

    @contextmanager
    def run(self, notify: Notify) -> Iterator[MosaicResults]:
        """Writes the outputs. A job that is stopped goes on where it was when it is run again."""
        with self.opened() as work:
            if self.field:
                notify("A mosaic is not queued for review.")
            grid = work.lay_windows(notify)
            fingerprint, stamps = work.fingerprint(grid), {self.source: work.mosaic.stamp}
            with resumable(self._journal_path(fingerprint), fingerprint, stamps, "the count", notify) as journal:
                noted = time.monotonic()
                with closing(work.detect(grid, range(len(journal), grid.count))) as records:
                    for number, record in enumerate(records, len(journal)):
                        journal.add(self.source, number, record)
                        if time.monotonic() > noted + _SECONDS_BETWEEN_NOTES:
                            notify(f"Counted in {len(journal):,} of {grid.count:,} windows.")
                            noted = time.monotonic()
                yield work.finish(grid, journal, notify)

    def _journal_path(self, fingerprint: str) -> Path | None:
        """Hours of work are worth keeping even where the answer goes only to the screen."""
        if self.out and not self.out.startswith("s3://"):
            UNFINISHED.require_replaceable(path := journal_beside(Path(self.out).absolute()))
            return path
        state = self.context.root / STATE_FOLDER if self.context.root else user_cache()
        try:
            UNFINISHED.require_replaceable(path := journal_beside(state / "mosaics" / fingerprint[:16]))
        except InputError:  # it is read-only
            return None
        return path

    @contextmanager
    def opened(self) -> Iterator["MosaicWork"]:
        """Refuses now what could not be done after the work."""
        if (self.book or self.by) and not self.own.plots:
            raise InputError("For a mosaic, --book and --by go by the plots' attributes. Give --plots too.")
        if self.format and not self.out:
            raise InputError("--format needs --out.")
        outputs = MosaicOutputs(self.out, bool(self.own.plots), self.format) if self.out else None
        if self.own.grid and not (outputs and outputs.has_grid):
            raise InputError("--grid needs an --out that holds the grid: a .gpkg, .geojson or .html file, or a folder.")
        if outputs:
            outputs.require_replaceable([file_and_layer(str(one))[0] for one in (self.own.plots, self.book) if one])
        with open_mosaic(self.source) as mosaic:
            if metres := self.options.metres_across(mosaic.size_wh[0]):
                mosaic.ground = replace(mosaic.ground, stated_metres=metres / mosaic.size_wh[0])
            plots, trial = None, Trial()
            if self.own.plots:
                plots = read_layer(self.own.plots, mosaic.ground, ("plots",))
                require_on_mosaic(plots, mosaic.ground, self.own.plots, self.source)
                if self.book or self.by:
                    trial = Trial.of_plots(
                        dict(zip(plot_names(plots), plots.properties, strict=True)), self.book, self.by
                    )
            cells = Cells.over(mosaic.ground, self.own.grid) if outputs and outputs.has_grid else None
            bundle, identity = self.context.open_model(self.model, self.field)
            detector = Detector(bundle, identity=identity, parallel=True)
            if self.options.intervals:
                _ = detector.count_errors  # which an older model refuses
            yield MosaicWork(self, mosaic, detector, plots, trial, cells, outputs)


@dataclass(frozen=True)
class MosaicWork:
    """A job whose inputs are open. Shards take its steps in separate processes."""

    job: MosaicJob
    mosaic: Mosaic
    detector: Detector
    plots: Layer | None
    trial: Trial
    cells: Cells | None
    outputs: MosaicOutputs | None

    def lay_windows(self, notify: Notify) -> WindowGrid:
        span = photo_span(self.mosaic, self.detector, self.job.options, self.job.own.model_mm_per_pixel, notify)
        return WindowGrid.over(self.mosaic, self.detector.bundle.manifest, span)

    def fingerprint(self, grid: WindowGrid) -> str:
        """Of everything that shapes a window's record. Plots and outputs do not."""
        detector = self.detector
        parts = [source_hash([Path(__file__).parents[1]], []), detector.bundle.sha256, detector.engine]
        parts += [detector.precision, self.job.source, ascii(self._window_options), grid.model_dump_json()]
        parts += [ascii(detector.identity.outlined)]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    @property
    def _window_options(self) -> PredictOptions:
        return self.job.options.model_copy(
            update={"ground_width": None, "mm_per_pixel": None, "intervals": False, "marker": False}
        )

    def detect(self, grid: WindowGrid, numbers: range) -> Generator[Record]:
        return detect_windows(self.mosaic, grid, self.detector, self._window_options, numbers)

    def finish(self, grid: WindowGrid, records: Iterable[Record], notify: Notify) -> MosaicResults:
        job, identity = self.job, self.detector.identity
        survey = Survey(
            job.source, self.mosaic.ground, grid, records, self.detector, self.plots, self.cells, job.options.intervals
        )
        if not survey.whole.own_totals["square_metres"]:
            raise InputError(f"{job.source} holds no data: all of it is transparent or masked. Export it again.")
        if self.plots and not any(one.is_seen for one in survey.per_plot):
            raise InputError(
                f"Every plot in {job.own.plots} lies where {job.source} holds no data. Check the plots and the mosaic."
            )
        if waived := survey.whole.waived:
            notify(f"The gate waived {some(waived, len(waived))}, so their counts and totals may be far off.")
        if job.options.intervals and not self.detector.count_errors.holds_for_sums:
            notify("A mosaic gets no intervals, since all of this model's validation photos are from one group.")
        if self.cells and identity.roles.weeds(survey.classes) is None:
            notify("The grid counts every object, since the model has no crop. To count weeds, set roles.crop.")
        files = SurveyFiles(survey, self.trial, identity.model or job.model, identity.version)
        if self.outputs:
            self.outputs.write(files)
        return MosaicResults(files)
