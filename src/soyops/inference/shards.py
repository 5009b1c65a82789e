"""Prediction over many photos in a store, cut into shards that run side by side."""

import json
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from soyops.config import Frozen
from soyops.errors import InputError
from soyops.evaluation.roles import Roles
from soyops.evaluation.stored_boxes import StoredBoxes
from soyops.images import PHOTO_SUFFIXES, ImageSource
from soyops.inference.batch import Batch, predict_files
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.inference.question import Question
from soyops.registry.sources import open_model
from soyops.reports.predictions import count_rows
from soyops.reports.spreadsheet import csv_bytes
from soyops.storage.store import store_at


class ShardPlan(Frozen):
    """It names a version, so that an approval in mid-run cannot mix two models."""

    model: str
    version: int
    classes: tuple[str, ...]
    roles: Roles
    question: Question
    photos: str
    out: str
    shards: list[list[str]]


class ShardResult(Frozen):
    found: dict[str, tuple[tuple[int, int], StoredBoxes]]
    failures: dict[str, str]


def plan_shards(model: str, field: str | None, photos: str, out: str, count: int, question: Question) -> ShardPlan:
    if not out.endswith((".csv", ".json")):
        raise InputError(f"{out}: end the name with .csv or .json.")
    bundle, identity = open_model(model, field)
    if not (identity.model and identity.version):
        raise InputError(f"{model} is a folder. Name a registered model.")
    paths = sorted(map(PurePosixPath, store_at(photos).list("")))
    files = [str(path) for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and "/." not in f"/{path}"]
    if not files:
        raise InputError(f"{photos} holds no photos. Check the path.")
    return ShardPlan(
        model=identity.model,
        version=identity.version,
        classes=bundle.manifest.classes,
        roles=identity.roles,
        question=question,
        photos=photos,
        out=out,
        shards=[files[start::count] for start in range(min(count, len(files)))],
    )


def predict_shard(plan: ShardPlan, shard: int) -> ShardResult:
    detector, store = Detector.load(f"{plan.model}:{plan.version}", parallel=True), store_at(plan.photos)

    def detect(file: ImageSource) -> Prediction:
        return replace(detector.answer(store.read(str(file)) or b"", plan.question), file=str(file))

    batch = predict_files(detect, map(Path, plan.shards[shard]))
    found = {str(one.file): (one.size_wh, StoredBoxes.of(one.boxes)) for one in batch.predictions}
    return ShardResult(found=found, failures=batch.failures)


def merge_shards(plan: ShardPlan, results: list[ShardResult]) -> dict[str, Any]:
    """Writes what `soyops predict --out` would. Returns a summary."""
    found = {file: answer for result in results for file, answer in result.found.items()}
    failures = dict(sorted(failure for result in results for failure in result.failures.items()))
    if not found:
        raise InputError(f"None of the photos in {plan.photos} can be read. {next(iter(failures.values()))}")
    predictions = [
        Prediction(file, found[file][0], plan.classes, found[file][1].boxes(), plan.roles, plan.question.ground_width)
        for file in sorted(found, key=PurePosixPath)
    ]
    batch, named = Batch(predictions, failures), {"model": plan.model, "version": plan.version}
    folder, _, name = plan.out.rpartition("/")
    is_csv = name.endswith(".csv")
    store_at(folder).write(
        name, csv_bytes(count_rows(batch)) if is_csv else json.dumps(named | batch.to_dict()).encode()
    )
    return named | {"photos": len(predictions), "failed": len(failures), "out": plan.out}
