"""A photo is counted right, or its answer says why it may not be."""

import csv
import io
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import soyops
from PIL import Image

from soyops import Detector
from soyops.core.boxes import Boxes
from soyops.core.images import DecodedImage, encode_jpeg
from soyops.core.roles import Roles
from soyops.inference.drift import measure_photo
from soyops.inference.identity import Identity
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.processing import EVALUATION_MIN_SCORE
from soyops.inference.totals import Outside, photo_totals
from soyops.sample.trays import lay_tray, photograph, render_tray

SEED = 21


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle, parallel=True)


@pytest.fixture(scope="module")
def older_detector(bundle, tmp_path_factory):
    """The same network, with only what a bundle of format 2 records."""
    folder = bundle.copy_to(tmp_path_factory.mktemp("older")).folder
    (folder / "manifest.json").write_text(bundle.manifest.model_copy(update={"format_version": 2}).model_dump_json())
    return Detector.load(folder, parallel=True)


@pytest.fixture(params=["detector", "older_detector"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def new_trays():
    return [render_tray(SEED, index) for index in range(12)]


@pytest.fixture
def passes(detector, monkeypatch):
    """The shape of each input that the network is given."""
    shapes, run = [], detector._runtime.run
    monkeypatch.setattr(
        detector._runtime, "run", lambda pixels, *rest: shapes.append(pixels.shape) or run(pixels, *rest)
    )
    return shapes


def resized(pixels, factor):
    return cv2.resize(
        pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    )


def on_a_table(pixels, times):
    height, width = pixels.shape[:2]
    table = np.full((height * times, width * times, 3), np.median(pixels, axis=(0, 1)), np.uint8)
    table[height // 2 : height // 2 + height, -width - 100 : -100] = pixels
    return table


def mosaic_of(trays, rows):
    return np.vstack([np.hstack([pixels for pixels, _ in trays[row::rows]]) for row in range(rows)])


def png(pixels, valid):
    file = io.BytesIO()
    Image.fromarray(np.dstack([pixels, valid * np.uint8(255)])).save(file, "PNG", compress_level=0)
    return file.getvalue()


def kinds(answer):
    return [warning.kind for warning in answer.warnings]


def test_an_ordinary_photo_costs_one_pass_and_gets_no_warning(detector, new_trays, passes):
    answers = [detector(pixels) for pixels, _ in new_trays]
    assert [answer.to_dict()["warnings"] for answer in answers] == [[]] * len(new_trays)
    assert passes == [(576, 768, 3)] * len(new_trays)


def test_a_12_megapixel_photo_of_one_tray_is_not_tiled(detector, new_trays, passes):
    pixels, truth = new_trays[0]
    answer = detector(encode_jpeg(resized(pixels, 5.25), 90))
    assert (passes, answer.warnings, answer.is_mosaic) == ([(576, 768, 3)], (), False)
    assert len(answer.boxes) == pytest.approx(len(truth), rel=0.1)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda pixels: resized(on_a_table(pixels, 2), 1 / 2), id="twice the distance"),
        pytest.param(lambda pixels: resized(on_a_table(pixels, 3), 1 / 3), id="three times the distance"),
        pytest.param(lambda pixels: encode_jpeg(on_a_table(pixels, 4), 90), id="a large photo of a table"),
        pytest.param(lambda pixels: pixels // 10, id="a tenth of the light"),
        pytest.param(lambda pixels: resized(on_a_table(pixels, 2), 1 / 2) // 3, id="far and dim"),
        pytest.param(lambda pixels: pixels // 4 + 160, id="haze"),
    ],
)
def test_what_can_still_be_seen_is_counted_right_without_a_warning(either, new_trays, change):
    pixels, truth = new_trays[1]
    answer = either(change(pixels))
    assert (len(answer.boxes), answer.warnings) == (pytest.approx(len(truth), rel=0.1), ())


@pytest.mark.parametrize("rows", [1, 3])
def test_a_mosaic_is_tiled_unasked_at_its_own_scale(either, new_trays, rows):
    trays = new_trays[: 4 * rows]
    answer = either(encode_jpeg(mosaic_of(trays, rows), 92))
    assert (answer.zoom, answer.is_mosaic, answer.warnings) == (4, True, ())
    assert len(answer.boxes) == pytest.approx(sum(len(truth) for _, truth in trays), rel=0.06)


def test_a_mosaic_of_another_resolution_is_tiled_at_that(detector, new_trays):
    answer = detector(resized(mosaic_of(new_trays[:9], 3), 1.8))
    assert (answer.zoom, answer.warnings) == (pytest.approx(3, rel=0.25), ())
    assert len(answer.boxes) == pytest.approx(sum(len(truth) for _, truth in new_trays[:9]), rel=0.08)


def test_the_gate_sees_the_boxes_that_are_served(detector, bundle, new_trays):
    far = resized(on_a_table(new_trays[2][0], 2), 1 / 2) // 5
    served, gated = detector(far), detector(far, EVALUATION_MIN_SCORE)
    thresholds = np.array(list(bundle.manifest.thresholds.values()))
    assert served.zoom == gated.zoom == detector(far, 0.95).zoom > 1
    assert (gated.boxes.scores >= thresholds[gated.boxes.class_ids]).sum() == pytest.approx(len(served.boxes), abs=1)


def test_a_tile_size_is_obeyed_and_a_wrong_one_is_warned_of(detector, new_trays):
    answer = detector(mosaic_of(new_trays[:9], 3), tile_size=2304)
    assert (answer.zoom, kinds(answer)) == (1, ["scale"])
    assert "tile" in answer.warnings[0].message


def test_the_search_keeps_within_a_limit_on_pixels(detector, new_trays, passes):
    image = detector.decode(encode_jpeg(mosaic_of(new_trays, 3), 90), PredictOptions(), max_pixels=500_000)
    answer = detector.detect(image, PredictOptions())
    assert 3072 * 1728 * (answer.zoom / 4) ** 2 <= 501_000
    assert answer.warnings


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 4), "blurred"),
        (lambda pixels: resized(pixels, 1 / 8), "low_resolution"),
        (lambda pixels: cv2.convertScaleAbs(pixels, alpha=2.5), "overexposed"),
        (lambda pixels: pixels // 30 + np.random.default_rng(0).integers(0, 9, pixels.shape, np.uint8), "dark"),
        (np.zeros_like, "blank"),
        (lambda pixels: np.full_like(pixels, 255), "blank"),
        (lambda pixels: pixels[..., ::-1].copy(), "unfamiliar"),
    ],
)
def test_a_photo_that_cannot_be_counted_names_the_cause(either, new_trays, change, kind):
    assert kinds(either(change(new_trays[1][0]))) == [kind]


def test_camera_shake_is_called_blur(detector, new_trays):
    assert kinds(detector(cv2.filter2D(new_trays[1][0], -1, np.eye(19) / 19))) == ["blurred"]


def test_a_tray_too_far_to_count_is_warned_of(detector, new_trays):
    assert all(detector(resized(on_a_table(pixels, 8), 1 / 8)).warnings for pixels, _ in new_trays[:3])


def test_photos_of_other_crops_are_warned_of(either, real_photos):
    tomato = next(file for file in sorted((real_photos / "tomato-12mp").rglob("*")) if file.suffix == ".JPG")
    assert kinds(either(tomato)) == kinds(either(real_photos / "potato" / "tile_3_3.jpg")) == ["unfamiliar"]


def test_an_empty_tray_is_warned_of_only_if_something_is_counted_in_it(detector):
    answers = [detector(photograph(replace(lay_tray(SEED, index), pods=[]))) for index in range(3)]
    assert [bool(answer.warnings) for answer in answers] == [bool(answer.boxes) for answer in answers]
    assert sum(len(answer.boxes) for answer in answers) <= 1


def test_what_is_transparent_is_neither_counted_nor_ground(detector, new_trays):
    pixels, truth = new_trays[3]
    left_half = np.broadcast_to(np.arange(768) < 384, (576, 768))
    answer = detector(png(pixels, left_half), ground_width=4)
    assert answer.boxes.xyxy[:, ::2].mean(axis=1).max() < 384
    assert len(answer.boxes) == pytest.approx((truth.xyxy[:, ::2].mean(axis=1) < 384).sum(), rel=0.15)
    assert (answer.totals["square_metres"], answer.warnings) == (6, ())
    nothing = detector(png(pixels, np.zeros_like(left_half)), ground_width=4)
    assert (len(nothing.boxes), nothing.totals["square_metres"], kinds(nothing)) == (0, 0, ["blank"])


def test_a_mosaic_with_a_no_data_border_is_counted_right(detector, new_trays):
    inner = mosaic_of(new_trays[:4], 2)
    answer = detector(png(np.pad(inner, [(500, 500)] * 2 + [(0, 0)]), np.pad(np.ones(inner.shape[:2], bool), 500)))
    assert len(answer.boxes) == pytest.approx(sum(len(truth) for _, truth in new_trays[:4]), rel=0.06)
    assert answer.warnings == ()


def test_weed_cover_and_a_photos_measures_leave_out_what_is_not_photo():
    pixels, valid = np.full((50, 100, 3), 114, np.uint8), np.broadcast_to(np.arange(100) < 50, (50, 100)).copy()
    pixels[valid] = (20, 80, 20)
    weed, classes, roles = Boxes([[40, 0, 60, 10]], [1]), ("crop", "weed"), Roles(crop=("crop",))
    outside = Outside.of(DecodedImage(pixels, (100, 50), valid=valid), weed, classes, roles)
    totals = photo_totals(weed, classes, (100, 50), roles, 2, outside)
    assert (totals["weed_cover"], totals["square_metres"], totals["weeds_per_square_metre"]) == (100 / 2500, 1, 1)
    measured, alone = measure_photo(pixels, valid), measure_photo(pixels[:, :50].copy())
    assert measured == pytest.approx(alone, abs=0.03)


@pytest.mark.parametrize(
    ("roles", "waived", "totals"),
    [
        (Roles(crop=("a",)), "b", ["weeds", "weed_cover", "weeds_per_square_metre"]),
        (Roles(crop=("a",)), "a", ["stand_count", "stand_count_per_square_metre"]),
        (Roles(seeds={"a": 1, "b": 2}), "b", ["pods", "seeds", "seeds_per_pod"]),
    ],
)
def test_a_waived_class_marks_the_totals_that_count_it(roles, waived, totals):
    answer = Prediction("a.jpg", (9, 9), ("a", "b"), Boxes(), roles, 1, waived={waived: "rare"}).to_dict()
    assert (answer["waived"], answer["waived_totals"], answer["warnings"]) == ({waived: "rare"}, totals, [])


def test_the_terminal_and_every_file_show_warnings_and_waivers(bundle, new_trays, tmp_path):
    folder = bundle.copy_to(tmp_path / "model").folder
    roles = Roles(crop=("1-seed",))
    Identity(bundle_hash=bundle.sha256, roles=roles, waived={"4-seed": "too rare", "gone": "unused"}).save(folder)
    (tmp_path / "new").mkdir()
    for name, pixels in {"blurred": cv2.blur(new_trays[1][0], (13, 13)), "sharp": new_trays[1][0]}.items():
        Image.fromarray(pixels).save(tmp_path / "new" / f"{name}.png")
    outcome = soyops(tmp_path, "predict", "new", "--model", folder, "--out", "counts.csv", "--json")
    assert "blurred.png: The photo is blurred" in outcome.stderr
    assert "waived 4-seed," in outcome.stderr
    blurred, sharp = json.loads(outcome.stdout)["images"]
    assert ([one["kind"] for one in blurred["warnings"]], sharp["warnings"]) == (["blurred"], [])
    assert (sharp["waived"], sharp["waived_totals"]) == ({"4-seed": "too rare"}, ["weeds", "weed_cover"])
    rows = list(csv.DictReader((tmp_path / "counts.csv").read_text("utf-8-sig").splitlines()))
    assert [row["warnings"].partition(":")[0] for row in rows] == ["blurred", ""]
    assert {row["waived"] for row in rows} == {"4-seed; weeds; weed_cover"}
