"""Prediction over many photos in a store, cut into shards that run side by side."""

import posixpath
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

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
from soyops.workspace.context import Context


class ShardPlan(Frozen):
    """It names a version, so that an approval in mid-run cannot mix two models."""

    model: str
    version: int
    options: PredictOptions
    photos: str
    out: str
    shards: list[list[str]]

    @property
    def format(self) -> PredictionFormat:
        return CountsCsv() if self.out.endswith(".csv") else AnswersJson(self.model, self.version)


class ShardResult(Frozen):
    entries: dict[str, Any]  # by file, in the format of the result file
    warnings: dict[str, int]  # how many of each kind
    failures: dict[str, str]


def plan_shards(
    context: Context, model: str, field: str | None, photos: str, out: str, count: int, options: PredictOptions
) -> ShardPlan:
    if not out.endswith((".csv", ".json")):
        raise InputError(f"{out}: end the name with .csv or .json.")
    _, identity = context.open_model(model, field)
    if not (identity.model and identity.version):
        raise InputError(f"{model} is a folder. Name a registered model.")
    paths = sorted(map(PurePosixPath, store_at(photos).list("") if _is_remote(photos) else list_files(Path(photos))))
    files = [
        str(path) for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and not any(map(is_litter, path.parts))
    ]
    if not files:
        raise InputError(f"{photos} holds no photos. Check the path.")
    shards = [files[start::count] for start in range(min(count, len(files)))]
    plan = ShardPlan(
        model=identity.model, version=identity.version, options=options, photos=photos, out=out, shards=shards
    )
    _require_replaceable(plan)
    return plan


def _is_remote(place: str) -> bool:
    return place.startswith("s3://")


def _require_replaceable(plan: ShardPlan) -> None:
    if _is_remote(plan.out):
        folder, name = posixpath.split(plan.out)
        plan.format.kind.require_earlier_output(plan.out, store_at(folder).read(name))
    else:
        plan.format.require_replaceable(Path(plan.out))


def predict_shard(context: Context, plan: ShardPlan, shard: int) -> ShardResult:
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


def merge_shards(plan: ShardPlan, results: list[ShardResult]) -> dict[str, Any]:
    """Writes what `soyops predict --out` would. Returns a summary."""
    entries = {file: entry for result in results for file, entry in result.entries.items()}
    failures = dict(sorted(failure for result in results for failure in result.failures.items()))
    if not entries:
        raise InputError(f"None of the photos in {plan.photos} can be read. {next(iter(failures.values()))}")
    _require_replaceable(plan)
    folder, name = posixpath.split(plan.out)
    pieces = plan.format.render((entries[file] for file in sorted(entries, key=PurePosixPath)), failures)
    store_at(folder).write(name, b"".join(pieces))
    warnings = sum((Counter(result.warnings) for result in results), Counter[str]())
    counts = {"photos": len(entries), "failed": len(failures), "warnings": dict(warnings)}
    return {"model": plan.model, "version": plan.version, **counts, "out": plan.out}
