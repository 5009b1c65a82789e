"""Adding an INT8 file to a bundle, where it is as good as the float one."""

import logging
import shutil
from pathlib import Path

import onnx

from soyops.core.images import Pixels, decode_image
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import run_bundle
from soyops.inference import bundle as layout
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.inference.probe import Probe
from soyops.inference.processing import detect, network_input
from soyops.inference.runtimes import default_engine, open_runtime, supported_precisions
from soyops.training.ancestry import without_validation_groups
from soyops.training.calibration import fit_appearance
from soyops.training.settings import ExportSettings
from soyops.training.thresholds import count_held_out

MAX_MAP50_LOSS = 0.01
_CALIBRATION_PHOTOS = 32
_FLOAT_LAYERS = (0, 3)  # in turn. Leaving the first layers in float halves the error, for an eighth more time


def quantise_bundle(bundle: Bundle, dataset: Dataset, folder: Path) -> str:
    """Copies the bundle to `folder`, with INT8 if that is as good on validation. Returns what it decided, in words.

    Nothing is timed, so the same weights and data always give the same bundle.
    """
    bundle.copy_to(folder)
    settings = ExportSettings.model_validate(bundle.manifest.lineage.settings["export"])
    if not (settings.fast and settings.int8):
        return "INT8 is turned off."
    if "int8" not in supported_precisions(default_engine()):
        return "INT8 is left out: it runs on OpenVINO, which this machine does not use."
    validation = without_validation_groups(dataset, bundle.learned.train).subset("validation")
    before = _map50(Detector(bundle, precision="fp32", parallel=True), validation)
    for float_layers in _FLOAT_LAYERS:
        quantised = add_int8(Bundle.open(folder), dataset, float_layers)
        after = _map50(Detector(quantised, precision="int8", parallel=True), validation)
        if (loss := max(was - now for was, now in zip(before, after, strict=True))) < MAX_MAP50_LOSS:
            where = f", after the first {float_layers} layers" if float_layers else ""
            return f"INT8 is kept{where}: it changes validation mAP50 by {-loss:+.3f}."
        shutil.rmtree(folder)
        bundle.copy_to(folder)
    return f"INT8 is left out: it changes validation mAP50 by {-loss:+.3f}."


def add_int8(bundle: Bundle, dataset: Dataset, float_layers: int = 0) -> Bundle:
    """In place, and instead of bf16. Only training photos calibrate it."""
    import nncf

    nncf.set_log_level(logging.ERROR)
    folder, model = bundle.folder, onnx.load(bundle.folder / layout.ONNX_FILE)
    inputs = _calibration_inputs(bundle, dataset)
    quantised = nncf.quantize(
        model,
        nncf.Dataset(inputs, lambda pixels: {"pixels": pixels[None]}),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(inputs),
        ignored_scope=nncf.Scope(names=[*_first_nodes(model, float_layers), *_decoding_nodes(model)], validate=False),
        # 7-bit weights: without VNNI, sums of full 8-bit products saturate.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    onnx.save(quantised, folder / layout.INT8_FILE)
    pixels = Probe.load(folder / layout.PROBE_FILE).pixels
    runtime = open_runtime(folder / layout.INT8_FILE, "openvino", "int8", parallel=True)
    Probe(pixels, *runtime(pixels)).save(folder / layout.INT8_PROBE_FILE)
    manifest = bundle.manifest
    processing, thresholds = manifest.processing, list(manifest.thresholds.values())
    if name := manifest.appearance_file("int8"):
        fit_appearance(dataset, runtime, processing, thresholds).save(folder / name)
    # INT8 is what will be served, so its errors give the intervals.
    held_out = without_validation_groups(dataset, bundle.learned.train).subset("validation").photos
    found = map_in_threads(
        lambda photo: detect(decode_image(photo.path, processing.image_size), runtime, processing, min(thresholds)),
        held_out,
    )
    counts = count_held_out(held_out, list(found), thresholds)
    return Bundle.seal(folder, manifest.model_copy(update={"precisions": ("fp32", "int8"), "held_out_counts": counts}))


def _calibration_inputs(bundle: Bundle, dataset: Dataset) -> list[Pixels]:
    """Hashes stand in for a shuffle. A photo of each class comes first, so that rare ones are not clipped."""
    shuffled = sorted(dataset.subset("train").photos, key=lambda photo: photo.sha256)
    of_each_class = {class_id: photo for photo in shuffled for class_id in photo.boxes.class_ids.tolist()}
    paths = list(dict.fromkeys(photo.path for photo in [*of_each_class.values(), *shuffled]))[:_CALIBRATION_PHOTOS]
    processing = bundle.manifest.processing
    return list(
        map_in_threads(lambda path: network_input(decode_image(path, processing.image_size), processing), paths)
    )


def _first_nodes(model: onnx.ModelProto, layers: int) -> list[str]:
    """Those before the convolution that follows that many."""
    convolutions = [place for place, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    return [node.name for node in model.graph.node[: convolutions[layers]]] if layers else []


def _decoding_nodes(model: onnx.ModelProto) -> list[str]:
    """Those that no convolution follows. Pixels and scores on one 8-bit scale would zero the scores."""
    feeds_a_convolution: set[str] = set()
    names = []
    for node in reversed(model.graph.node):
        if node.op_type == "Conv" or feeds_a_convolution.intersection(node.output):
            feeds_a_convolution.update(node.input)
        else:
            names.append(node.name)
    return names


def _map50(detector: Detector, photos: Dataset) -> list[float]:
    """Of the boxes, and of any outlines."""
    metrics = run_bundle(detector, photos)[0].metrics
    return [metrics.map50 or 0.0, *([] if metrics.mask_map50 is None else [metrics.mask_map50])]
