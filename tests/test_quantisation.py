import itertools
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import assert_same_boxes, soyops

from soyops import Detector
from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import assess
from soyops.exporting.description import Description
from soyops.inference import speed
from soyops.inference.bundle import Bundle
from soyops.inference.identity import Identity
from soyops.inference.runtimes import open_runtime
from soyops.training import quantisation
from soyops.workflows.export_plain import as_boxes, write_plain


@pytest.fixture(scope="module")
def quantised(bundle, tray_dataset, tmp_path_factory):
    folder = shutil.copytree(bundle.folder, tmp_path_factory.mktemp("int8") / "bundle")
    return quantisation.add_int8(Bundle.open(folder), readable_only(tray_dataset, "train", "validation"))


def readable_only(dataset, *splits):
    photos = tuple(p if p.split in splits else replace(p, path=Path("unreadable")) for p in dataset.photos)
    return Dataset(dataset.classes, photos)


def test_int8_is_calibrated_on_training_photos_and_scored_for_the_gate(quantised, bundle, tray_dataset):
    assert quantisation._calibration_inputs(bundle, readable_only(tray_dataset, "train"))
    assessment = assess(quantised, tray_dataset)
    assert (assessment.served, quantised.sha256 != bundle.sha256) == ("int8", True)
    int8, fp32 = (assessment.evaluations[precision].metrics.map50 for precision in ("int8", "fp32"))
    assert int8 != fp32
    assert int8 == pytest.approx(fp32, abs=0.04)
    assert (quantised.folder / "model.int8.onnx").stat().st_size < 0.4 * (bundle.folder / "model.onnx").stat().st_size


@pytest.mark.parametrize(("loss", "kept"), [(-0.02, True), (0.005, True), (0.011, False)])
def test_it_is_kept_when_it_is_as_good_on_validation(
    loss, kept, quantised, bundle, tray_dataset, tmp_path, monkeypatch
):
    def add_int8(copy, _, float_layers):
        tries.append(float_layers)
        return Bundle.open(shutil.copytree(quantised.folder, copy.folder, dirs_exist_ok=True))

    def map50(detector, photos):
        assert {photo.split for photo in photos.photos} == {"validation"}
        return [0.9, 0.9 - loss * (detector.precision == "int8")]

    tries = []
    monkeypatch.setattr(quantisation, "add_int8", add_int8)
    monkeypatch.setattr(quantisation, "_map50", map50)
    monkeypatch.setitem(bundle.manifest.lineage.settings["export"], "int8", True)
    assert ("is kept" in quantisation.quantise_bundle(bundle, tray_dataset, tmp_path / "out")) == kept
    assert Bundle.open(tmp_path / "out").sha256 == (quantised if kept else bundle).sha256
    assert (tmp_path / "out" / "model.int8.onnx").exists() == kept
    assert tries == ([0] if kept else [0, 3])


@pytest.mark.parametrize(
    ("machine", "int8_seconds", "chosen"),
    [("aarch64", 1.5, "fp32"), ("arm64", 0.95, "fp32"), ("aarch64", 0.5, "int8"), ("AMD64", 1.5, "int8")],
)
def test_off_x86_int8_is_served_only_if_it_is_clearly_faster(
    machine, int8_seconds, chosen, quantised, tray_dataset, tmp_path, monkeypatch
):
    def open_with_a_clock(network, engine, precision, parallel):
        steps = itertools.count(step=int8_seconds if precision == "int8" else 1)
        monkeypatch.setattr(speed, "perf_counter", steps.__next__)
        return open_runtime(network, engine, precision, parallel)

    monkeypatch.setattr(speed, "open_runtime", open_with_a_clock)
    monkeypatch.setattr(speed, "platform", SimpleNamespace(machine=lambda: machine))
    copy = quantised.copy_to(tmp_path)
    assert Detector(copy).precision == chosen
    if machine == "arm64":
        assessment = assess(copy, tray_dataset)
        assert (assessment.served, all(assessment.evaluations.values())) == ("fp32", True)


def test_the_bundle_stays_right_on_a_cpu_without_vnni_or_bf16(quantised, trays):
    photo = trays / "images" / "tray_0002.jpg"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    answer = soyops(trays, "predict", photo, "--model", quantised.folder, "--json", env=environment).json
    (found,) = (image["detections"] for image in answer["images"])
    boxes = Boxes([one["xyxy"] for one in found], [quantised.manifest.classes.index(one["label"]) for one in found])
    assert_same_boxes(boxes, Detector(quantised)(photo).boxes, share=0.9)


def test_the_quantised_network_becomes_a_plain_openvino_file(quantised, photo, tmp_path):
    description = Description.of(quantised, Identity.beside(quantised), "openvino", "int8")
    found = as_boxes(write_plain(quantised, description, tmp_path)(photo), description.classes)
    assert_same_boxes(found, Detector(quantised)(photo).boxes, share=0.9)
    assert (tmp_path / "model.bin").stat().st_size < 0.4 * (quantised.folder / "model.onnx").stat().st_size


def test_onnx_runtime_takes_the_float_file_and_a_damaged_int8_file_is_refused(quantised, tmp_path):
    assert Detector(quantised, engine="onnxruntime").precision == "fp32"
    folder = shutil.copytree(quantised.folder, tmp_path / "bundle")
    (folder / "model.int8.onnx").write_bytes(b"x")
    with pytest.raises(InputError, match=r"model\.int8\.onnx"):
        Detector.load(folder)
