"""`soyops.Workspace`: everything that the command line does, from any folder."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from soyops.api.arguments import checked
from soyops.api.base import (
    DetectionOptions,
    PathLike,
    RuntimeOptions,
    as_list,
    as_path,
    as_place,
    explained,
    optional_field,
    optional_path,
)
from soyops.api.models import ModelCommands
from soyops.api.pipelines import Changes
from soyops.api.results.base import Table
from soyops.api.results.models import Architecture, Architectures
from soyops.api.results.operations import Checkup, Counts, Sheet
from soyops.api.servers import ServerCommands
from soyops.api.tuning import TuningCommands
from soyops.api.upkeep import UpkeepCommands
from soyops.core.files import require_file
from soyops.workspace.context import Context, root_around
from soyops.workspace.presets import PRESETS, look_up
from soyops.workspace.settings import Settings

if TYPE_CHECKING:
    from soyops.api.data import DataCommands
    from soyops.api.detector import Detector
    from soyops.api.reviews import ReviewCommands
    from soyops.workflows.predict import Results
    from soyops.workflows.predict_mosaic import MosaicResults


class Workspace(TuningCommands, ModelCommands, ServerCommands, UpkeepCommands):
    """One detection job's folder, with its settings, data, models and reviews.

    Progress goes to stderr, unless `quiet` is set. Bad input raises `soyops.InputError`, which says what to do.
    """

    @explained()
    @checked
    def __init__(self, folder: PathLike | None, *, quiet: bool = False) -> None:
        """With no folder, it has the default settings and does only what needs no workspace."""
        super().__init__(Context.open(optional_path(folder)).root, quiet)

    @classmethod
    @explained()
    @checked
    def create(
        cls, folder: PathLike, *, preset: str | None = None, settings: Changes | None = None, quiet: bool = False
    ) -> Self:
        """Makes a workspace. A preset, `pods` or `weeds`, sets the split, the roles and the gate."""
        values = look_up("preset", PRESETS, preset)
        if settings:
            chosen = Settings().changed(values, "The preset").changed(settings, "The settings")
            values = chosen.model_dump(mode="json", exclude_defaults=True)
        return cls(Context.create(as_path(folder), values).root, quiet=quiet)

    @classmethod
    @checked
    def find(cls, *, quiet: bool = False) -> Self:
        """The workspace around the current folder, as the command line finds it."""
        space = cls(None, quiet=quiet)
        space._root = root_around(Path.cwd())  # its settings are not read yet, so that `doctor` can report on them
        return space

    def __repr__(self) -> str:
        return f"Workspace({str(self._root)!r})" if self._root else "Workspace(None)"

    @property
    def root(self) -> Path:
        return self._context().folder

    @property
    def settings(self) -> Settings:
        """Those of soyops.yaml, with the defaults filled in."""
        return self._context().settings

    @property
    def data(self) -> "DataCommands":
        from soyops.api.data import DataCommands

        return DataCommands(self._root, self._quiet)

    @property
    def reviews(self) -> "ReviewCommands":
        from soyops.api.reviews import ReviewCommands

        return ReviewCommands(self._root, self._quiet)

    def detector(
        self, model: PathLike | None = None, *, field: str | None = None, **options: Unpack[RuntimeOptions]
    ) -> "Detector":
        """By default the champion or, with `field`, that field's. The options are those of `Detector.load`."""
        from soyops.api.detector import Detector

        context = self._context()
        bundle, identity = context.open_model(model or self._own_model(context), optional_field(field))
        return Detector(bundle, identity=identity, **options)

    def predict(self, path: PathLike, **options: Any) -> Counts:
        """Counts in a photo, a video, a mosaic or a folder, past any bad file. The options are those of `stream`."""
        with self.stream(path, also=["csv"], **options) as results:
            for line in results.warnings():
                self._notify(line)
            rows, shown = list(results.rows()), Table(*results.table())
            return Counts(rows=rows, failures=results.failures, unmatched=results.trial.unmatched, shown=shown)

    def stream(
        self,
        path: PathLike,
        *,
        model: PathLike | None = None,
        out: PathLike | None = None,
        format: str | None = None,
        ids_from: PathLike | None = None,
        draw: PathLike | None = None,
        field: str | None = None,
        names: str | None = None,
        book: PathLike | None = None,
        by: Iterable[str] = (),
        plots: PathLike | None = None,
        grid: float | None = None,
        model_mm_per_pixel: float | None = None,
        every_frame: bool = False,
        also: list[str] | None = None,
        **options: Unpack[DetectionOptions],
    ) -> "AbstractContextManager[Results | MosaicResults]":
        """As `predict`, but the answers stay on disk, and can be read within the block in the formats in `also`.

        `out` is written as `format`, `draw` gets the photos with their boxes, and `field` queues them for review.
        `names` and `book` add a trial's columns, and `by` sums up by them. `plots`, `grid` and
        `model_mm_per_pixel` are for an orthomosaic. A video's objects are counted once, unless `every_frame` takes
        each frame for a photo. The rest are a detector's options.
        """
        from soyops.inference.options import PredictOptions
        from soyops.workflows.mosaic_request import MosaicOptions, counts_as_mosaic

        context, chosen = self._context(), PredictOptions.parse(**options)
        reference = (
            str(as_path(model).absolute()) if isinstance(model, Path) else str(model or self._own_model(context))
        )
        source, target = as_place(path), None if out is None else as_place(out)
        own = MosaicOptions.parse(plots=plots and as_place(plots), grid=grid, model_mm_per_pixel=model_mm_per_pixel)
        for_photos = {"draw": draw, "names": names, "ids-from": ids_from, "marker": chosen.marker}
        for_photos[f"format {format}"] = format not in (None, "csv", "json")
        if counts_as_mosaic(source, target, own, for_photos, self._notify):
            from soyops.workflows.predict_mosaic import MosaicJob

            rest = target, format, optional_field(field), optional_path(book), as_list(by)
            return MosaicJob(context, source, reference, chosen, own, *rest).run(self._notify)
        if not as_path(path).is_dir():
            require_file(as_path(path))  # before the imaging libraries are loaded
        from soyops.workflows.predict import PredictionJob

        places = optional_path(out), format, optional_path(ids_from), optional_path(draw)
        trial = names, optional_path(book), as_list(by)
        job = PredictionJob(
            context, as_path(path), reference, chosen, *places, optional_field(field), *trial, every_frame
        )
        return job.run(self._notify, also or ())

    def sheet(self, out: PathLike = "marker-sheet.pdf", *, paper: Literal["a4", "letter", "a3"] = "a4") -> Sheet:
        """Writes the PDF of markers that gives photos their scale, for the option `marker`."""
        from soyops.reports.marker_sheet import write_sheet

        write_sheet(file := as_path(out), paper)
        message = (
            f"Wrote {file}. Print it at 100%, and check its line with a ruler. Then use `soyops predict --marker`."
        )
        return Sheet(file=file, paper=paper, message=message)

    def doctor(self, *, host: str | None = None) -> Checkup:
        """Checks the workspace, MLflow, the storage, the GPU, the runtimes and, with `host`, Kubeflow."""
        from soyops.workflows.doctor import examine

        def kubeflow(context: Context) -> str:
            from soyops.pipelines.remote import ClusterRunner

            ClusterRunner(context, str(host))
            return f"{host} takes the login"

        findings = examine(self._context, {"Kubeflow": kubeflow} if host else {})
        return Checkup(ok=all(one.ok for one in findings), checks=list(map(asdict, findings)))

    @staticmethod
    @checked
    def architectures(classes: int = 4) -> Architectures:
        """The networks that `arch` can name, with their sizes for that many classes."""
        from soyops.models.architectures import ARCHITECTURES
        from soyops.models.catalogue import build_network, count_gflops, count_parameters

        networks = ((name, build_network(name, classes)) for name in ARCHITECTURES)
        return Architectures(
            [
                Architecture(name=name, parameters=count_parameters(one), gflops=round(count_gflops(one), 3))
                for name, one in networks
            ]
        )
