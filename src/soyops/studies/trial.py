"""Training, exporting and measuring one variant with one seed."""

import shutil
import tempfile
from pathlib import Path

from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import run_bundle, unseen_test_photos
from soyops.evaluation.stored_boxes import StoredBoxes
from soyops.files import write_atomically
from soyops.inference.bundle import WEIGHTS_FILE
from soyops.inference.detector import Detector
from soyops.registry.sources import find_ancestry
from soyops.registry.tracking import Run
from soyops.studies.definition import Trial
from soyops.studies.leak import augment_then_split
from soyops.studies.result import BUNDLE_FOLDER, RESULT_FILE, TrialResult
from soyops.training.ancestry import without_validation_groups
from soyops.training.export import export_bundle
from soyops.training.plan import plan_training
from soyops.training.record import TRAINING_FOLDER
from soyops.workflows.train import train_in_run


def perform_trial(trial: Trial, dataset: Dataset, data_hash: str, run: Run, folder: Path) -> None:
    """The figures are those of the exported file, at the precision that would be served."""
    settings = trial.settings
    assert settings is not None
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_training(dataset, settings.augmentation)
        if trial.augment_before_split:
            dataset, plan = augment_then_split(dataset, plan, settings.training.seed, Path(scratch))
        train_in_run(
            run,
            dataset,
            plan,
            settings.training,
            settings.suppression,
            folder / TRAINING_FOLDER,
            find_ancestry(settings.training),
        )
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
