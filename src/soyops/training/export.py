"""From a checkpoint to a bundle."""

import shutil
from pathlib import Path

from soyops.core.errors import SoyOpsError
from soyops.core.files import write_atomically
from soyops.core.images import decode_image
from soyops.core.provenance import code_version
from soyops.data.dataset import Dataset
from soyops.inference import bundle as layout
from soyops.inference.bundle import Bundle, Lineage, Manifest, Precision
from soyops.inference.probe import Probe
from soyops.inference.processing import network_input
from soyops.inference.runtimes import BundleRuntime, default_engine, open_runtime, supported_precisions
from soyops.models.catalogue import count_gflops, count_parameters
from soyops.training.ancestry import without_validation_groups
from soyops.training.calibration import fit_appearance
from soyops.training.onnx_export import export_onnx
from soyops.training.plan import usual_mm_per_pixel, usual_photo_size
from soyops.training.record import TrainingRecord
from soyops.training.settings import ExportSettings
from soyops.training.thresholds import calibrate, with_fitted_classes
from soyops.training.validation import TorchRuntime
from soyops.training.weights import load_network


def export_bundle(checkpoint: Path, dataset: Dataset, data_hash: str, settings: ExportSettings, folder: Path) -> Bundle:
    record = TrainingRecord.load(checkpoint)
    training = record.settings
    network = load_network(checkpoint, training.arch, training.backbone, len(record.classes))
    dataset = without_validation_groups(dataset, record.learned.train)
    folder.mkdir(parents=True, exist_ok=True)
    export_onnx(network, folder / layout.ONNX_FILE)
    shutil.copyfile(checkpoint / layout.WEIGHTS_FILE, folder / layout.WEIGHTS_FILE)
    write_atomically(folder / layout.LEARNED_FILE, record.learned.model_dump_json())

    busiest = max(dataset.subset("train").photos, key=lambda photo: len(photo.boxes))
    pixels = network_input(decode_image(busiest.path, record.processing.image_size), record.processing)
    probe = Probe(pixels, *TorchRuntime(network)(pixels))
    probe.save(folder / layout.PROBE_FILE)
    runtimes = _runtimes_that_agree(folder / layout.ONNX_FILE, probe, settings)

    fastest = list(runtimes.values())[-1]
    thresholds, reference, held_out_counts = calibrate(dataset, fastest, record.processing)
    fit_appearance(dataset, fastest, record.processing, list(thresholds.values())).save(folder / layout.APPEARANCE_FILE)
    manifest = Manifest(
        arch=training.arch,
        backbone=training.chosen_backbone,
        parameters=count_parameters(network),
        gflops=count_gflops(network),
        classes=record.classes,
        processing=with_fitted_classes(dataset, fastest.with_mask_map, record.processing),
        thresholds=thresholds,
        photo_size=usual_photo_size(dataset),
        mm_per_pixel=usual_mm_per_pixel(dataset),
        reference=reference,
        held_out_counts=held_out_counts,
        precisions=tuple(runtimes),
        lineage=Lineage(
            data_hash=data_hash,
            code_version=code_version(),
            seed=training.seed,
            steps=record.steps,
            parent=record.parent,
            teacher=record.teacher,
            settings={**record.as_settings(), "export": settings.model_dump(mode="json")},
        ),
    )
    return Bundle.seal(folder, manifest)


def _runtimes_that_agree(onnx: Path, probe: Probe, settings: ExportSettings) -> dict[Precision, BundleRuntime]:
    engine = default_engine()
    agreeing: dict[Precision, BundleRuntime] = {}
    wanted = ("fp32", "bf16") if settings.fast else ("fp32",)
    for precision in (precision for precision in supported_precisions(engine) if precision in wanted):
        runtime = open_runtime(onnx, engine, precision, parallel=True)
        if probe.agrees(runtime, precision):
            agreeing[precision] = runtime
    if "fp32" not in agreeing:
        raise SoyOpsError(
            f"The exported network gives other answers on {engine} than in PyTorch. Try another backbone."
        )
    return agreeing
