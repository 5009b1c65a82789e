"""A version as a plain file for another runtime. The gate scores it through that runtime before it is written."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from soyops.core.boxes import Boxes
from soyops.core.errors import GateError, InputError, SoyOpsError, optional_library
from soyops.core.images import Pixels, decode_image, letterbox, middle
from soyops.core.outputs import writing_folder
from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import Assessment, latencies_ms, renumbered, thresholds_for, unseen_test_photos
from soyops.evaluation.metrics import evaluate
from soyops.exporting import example
from soyops.exporting.conversion import OTHER_FORMATS, convert
from soyops.exporting.description import Description, write_guide
from soyops.exporting.formats import FILES, RUNTIMES, Format
from soyops.gate.exports import judge_export
from soyops.gate.rules import Evidence
from soyops.gate.verdict import Verdict, figure
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.detector import Detector
from soyops.inference.probe import Probe
from soyops.inference.processing import EVALUATION_MIN_SCORE
from soyops.inference.runtimes import open_runtime
from soyops.registry.version import Version
from soyops.versioning.versions import DATA_FOLDER, current_pin, laid_out, pin_hash
from soyops.workspace.context import Context

Find = Callable[[Path, float | None], Boxes]  # a photo, and the least score where it is not the thresholds


def export_plain(context: Context, version: Version, to: Format, int8: bool, folder: Path) -> Verdict:
    """Raises GateError, and writes nothing, if the gate objects."""
    bundle = context.registry.bundle(version)
    precision = _precision(bundle, version, int8)
    optional_library(RUNTIMES[to])
    with writing_folder(folder) as unfinished:
        description = Description.of(bundle, version.identity, to, precision)
        detector = write_plain(bundle, description, unfinished)
        megabytes = sum((unfinished / name).stat().st_size for name in FILES[to]) / 1e6
        verdict = _gate(context, version, bundle, precision, detector, megabytes)
        if not verdict.passed:
            reasons = [
                f"{rule.name} is {figure(rule.value)}, and needs {rule.bound} {figure(rule.limit)}. {rule.note}"
                if rule.outcome == "failed"
                else f"{rule.name} is not shown. {rule.note}"
                for rule in verdict.rules
                if rule.blocks
            ]
            raise GateError("\n".join([f"As {to}, {version} did not pass the gate, so nothing was written.", *reasons]))
        kept = verdict.model_dump(mode="json", include={"data_hash", "map50", "map50_95", "rules", "waived"})
        description.model_copy(update={"gate": kept}).save(unfinished)
    return verdict


def write_plain(bundle: Bundle, description: Description, folder: Path) -> example.Detector:
    """The whole folder but for the verdict, and the example that runs it."""
    network, probe = bundle.network_and_probe(description.precision)
    convert(network, description.input_size, description.format, folder)
    description.save(folder)
    detector, sample = example.Detector(folder), Probe.load(probe).pixels
    _require_same_answer(detector, description, network, sample)
    write_guide(description, detector, sample, folder)
    return detector


def _precision(bundle: Bundle, version: Version, int8: bool) -> Precision:
    if imported := bundle.manifest.imported:
        raise InputError(f"{version} was imported, so {imported.file} is its plain file already. Leave out --to.")
    if int8 and "int8" not in bundle.manifest.precisions:
        raise InputError(f"{version} has no INT8 file: it was turned off, or less accurate. Leave out --int8.")
    return "int8" if int8 else "fp32"


def _require_same_answer(detector: example.Detector, description: Description, network: Path, sample: Pixels) -> None:
    """A converter can get an operator wrong without a word, and a weak model's mAP would not show it."""
    side = description.input_size
    pixels, precision = letterbox(middle(sample, side), side), description.precision
    original = open_runtime(network, "openvino" if precision == "int8" else "onnxruntime", precision, parallel=False)
    expected = Probe(pixels, *original(pixels)[:2])
    xyxy, scores = detector.network(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
    same_shapes = (xyxy.shape, scores.shape) == (expected.xyxy.shape, expected.scores.shape)
    if not (same_shapes and expected.agrees(lambda _: (xyxy, scores), precision)):
        raise SoyOpsError(
            f"This network gives other answers once it is converted to {description.format}. {OTHER_FORMATS}"
        )


def _gate(
    context: Context, version: Version, bundle: Bundle, precision: Precision, copy: example.Detector, megabytes: float
) -> Verdict:
    """On today's data or, for a field's version, on its own, as `soyops models gate` does."""
    root, settings, original = context.folder, context.settings, Detector(bundle, precision=precision)
    pin = version.data_pin if version.field else current_pin(root)
    data = (
        laid_out(pin, root, context.services.data_remote)
        if version.field
        else nullcontext(load_dataset(root / DATA_FOLDER))
    )
    with data as dataset:
        test = unseen_test_photos(dataset.field_part() if version.field else dataset, [bundle])
        assess = partial(_assess, bundle, precision, test, is_timed=bool(settings.gate.max_latency_ms))
        ours = assess(_through_example(copy), megabytes)
        theirs = assess(lambda *photo: original(*photo, outlines=False).boxes, bundle.onnx_megabytes)
    # A field's version was gated by other rules than these.
    is_accepted = context.registry.model(version.name).is_approved(version) or bool(
        version.field and version.verdict and version.verdict.passed
    )
    return judge_export(Evidence(ours, pin_hash(pin), settings.gate, settings.roles), theirs, str(version), is_accepted)


def _through_example(detector: example.Detector) -> Find:
    """A data set may hold photos that the example cannot open, such as 16-bit TIFFs. Those are decoded for it."""

    def find(path: Path, min_score: float | None) -> Boxes:
        if path.suffix.lower() in (".jpg", ".jpeg"):
            found = detector(path, min_score)
        else:
            found = detector.detect(Image.fromarray(decode_image(path).pixels), min_score)
        return as_boxes(found, detector.model["classes"])

    return find


def as_boxes(detections: list[dict[str, Any]], classes: Sequence[str]) -> Boxes:
    class_ids = [classes.index(one["label"]) for one in detections]
    return Boxes([one["xyxy"] for one in detections], class_ids, [one["score"] for one in detections])


def _assess(
    bundle: Bundle, precision: Precision, test: Dataset, find: Find, megabytes: float, is_timed: bool
) -> Assessment:
    classes, photos = bundle.manifest.classes, test.photos
    detections = [renumbered(find(photo.path, EVALUATION_MIN_SCORE), classes, test.classes) for photo in photos]
    evaluation = evaluate(test.classes, [photo.boxes for photo in photos], detections, thresholds_for(bundle, test))
    return Assessment(
        bundle_hash=bundle.sha256,
        megabytes=megabytes,
        latency_ms=latencies_ms([lambda path: find(path, None)], photos[0].path)[0] if photos and is_timed else None,
        evaluations={precision: evaluation},
        served=precision,
        worst_photos=[],
    )
