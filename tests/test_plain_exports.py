"""`soyops models export --to`: files that run without any of our code."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from harness import PROJECT, add_settings, assert_same_boxes, install_for_devices, soyops
from PIL import Image
from test_stored import unpacked

from soyops import Detector, GateError, InputError, SoyOpsError, Workspace
from soyops.core.images import decode_image
from soyops.exporting import conversion, example
from soyops.exporting.description import Description
from soyops.inference.identity import Identity
from soyops.inference.probe import Probe
from soyops.inference.processing import detect
from soyops.inference.runtimes import open_runtime
from soyops.inference.tiling import Tiling
from soyops.models.catalogue import build_network
from soyops.training.onnx_export import export_onnx
from soyops.training.validation import TorchRuntime
from soyops.workflows.export_plain import as_boxes, write_plain

WITHOUT_SOYOPS = "import runpy, sys; sys.modules['soyops'] = None; runpy.run_path('example.py', run_name='__main__')"


def run_example(python, folder, *photos):
    command = [python, "-I", "-c", WITHOUT_SOYOPS, *photos]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def written(bundle, to, folder):
    return write_plain(bundle, Description.of(bundle, Identity.beside(bundle), to, "fp32"), folder)


def test_an_ncnn_export_is_gated_and_runs_in_an_install_under_150_megabytes(workspace, bundle, photo, tmp_path):
    answer = soyops(workspace, "models", "export", "pods:1", "--to", "ncnn", "--json").json
    folder, gate = workspace / answer["folder"], answer["gate"]
    assert (folder.name, answer["format"], gate["passed"]) == ("pods-1-ncnn", "ncnn", True)
    assert {rule["id"] for rule in gate["rules"]} >= {"map50", "class-ap50", "count-error", "original"}
    assert json.loads((folder / "model.json").read_text())["gate"]["map50"] == gate["map50"] > 0.5

    pins = ["--requirements", folder / "requirements.txt", "--constraints", PROJECT / "requirements.txt"]
    python = install_for_devices(tmp_path / "venv", "--compile-bytecode", *pins)
    files = [path for place in (tmp_path / "venv", folder) for path in place.rglob("*")]
    assert sum(path.lstat().st_size for path in files) < 150e6

    Image.new("I;16", (64, 64)).save(tmp_path / "deep.png")
    done, (sample, found) = run_example(python, folder, "sample.png", tmp_path / "deep.png", "model.json", photo)
    assert (done.returncode, done.stderr.count("cannot be read")) == (2, 2)
    assert "\n".join(f"  {name}: {n}" for name, n in sample["counts"].items()) in (folder / "README.txt").read_text()
    expected = Detector(bundle, precision="fp32")(photo)
    assert_same_boxes(as_boxes(found["detections"], expected.classes), expected.boxes, share=0.95)


@pytest.mark.parametrize("to", ["onnx", "openvino"])
def test_the_example_finds_the_same_boxes_in_a_large_turned_photo(to, bundle, photo, tmp_path):
    exif, upright = Image.Exif(), Image.open(photo)
    exif[0x0112] = 6
    large = upright.resize((upright.width * 3, upright.height * 2)).transpose(Image.Transpose.ROTATE_90)
    large.save(turned := tmp_path / "turned.jpg", exif=exif, quality=95)
    written(bundle, to, tmp_path)
    _, (found,) = run_example(sys.executable, tmp_path, turned)
    expected = Detector(bundle, precision="fp32")(turned)
    assert_same_boxes(as_boxes(found["detections"], expected.classes), expected.boxes, share=0.9)


def test_a_tiled_model_counts_objects_on_a_seam_once(bundle, photo, tmp_path):
    tiled = bundle.manifest.processing.model_copy(update={"tiling": Tiling(size=480, overlap=192)})
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"processing": tiled}))
    runtime = open_runtime(bundle.folder / "model.onnx", "onnxruntime", "fp32", False)
    detector = written(bundle, "onnx", tmp_path)
    found, expected = (
        as_boxes(detector(photo, 0.4), bundle.manifest.classes),
        detect(decode_image(photo), runtime, tiled, 0.4),
    )
    assert len(detector.tiles(tiled.image_size)) == 2
    assert_same_boxes(found, expected, share=0.9, iou=0.8)
    assert "squares of 480 px" in (tmp_path / "README.txt").read_text()


@pytest.mark.parametrize("arch", ["swim", "fei-yolo", "sprout"])
def test_each_kind_of_head_converts_to_fixed_shapes_and_boxes_only(arch, tmp_path):
    torch.manual_seed(0)
    network = build_network(arch, 3, outlines=arch == "sprout")
    pixels = np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8)
    for layer in network.modules():  # with its initial statistics, every cell would give the same answer
        layer.momentum = 1
    network.train()(torch.randint(0, 255, (4, 96, 96, 3), dtype=torch.uint8))
    export_onnx(network.eval(), tmp_path / "any size.onnx")
    probe = Probe(pixels, *TorchRuntime(network)(pixels)[:2])
    for to in ("onnx", "ncnn"):
        conversion.convert(tmp_path / "any size.onnx", 96, to, tmp_path)
        outputs = getattr(example, f"load_{to}")(tmp_path)(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
        assert probe.agrees(lambda _, outputs=outputs: outputs, "fp32")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    ends = [*model.graph.input, *model.graph.output]
    assert {one.name: [side.dim_value for side in one.type.tensor_type.shape.dim] for one in ends} == {
        "image": [1, 3, 96, 96],
        "xyxy": [1, *probe.xyxy.shape],
        "scores": [1, *probe.scores.shape],
    }
    assert [one.domain for one in model.opset_import] == [""]


def test_a_wrong_conversion_or_an_operator_that_tensorrt_lacks_is_refused(bundle, tmp_path, monkeypatch):
    def with_operator(name):
        def changed(model):
            model = folded(model)
            next(node for node in model.graph.node if node.op_type == "Exp").op_type = name
            return model

        monkeypatch.setattr(conversion, "_folded", changed)

    folded = conversion._folded
    with_operator("Softplus")
    with pytest.raises(SoyOpsError, match="other answers"):
        written(bundle, "onnx", tmp_path)
    with_operator("Reciprocal")
    with pytest.raises(InputError, match="Reciprocal, which TensorRT"):
        written(bundle, "onnx", tmp_path)


def test_nothing_is_written_that_fails_the_gate_unless_the_version_was_accepted_so(workspace, tmp_path, monkeypatch):
    space, out = Workspace(workspace), tmp_path / "out"
    add_settings(workspace, "gate: {min_map50: 0.9999}")
    with pytest.raises(GateError, match=r"mAP50 is 0\.\d+, and needs at least 1\.000\. pods:1 misses it too"):
        space.export("pods:1", to="openvino", out=out)
    assert list(tmp_path.iterdir()) == [workspace]

    space.approve("pods:1", override="a trial")
    with monkeypatch.context() as patch:
        patch.setattr(example, "resized", lambda *sizes, right=example.resized: right(*sizes) // 4)
        with pytest.raises(GateError, match="mAP50 against pods:1"):
            space.export(to="openvino", out=out)
    assert not out.exists()
    exported = space.export(to="openvino", out=out)
    assert {rule.id: rule.outcome for rule in exported.gate.rules}["map50"] == "waived"
    assert "misses it too, and was accepted" in str(exported)


@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_an_earlier_releases_model_is_exported(release, tmp_path):
    exported = Workspace(unpacked(f"workspace-{release}", tmp_path) / "shapes").export(to="onnx", out=tmp_path / "out")
    (expected,) = json.loads((tmp_path / "answer.json").read_text())["images"]
    found = example.Detector(exported.folder)(tmp_path / "0.png")
    assert example.count(found, list(expected["counts"])) == expected["counts"]


def test_a_fields_version_is_gated_on_the_fields_own_photos(tmp_path):
    space = Workspace(unpacked("workspace-0.3.0", tmp_path) / "shapes")
    exported = space.export(field="North 3", to="onnx", out=tmp_path / "out")
    assert (exported.version, exported.gate.data_hash) == (3, space.show("shapes:3").lineage["data_hash"])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"to": "tflite"}, "ncnn"),
        ({"to": "onnx", "bento": True}, "either"),
        ({"to": "ncnn", "int8": True}, "--to openvino"),
        ({"to": "openvino", "int8": True}, "Leave out --int8"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, remedy, first_run, tmp_path):
    with pytest.raises(InputError, match=remedy):
        Workspace(first_run[0]).export("pods:1", out=tmp_path / "out", **options)
