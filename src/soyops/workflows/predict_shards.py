"""Prediction over many photos or one orthomosaic, cut into shards that run side by side."""

import posixpath
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from soyops import geo
from soyops.core.errors import InputError
from soyops.core.files import PHOTO_SUFFIXES, is_litter, list_files
from soyops.core.images import ImageSource
from soyops.core.schema import Frozen
from soyops.inference.batch import predict_each
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.reports.predictions import AnswersJson, CountsCsv, PredictionFormat
from soyops.storage.services import store_at
from soyops.workflows.mosaic_request import MosaicOptions, MosaicShards
from soyops.workspace.context import Context

if TYPE_CHECKING:
    from soyops.workflows.predict_mosaic import MosaicJob


class ShardPlan(Frozen):
    """It names a version, so that an approval in mid-run cannot mix two models."""

    model: str
    version: int
    options: PredictOptions
    photos: str
    out: str
    shards: list[list[str]] = []  # of photos
    mosaic: MosaicShards | None = None

    @property
    def count(self) -> int:
        return len(self.mosaic.edges) - 1 if self.mosaic else len(self.shards)

    def mosaic_job(self, context: Context, options: MosaicOptions) -> MosaicJob:
        from soyops.workflows.predict_mosaic import MosaicJob

        return MosaicJob(context, self.photos, f"{self.model}:{self.version}", self.options, options, self.out)

    @property
    def format(self) -> PredictionFormat:
        return CountsCsv() if self.out.endswith(".csv") else AnswersJson(self.model, self.version)


class ShardResult(Frozen):
    entries: dict[str, Any] = {}  # by file, in the format of the result file
    warnings: dict[str, int] = {}  # how many of each kind
    failures: dict[str, str] = {}
    windows: dict[int, list[str]] = {}  # of a mosaic, under the shard's number


def plan_shards(
    context: Context,
    model: str,
    field: str | None,
    photos: str,
    out: str,
    count: int,
    options: PredictOptions,
    mosaic: MosaicOptions | None = None,
) -> ShardPlan:
    own, is_mosaic = mosaic or MosaicOptions(), geo.is_mosaic(photos)
    if not is_mosaic and own != MosaicOptions():
        raise InputError(f"--plots, --grid and --model-mm-per-pixel need an orthomosaic, and {photos} is not one.")
    if not (is_mosaic or out.endswith((".csv", ".json"))):
        raise InputError(f"{out}: end the name with .csv or .json.")
    _, identity = context.open_model(model, field)
    if not (identity.model and identity.version):
        raise InputError(f"{model} is a folder. Name a registered model.")
    plan = ShardPlan(model=identity.model, version=identity.version, options=options, photos=photos, out=out)
    if is_mosaic:
        geo.require_installed()
        from soyops.workflows.mosaic_shards import plan_windows

        return plan.model_copy(update={"mosaic": plan_windows(plan.mosaic_job(context, own), count)})
    paths = sorted(map(PurePosixPath, store_at(photos).list("") if _is_remote(photos) else list_files(Path(photos))))
    files = [
        str(path) for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and not any(map(is_litter, path.parts))
    ]
    if not files:
        raise InputError(f"{photos} holds no photos. Check the path.")
    _require_replaceable(plan)
    return plan.model_copy(update={"shards": [files[start::count] for start in range(min(count, len(files)))]})


def _is_remote(place: str) -> bool:
    return place.startswith("s3://")


def _require_replaceable(plan: ShardPlan) -> None:
    if _is_remote(plan.out):
        folder, name = posixpath.split(plan.out)
        plan.format.kind.require_earlier_output(plan.out, store_at(folder).read(name))
    else:
        plan.format.require_replaceable(Path(plan.out))


def predict_shard(context: Context, plan: ShardPlan, shard: int) -> ShardResult:
    if plan.mosaic:
        from soyops.workflows.mosaic_shards import detect_shard

        job = plan.mosaic_job(context, plan.mosaic.options)
        return ShardResult(windows={shard: detect_shard(job, plan.mosaic, shard)})
    bundle, identity = context.open_model(f"{plan.model}:{plan.version}")
    detector, store = Detector(bundle, identity=identity, parallel=True), store_at(plan.photos)

    def detect(file: ImageSource) -> Prediction:
        photo = (store.read(str(file)) or b"") if _is_remote(plan.photos) else Path(plan.photos, str(file))
        return replace(detector.answer(photo, plan.options), file=str(file))

    entries, warnings = {}, Counter[str]()
    failures: dict[str, str] = {}
    for prediction in predict_each(detect, map(Path, plan.shards[shard]), failures):
        entries[str(prediction.file)] = plan.format.entry(prediction)
        warnings.update(warning.kind for warning in prediction.warnings)
    return ShardResult(entries=entries, warnings=warnings, failures=failures)


def merge_shards(context: Context, plan: ShardPlan, results: list[ShardResult]) -> dict[str, Any]:
    """Writes what `soyops predict --out` would. Returns a summary."""
    named = {"model": plan.model, "version": plan.version, "out": plan.out}
    if plan.mosaic:
        from soyops.workflows.mosaic_shards import merge_windows

        windows = {shard: records for result in results for shard, records in result.windows.items()}
        job = plan.mosaic_job(context, plan.mosaic.options)
        return named | merge_windows(job, plan.mosaic, [windows[shard] for shard in range(plan.count)])
    entries = {file: entry for result in results for file, entry in result.entries.items()}
    failures = dict(sorted(failure for result in results for failure in result.failures.items()))
    if not entries:
        raise InputError(f"None of the photos in {plan.photos} can be read. {next(iter(failures.values()))}")
    _require_replaceable(plan)
    folder, name = posixpath.split(plan.out)
    pieces = plan.format.render((entries[file] for file in sorted(entries, key=PurePosixPath)), failures)
    store_at(folder).write(name, b"".join(pieces))
    warnings = sum((Counter(result.warnings) for result in results), Counter[str]())
    return named | {"photos": len(entries), "failed": len(failures), "warnings": dict(warnings)}
