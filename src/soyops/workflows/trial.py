"""One trial of a study: training, exporting and measuring one variant with one seed."""

import multiprocessing
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from soyops.core.boxes import StoredBoxes
from soyops.core.errors import SoyOpsError
from soyops.core.events import notice
from soyops.core.files import write_atomically
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import run_bundle, unseen_test_photos
from soyops.evaluation.studies import BUNDLE_FOLDER, RESULT_FILE, TrialResult
from soyops.inference.bundle import WEIGHTS_FILE
from soyops.inference.detector import Detector
from soyops.registry.studies import StudyRecords
from soyops.registry.tracking import Run
from soyops.training.ancestry import Ancestry, without_validation_groups
from soyops.training.plan import Plan, plan_training
from soyops.training.record import TRAINING_FOLDER
from soyops.training.views import TrainingViews
from soyops.workflows.train import train_in_run
from soyops.workspace.context import Context
from soyops.workspace.studies import Trial


def run_trial_once(
    context: Context, trial: Trial, fetch_data: Callable[[], Path], data_hash: str, model_name: str, study_run: str
) -> None:
    """The work has its own process, so that running out of memory fails this trial and not the study."""
    records = StudyRecords(context.registry.connection, model_name)
    if records.finished_run(trial):
        notice(f"{trial.title} was done before.")
        return
    data = fetch_data()

    def work(run: Run, folder: Path) -> None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                pool.submit(_perform, context.root, trial, data, data_hash, run.id, folder).result()
            except BrokenProcessPool:
                raise SoyOpsError("It was killed, most often for lack of memory.") from None

    if cause := records.record(trial, study_run, work):
        notice(f"{trial.title} failed, and the study goes on. {cause}")


def _perform(root: Path | None, trial: Trial, data: Path, data_hash: str, run_id: str, folder: Path) -> None:
    context = Context.open(root)
    assert trial.settings is not None
    ancestry, run = context.ancestry(trial.settings.training), Run(context.registry.connection, run_id)
    perform_trial(trial, load_dataset(data), data_hash, ancestry, run, folder)


def perform_trial(trial: Trial, dataset: Dataset, data_hash: str, ancestry: Ancestry, run: Run, folder: Path) -> None:
    """The figures are those of the exported file, at the precision that would be served."""
    from soyops.training.export import export_bundle  # only this process needs torch

    settings = trial.settings
    assert settings is not None
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_training(dataset, settings.augmentation)
        if trial.augment_before_split:
            dataset, plan = augment_then_split(dataset, plan, settings.training.seed, Path(scratch))
        train_in_run(run, dataset, plan, settings.training, settings.suppression, folder / TRAINING_FOLDER, ancestry)
        bundle = export_bundle(folder / TRAINING_FOLDER, dataset, data_hash, settings.export, folder / BUNDLE_FOLDER)
        (folder / TRAINING_FOLDER / WEIGHTS_FILE).unlink()  # the bundle has them

        detector = Detector(bundle, parallel=True)
        validation = without_validation_groups(dataset, bundle.learned.train).subset("validation")
        on_validation = run_bundle(detector, validation)[0].metrics
        test = unseen_test_photos(dataset, [bundle])
        detections = run_bundle(detector, test)[1]
    result = TrialResult(
        parameters=bundle.manifest.parameters,
        gflops=bundle.manifest.gflops,
        validation_map50=on_validation.map50,
        validation_map50_95=on_validation.map50_95,
        test={photo.sha256: StoredBoxes.of(boxes) for photo, boxes in zip(test.photos, detections, strict=True)},
    )
    write_atomically(folder / RESULT_FILE, result.model_dump_json())
    if not trial.keeps_bundle:
        shutil.rmtree(folder / BUNDLE_FOLDER)


def augment_then_split(dataset: Dataset, plan: Plan, seed: int, folder: Path) -> tuple[Dataset, Plan]:
    """Deals the training and validation photos and their DataAug copies out at random. The test split stays clean."""
    pool = tuple(replace(photo, split="train") for photo in dataset.photos if photo.split in ("train", "validation"))
    views = TrainingViews(Dataset(dataset.classes, pool), plan, seed)
    count = len(pool) * (1 + plan.augmentation.dataaug)
    places = np.random.default_rng(seed).permutation(count)
    validation_count = count * len(dataset.subset("validation").photos) // len(pool)

    def write(number: int) -> Photo:
        copy, index = divmod(number, len(pool))
        view, path = views.photo(index, copy), folder / f"{number}.jpg"
        Image.fromarray(view.pixels).save(path, quality=95)
        name = f"{pool[index].sha256} copy {copy}"
        split = "validation" if places[number] < validation_count else "train"
        return Photo(name, name, path, view.size_wh, view.boxes, name, split)  # type: ignore[arg-type]

    photos = (*map_in_threads(write, range(count)), *dataset.subset("test").photos)
    already_augmented = plan.augmentation.model_copy(update={"dataaug": 0})
    return Dataset(dataset.classes, photos), plan.model_copy(update={"augmentation": already_augmented})
