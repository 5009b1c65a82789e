import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import assert_same_boxes, soyops
from PIL import Image

from soyops import Detector
from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.errors import InputError
from soyops.core.images import DecodedImage, decode_image
from soyops.inference import probe
from soyops.inference.processing import Processing, detect
from soyops.inference.suppression import SuppressionSettings, suppress, vote
from soyops.training.validation import TorchRuntime
from soyops.training.weights import load_network


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector.load(bundle.folder, precision="fp32")


def test_pytorch_and_every_runtime_give_the_same_boxes(bundle, photo):
    manifest = bundle.manifest
    network = load_network(bundle.folder, manifest.arch, manifest.backbone, len(manifest.classes))
    expected = detect(decode_image(photo), TorchRuntime(network), manifest.processing, 0.3)
    assert len(expected) > 30
    for engine in ("openvino", "onnxruntime"):
        found = Detector(bundle, engine=engine, precision="fp32")(photo, 0.3).boxes
        assert found.class_ids.tolist() == expected.class_ids.tolist()
        assert found.xyxy == pytest.approx(expected.xyxy, abs=0.01)
        assert found.scores == pytest.approx(expected.scores, abs=1e-4)


def test_the_fast_precision_gives_nearly_the_same_boxes(bundle, detector, tray_dataset):
    several = np.hstack([decode_image(one.path).pixels for one in tray_dataset.photos[:8]])
    fast, exact = (one(several, 0.3, tile=True).boxes for one in (Detector(bundle), detector))
    assert_same_boxes(fast, exact, share=0.95)


def test_paths_bytes_and_arrays_are_alike(detector, photo):
    expected = detector(photo).boxes
    assert detector(photo.read_bytes()).boxes == expected
    assert detector(np.asarray(Image.open(photo))).boxes == expected


def test_boxes_are_in_pixels_of_the_full_photo_as_it_is_shown(detector, photo):
    large = Image.open(photo).resize((3840, 2880), Image.Resampling.BICUBIC).rotate(90, expand=True)
    exif, stored = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    large.save(stored, "JPEG", quality=95, exif=exif)
    found = detector(stored.getvalue())
    assert found.size_wh == (3840, 2880)
    assert_same_boxes(found.boxes.scaled(0.2, 0.2), detector(photo).boxes, share=0.8)


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 2000, 3), (333, 211, 3)])
def test_any_shape_gives_boxes_inside_the_photo(detector, shape):
    found = detector(np.random.default_rng(0).integers(0, 255, shape, np.uint8), min_score=0).boxes
    assert len(found)
    assert found.xyxy == pytest.approx(found.clipped((shape[1], shape[0])).xyxy)


def test_a_photo_gives_the_same_boxes_however_many_shapes_came_before(bundle, detector, photo):
    pixels, busy = np.asarray(Image.open(photo)), Detector(bundle, precision="fp32")
    for height in (40, 100, 160, 220):
        busy(pixels[:height])
    assert busy(pixels[:400]).boxes.xyxy == pytest.approx(detector(pixels[:400]).boxes.xyxy, abs=0.01)


def test_thousands_of_objects_are_all_counted():
    corners = np.mgrid[0:640:10, 0:640:10].reshape(2, -1).T
    candidates = np.hstack([corners, corners + 8]).astype(np.float32), np.full((4096, 1), 0.9, np.float32)
    image = DecodedImage(np.zeros((640, 640, 3), np.uint8), (640, 640))
    assert len(detect(image, lambda _: candidates, Processing(image_size=640), 0.5)) == 4096


def test_one_object_gets_one_class_by_default():
    twice = Boxes([[0, 0, 10, 10], [0, 0, 10, 11], [0, 0, 11, 10]], [0, 1, 1], [0.6, 0.8, 0.7])
    assert suppress(twice, SuppressionSettings()).class_ids.tolist() == [1]
    assert suppress(twice, SuppressionSettings(across_classes=False)).class_ids.tolist() == [1, 0]


@pytest.mark.parametrize("min_score", [0.005, 0.7])
def test_a_box_is_the_mean_of_its_voters_at_any_threshold(min_score):
    xyxy = np.array([[0, 0, 20, 20], [3, 0, 20, 20], [0, 3, 20, 20], [0, 0, 13, 20], [1, 1, 20, 20]], np.float32)
    scores = np.array([[0.8, 0], [0.4, 0], [0.3, 0], [0.6, 0], [0, 0.6]], np.float32)
    image = DecodedImage(np.zeros((64, 64, 3), np.uint8), (64, 64))
    for voting, left in ((True, 1), (False, 0)):
        found = detect(image, lambda _: (xyxy, scores), Processing(image_size=64, box_voting=voting), min_score)
        assert found.xyxy == pytest.approx(np.array([[left, 0, 20, 20]]))


@pytest.mark.parametrize("count", [0, 1, 600])
def test_voting_gives_what_trying_every_pair_would(count):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 60, (count, 2))
    xyxy = np.hstack([corners, corners + random.uniform(10, 30, (count, 2))])
    candidates = Boxes(xyxy, random.integers(2, size=count), random.uniform(0.1, 1, count))
    kept = suppress(candidates, SuppressionSettings())
    votes = (pairwise_iou(kept, candidates) >= 0.7) & (kept.class_ids[:, None] == candidates.class_ids)
    weights = votes * (candidates.scores >= kept.scores[:, None] / 2) * candidates.scores
    assert vote(kept, candidates).xyxy == pytest.approx(weights @ xyxy / weights.sum(axis=1, keepdims=True))


def test_a_fast_precision_that_differs_gives_way_to_fp32(bundle, monkeypatch, caplog):
    if Detector(bundle).precision == "fp32":
        pytest.skip("this CPU has no bf16")
    monkeypatch.setitem(probe.TOLERANCES, "bf16", 1e-5)
    assert Detector(bundle).precision == "fp32"
    assert "a slower precision runs" in caplog.text


def test_a_damaged_or_newer_bundle_is_refused(bundle, tmp_path):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    (folder / "model.onnx").write_bytes(b"x" + (folder / "model.onnx").read_bytes()[1:])
    with pytest.raises(InputError, match=r"model\.onnx is missing or does not match"):
        Detector.load(folder)
    (folder / "manifest.json").write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="format version 4"):
        Detector.load(folder)


def test_a_bundle_of_format_1_gives_the_same_boxes(bundle, detector, photo, tmp_path):
    folder = bundle.copy_to(tmp_path).folder
    manifest = bundle.manifest.model_dump(exclude={"photo_size": True, "reference": True, "processing": {"tiling"}})
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 1}))
    old = Detector.load(folder, precision="fp32")
    assert old(photo).boxes == detector(photo).boxes
    assert len(old(photo, tile_size=768).boxes) == len(detector(photo, tile=True).boxes)
    with pytest.raises(InputError, match="tile size"):
        old(photo, tile=True)


@pytest.mark.parametrize("by_name", [False, True])
def test_running_a_model_needs_neither_torch_nor_mlflow(by_name, first_run, bundle, photo):
    script = "import sys, soyops; soyops.Detector.load(sys.argv[1])(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "pods:1" if by_name else bundle.folder, photo]
    modules = subprocess.check_output(command, cwd=first_run[0], text=True).split()
    assert "openvino" in modules
    assert not {"torch", "mlflow"} & set(modules)


def test_predict_goes_on_past_a_bad_photo(workspace, photo, bundle):
    folder = workspace / "=new"
    (folder / "sub").mkdir(parents=True)
    shutil.copy(photo, folder / "sub" / "豆荚.JPG")
    (folder / "cut.jpg").write_bytes(photo.read_bytes()[:2000])
    arguments = ["=new", "--model", "pods:1", "--out", "counts.csv", "--draw", "drawn", "--json"]
    answer = soyops(workspace, "predict", *arguments, expect=2).json
    (image,) = answer["images"]
    assert image["detections"] == Detector(bundle, parallel=True)(photo).detections
    good, bad = csv.DictReader((workspace / "counts.csv").read_text("utf-8-sig").splitlines())
    assert (good["file"], int(good["total"])) == ("'=new/sub/豆荚.JPG", len(image["detections"]))
    assert int(good["seeds"]) == image["totals"]["seeds"] == sum(int(one["label"][0]) for one in image["detections"])
    assert (bad["total"], "is damaged" in bad["error"]) == ("", True)
    assert Image.open(workspace / "drawn" / "sub" / "豆荚.JPG.boxes.jpg").size == (768, 576)
    assert "among the photos" in soyops(workspace, "predict", "=new", "--draw", "=new/x", expect=2).stderr
    assert "no champion" in soyops(workspace, "predict", photo, expect=2).stderr


def test_score_takes_any_detectors_results(trays, tmp_path):
    labels = json.loads((trays / "annotations.json").read_text())
    results = [row | {"score": 0.9} for row in labels["annotations"] if row["category_id"] != 1]
    (tmp_path / "results.json").write_text(json.dumps(results))
    answer = soyops(tmp_path, "score", trays / "annotations.json", "results.json", "--json").json
    assert (answer["map50"], answer["map50_95"]) == (0.75, 0.75)
