import csv
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import soyops
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from soyops import Detector
from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.errors import InputError
from soyops.core.images import DecodedImage, decode_image
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset
from soyops.inference.prediction import Prediction
from soyops.inference.processing import Processing, detect
from soyops.inference.suppression import SuppressionSettings
from soyops.inference.tiling import Tiling
from soyops.inference.totals import photo_totals
from soyops.reports.predictions import CountsCsv
from soyops.training.ancestry import Ancestry
from soyops.training.export import export_bundle
from soyops.training.plan import plan_training
from soyops.training.settings import AugmentationSettings, ExportSettings, TrainingSettings
from soyops.training.trainer import train

THREE = Boxes([[0, 0, 10, 10], [50, 0, 70, 20], [60, 10, 80, 30]], [0, 1, 2])
CROP, SEEDS = Roles(crop=("a",)), Roles(seeds={"a": 1, "b": 2, "c": 4})


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle, parallel=True)


@pytest.mark.parametrize(
    ("boxes", "roles", "expected"),
    [
        (Boxes(), SEEDS, {"pods": 0, "seeds": 0, "seeds_per_pod": None}),
        (Boxes(), CROP, {"stand_count": 0, "weeds": 0, "weed_cover": 0}),
        (THREE, SEEDS, {"pods": 3, "seeds": 7, "seeds_per_pod": 2.3333}),
        (THREE, CROP, {"stand_count": 1, "weeds": 2, "weed_cover": 700 / 5000}),
        (THREE, Roles(seeds={"a": 1}, crop=("another",)), {}),
    ],
)
def test_totals_follow_the_roles_and_guess_nothing(boxes, roles, expected):
    assert photo_totals(boxes, ("a", "b", "c"), (100, 50), roles, None) == expected


def test_numbers_a_square_metre():
    totals = photo_totals(THREE, ("a", "b", "c"), (100, 50), CROP, ground_width=4)
    assert (totals["square_metres"], totals["per_square_metre"]) == (8, dict.fromkeys("abc", 0.125))
    assert (totals["stand_count_per_square_metre"], totals["weeds_per_square_metre"]) == (0.125, 0.25)


@given(st.integers(0, 10**6), st.sampled_from([1, 30, 1200]))
def test_weed_cover_is_the_share_of_pixels_under_a_box(seed, count):
    random, covered = np.random.default_rng(seed), np.zeros((200, 300), bool)
    corners = random.integers(0, (280, 180), (count, 2))
    xyxy = np.hstack([corners, corners + random.integers(1, 20, (count, 2))])
    for left, top, right, bottom in xyxy:
        covered[top:bottom, left:right] = True
    totals = photo_totals(Boxes(xyxy, [1] * count), ("a", "b"), (300, 200), CROP, None)
    assert totals["weed_cover"] == pytest.approx(covered.mean(), abs=1e-6)


def test_millimetres_per_pixel_are_those_of_the_full_size_photo(detector):
    totals = detector(np.zeros((1000, 4000, 3), np.uint8), mm_per_pixel=0.5).totals
    assert totals["square_metres"] == 1


def test_a_class_cannot_hide_a_column():
    prediction = Prediction("a.jpg", (100, 50), ("a", "weeds", "total"), THREE, CROP)
    row = CountsCsv().entry(prediction)
    assert (row["weeds (class)"], row["weeds"], row["total (class)"], row["total"]) == (1, 2, 1, 3)


def white_patches(pixels):
    stats = cv2.connectedComponentsWithStats((pixels[..., 0] == 255).astype(np.uint8))[2][1:, :4].astype(np.float32)
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]), np.full((len(stats), 1), 0.9, np.float32)


@given(st.integers(0, 10**6), st.sampled_from([20, 60, 150, 500]), st.integers(200, 900))
def test_tiles_give_each_object_once_and_whole_however_large(seed, largest, height):
    random, pixels, painted = np.random.default_rng(seed), np.zeros((height, 1000, 3), np.uint8), []
    for size in random.integers(6, largest, (150, 2)).clip(max=height - 5):
        left, top = random.integers(2, np.subtract((1000, height), size))
        right, bottom = left + size[0], top + size[1]
        if not pixels[top - 2 : bottom + 2, left - 2 : right + 2].any():
            pixels[top:bottom, left:right] = 255
            painted.append([left, top, right, bottom])
    processing = Processing(image_size=1000, tiling=Tiling(size=256, overlap=64))
    found = detect(DecodedImage(pixels, (1000, height)), white_patches, processing, 0.5)
    assert sorted(found.xyxy.tolist()) == sorted(painted)


def test_a_mosaic_of_a_thousand_pods_is_counted_like_its_photos_and_none_twice(detector, tray_dataset):
    photos = (tray_dataset.photos * 2)[:24]
    mosaic = np.vstack([np.hstack([decode_image(one.path).pixels for one in photos[row::4]]) for row in range(4)])
    truth = Boxes.join(
        [
            one.boxes.moved_to(one.boxes.xyxy + np.array([768 * (place // 4), 576 * (place % 4)] * 2))
            for place, one in enumerate(photos)
        ]
    )
    found, singly = detector(mosaic, tile=True).boxes, sum(len(detector(one.path).boxes) for one in photos)
    assert len(found) > 1000
    assert len(found) == pytest.approx(singly, rel=0.02)
    overlaps = pairwise_iou(found, truth)
    finds = np.bincount(overlaps.argmax(axis=1)[overlaps.max(axis=1) > 0.5], minlength=len(truth))
    assert (finds == 1).mean() > 0.85
    assert (finds > 1).mean() < 0.005


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ground_width": float("nan")}, "ground_width"),
        ({"ground_width": 0}, "ground_width"),
        ({"mm_per_pixel": -1}, "mm_per_pixel"),
        ({"mm_per_pixel": 1, "ground_width": 1}, "Give only one"),
        ({"min_score": 2}, "min_score"),
        ({"tiles": True}, "tiles"),
        ({"tile_size": 64}, "enlarged over 4 times"),
        ({"tile_size": 192}, "enlarged to over"),
    ],
)
def test_a_bad_option_is_refused(detector, options, words):
    with pytest.raises(InputError, match=words):
        detector(np.zeros((4000, 4000, 3), np.uint8), **options)


def test_every_frame_gives_a_row_a_frame_and_a_video_that_breaks_off_says_so(first_run, detector, photo, tmp_path):
    video, frame = tmp_path / "豆.avi", decode_image(photo).pixels[..., ::-1]
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"MJPG"), 2, (768, 576))
    for number in range(8):
        writer.write(frame * (number != 1))
    writer.release()
    outputs = ["--every-frame", "--out", tmp_path / "rows.csv", "--draw", tmp_path / "drawn"]
    soyops(first_run[0], "predict", video, "--model", "pods:1", *outputs)
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert [(int(row["frame"]), float(row["seconds"])) for row in rows] == [(n, n / 2) for n in range(8)]
    assert [int(row["total"]) for row in rows[:2]] == pytest.approx([len(detector(photo).boxes), 0], rel=0.1, abs=3)
    assert len(list((tmp_path / "drawn" / "豆.avi.frames").iterdir())) == 8

    (tmp_path / "cut.avi").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    (tmp_path / "empty.mp4").touch()
    assert "breaks off" in detector.batch(tmp_path / "cut.avi").failures[str(tmp_path / "cut.avi")]
    assert "not a video" in detector.batch(tmp_path / "empty.mp4").failures[str(tmp_path / "empty.mp4")]


def test_coco_results_score_under_the_annotations_ids_and_never_under_others(bundle, trays, tmp_path):
    labels = json.loads((trays / "annotations.json").read_text())
    labels["images"] = [image | {"id": 90 - image["id"]} for image in labels["images"][:3]]
    labels["annotations"] = [
        row | {"image_id": 90 - row["image_id"]} for row in labels["annotations"] if row["image_id"] <= 3
    ]
    (tmp_path / "truth.json").write_text(json.dumps(labels))
    (tmp_path / "images").mkdir()
    for image in labels["images"]:
        shutil.copy(trays / "images" / image["file_name"], tmp_path / "images")
    predict = ["predict", "images", "--model", bundle.folder, "--format", "coco", "--out", "results.json"]
    soyops(tmp_path, *predict, "--ids-from", "truth.json")
    assert soyops(tmp_path, "score", "truth.json", "results.json", "--json").json["map50"] > 0.6
    assert len(COCO(tmp_path / "truth.json").loadRes(str(tmp_path / "results.json")).anns) > 100
    soyops(tmp_path, *predict)
    assert "--ids-from" in soyops(tmp_path, "score", "truth.json", "results.json", expect=2).stderr


def test_pre_labels_lie_on_the_boxes_and_drawings_have_no_gps(first_run, bundle, photo, tmp_path):
    (tmp_path / "new").mkdir()
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "S"
    Image.open(photo).save(tmp_path / "new" / "a b.jpg", exif=exif, quality=95)
    assert Image.open(tmp_path / "new" / "a b.jpg").getexif().get_ifd(0x8825)
    outputs = ["--format", "label-studio", "--out", tmp_path / "tasks.json", "--draw", tmp_path / "drawn", "--json"]
    (image,) = soyops(first_run[0], "predict", tmp_path / "new", "--model", "pods:1", *outputs).json["images"]
    (task,) = json.loads((tmp_path / "tasks.json").read_text())
    assert (task["data"]["image"], "annotations" in task) == ("/data/local-files/?d=new/a%20b.jpg", False)
    region, best = task["predictions"][0]["result"][0]["value"], image["detections"][0]
    assert [region["x"] * 7.68, region["y"] * 5.76] == pytest.approx(best["xyxy"][:2], abs=0.01)
    assert (region["rectanglelabels"], task["predictions"][0]["model_version"]) == ([best["label"]], "pods:1")
    assert '<Label value="4-seed"/>' in (tmp_path / "tasks.interface.xml").read_text()
    assert not Image.open(tmp_path / "drawn" / "a b.jpg.boxes.jpg").getexif()


def test_a_model_that_learned_from_crops_of_large_photos_tiles_by_itself(bundle, detector, tray_dataset, tmp_path):
    photos = []
    for one in (tray_dataset.subset(split).photos[0] for split in ("train", "validation")):
        Image.fromarray(np.tile(decode_image(one.path).pixels, (1, 3, 1))).save(path := tmp_path / f"{one.split}.bmp")
        boxes = Boxes.join([one.boxes.moved_to(one.boxes.xyxy + np.array([768 * n, 0] * 2)) for n in range(3)])
        photos.append(replace(one, path=path, size_wh=(2304, 576), boxes=boxes))
    wide = Dataset(tray_dataset.classes, tuple(photos))
    plan, settings = plan_training(wide, AugmentationSettings(image_size=2304)), TrainingSettings(budget={"steps": 0})
    train(wide, plan, settings, SuppressionSettings(), tmp_path / "trained", Ancestry(parent=bundle))
    tiled = export_bundle(tmp_path / "trained", wide, "data", ExportSettings(fast=False), tmp_path / "bundle")
    assert tiled.manifest.held_out_counts is None  # one validation photo calibrates no interval
    assert tiled.manifest.processing.tiling == Tiling(size=1280, overlap=plan.crop_size)
    singly = len(detector(tray_dataset.subset("validation").photos[0].path, 0.3).boxes)
    assert len(Detector(tiled)(photos[1].path, 0.3).boxes) == pytest.approx(3 * singly, rel=0.06)
