"""Sizes in millimetres, the marker sheet, and the tables that hold them. True outlines stand in for a model's."""

import csv
import io
import json
import math
import re
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from harness import soyops
from PIL import Image
from pod_sizes import MM_PER_PIXEL, Scene

from soyops import Detector, Workspace
from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.images import DecodedImage, decode_image, encode_jpeg
from soyops.core.measures import projected
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.inference.markers import SheetView
from soyops.inference.prediction import Prediction
from soyops.reports.counts_table import count_row, sum_up
from soyops.reports.objects import ObjectsCsv
from soyops.reports.trial import Trial
from soyops.sample.trays import CLASSES, SIZE_WH
from soyops.serving.schemas import Photo

CROP = Roles(crop=("soy",))


def rectangles(*xyxy, class_ids=None):
    rings = [[[(left, top), (right, top), (right, bottom), (left, bottom)]] for left, top, right, bottom in xyxy]
    return Boxes(xyxy, class_ids or [0] * len(xyxy), outlines=Outlines.of(rings))


def answer(boxes, ground_width=None, file="a.jpg"):
    return Prediction(file, (400, 200), ("soy", "grass"), boxes, CROP, ground_width)


def sheet_in(pixels):
    return SheetView.find(decode_image(encode_jpeg(pixels, 90)))


def kinds(sheet, boxes):
    return [warning.kind for warning in sheet.warnings(boxes)]


@pytest.fixture(scope="module")
def marked():
    return Scene.with_markers(0, tilt=0)


def test_true_outlines_give_true_millimetres_from_above():
    scene = Scene.flat(0)
    errors = scene.errors(Prediction(None, SIZE_WH, CLASSES, scene.boxes, Roles(), SIZE_WH[0] * MM_PER_PIXEL / 1000))
    assert len(errors) > 0.6 * len(scene.boxes)
    assert (np.median(np.abs(errors), axis=0) < 0.015).all()


@pytest.mark.parametrize("towards", [0, 90, 215])
def test_markers_correct_a_camera_that_is_tilted_by_15_degrees(marked, towards):
    scene = marked.tilted(15, towards)
    sheet = sheet_in(scene.pixels)
    uncorrected = Prediction(None, SIZE_WH, CLASSES, scene.boxes, Roles(), SIZE_WH[0] * MM_PER_PIXEL / 1000)
    errors = np.abs(scene.errors(replace(uncorrected, to_mm=sheet.to_mm)))
    assert kinds(sheet, scene.boxes) == []
    assert (np.median(errors, axis=0) < 0.015).all() and errors.max() < 0.05
    assert (np.median(np.abs(scene.errors(uncorrected)), axis=0) > 0.025).all()


def test_markers_correct_the_cover_on_the_far_side_of_a_tilted_photo(marked):
    scene = marked.tilted(15, 90)
    sheet = sheet_in(scene.pixels)
    for y in (-70, 40):  # a square of 30 mm near each edge of the sheet
        ring = projected(np.array([(0, y), (30, y), (30, y + 30), (0, y + 30)]), np.linalg.inv(sheet.to_mm))
        square = Boxes(Outlines.of([[ring]]).extents(), [0], outlines=Outlines.of([[ring]]))
        found = Prediction(None, SIZE_WH, CLASSES, square, Roles(), sheet.ground_width, to_mm=sheet.to_mm)
        assert found.totals["outline_square_metres"] == pytest.approx(0.03**2, rel=0.02)
        assert replace(found, to_mm=None).totals["outline_square_metres"] != pytest.approx(0.03**2, rel=0.05)
    assert replace(found, boxes=square[:0]).totals["outline_cover"] == 0


def test_markers_give_the_ground_that_a_large_photo_shows(marked):
    sheet = sheet_in(cv2.resize(marked.pixels, None, fx=5, fy=5))
    assert sheet.ground_width == pytest.approx(SIZE_WH[0] * MM_PER_PIXEL / 1000, rel=0.002)


def test_one_marker_a_bent_sheet_and_two_sheets_are_doubtful(marked):
    alone = Scene.with_markers(0, tilt=15, shown=[0])
    y, x = np.mgrid[: SIZE_WH[1], : SIZE_WH[0]].astype(np.float32)
    bent = cv2.remap(marked.pixels, x, y + ((x - 384) / 230) ** 2 * 8, cv2.INTER_LINEAR)
    assert kinds(sheet_in(alone.pixels), alone.boxes) == kinds(sheet_in(bent), marked.boxes) == ["doubtful_marker"]
    assert kinds(sheet_in(np.hstack([marked.pixels] * 2)), marked.boxes)


def test_a_box_on_a_marker_is_no_object(marked):
    sheet = sheet_in(marked.pixels)
    on_markers = Boxes(np.hstack([sheet.seen[:, 0] + 9, sheet.seen[:, 2]]), [0] * 6)
    assert sheet.is_on_a_marker(on_markers).all() and not sheet.is_on_a_marker(marked.boxes).any()


@pytest.mark.parametrize(("paper", "page_mm"), [("a4", (297, 210)), ("letter", (279.4, 215.9)), ("a3", (420, 297))])
def test_the_sheet_prints_at_true_size_within_a_printers_margins(tmp_path, paper, page_mm):
    pdf = Workspace(None).sheet(tmp_path / "sheet.pdf", paper=paper).file.read_bytes()
    points = re.search(rb"/MediaBox \[0 0 (\S+) (\S+)\].*?\n\1 0 0 \2 0 0 cm", pdf, re.DOTALL).groups()
    assert [float(side) * 25.4 / 72 for side in points] == pytest.approx(page_mm, abs=0.01)
    assert all(pdf[int(at) :].startswith(b"%d 0 obj" % n) for n, at in enumerate(re.findall(rb"(\d{10}) 0+ n", pdf), 1))

    width, content = re.search(rb"/Width (\d+).*?stream\n(.*)\nendstream", pdf, re.DOTALL).groups()
    page = np.frombuffer(zlib.decompress(content), np.uint8).reshape(-1, int(width))
    sheet = SheetView.find(DecodedImage(np.dstack([page] * 3), page.shape[::-1]))
    assert len(sheet.seen) == 6
    corner = projected(np.array(page.shape[::-1]), sheet.to_mm)
    assert 2 * corner == pytest.approx(page_mm, abs=0.2)
    assert (corner - sheet.printed.max(axis=(0, 1)) >= 10).all()


def test_the_sheet_replaces_only_an_earlier_sheet(tmp_path):
    assert soyops(tmp_path, "sheet", "--json").json == {"file": "marker-sheet.pdf", "paper": "a4"}
    Workspace(None).sheet(tmp_path / "marker-sheet.pdf", paper="a3")
    (tmp_path / "thesis.pdf").write_bytes(b"%PDF-1.6\n")
    for name, words in (("thesis.pdf", "is not a marker sheet"), ("sheet.png", "end the name")):
        with pytest.raises(InputError, match=words):
            Workspace(None).sheet(tmp_path / name)


def test_cut_and_hidden_objects_are_flagged_and_left_out_of_the_means():
    objects = {
        "alone": (20, 20, 120, 40),
        "cut": (340, 20, 400, 40),
        "its end under the next": (20, 100, 80, 120),
        "on top": (80, 60, 100, 160),
        "touching at a corner": (100, 160, 200, 180),
        "half covered": (250, 100, 290, 140),
        "covering": (270, 100, 310, 140),
    }
    found = answer(rectangles(*objects.values()), ground_width=0.2)
    table = found.to_pandas().set_axis(list(objects))
    assert list(table.index[table.cut_by_edge]) == ["cut"]
    assert list(table.index[table.hidden]) == ["its end under the next", "half covered", "covering"]
    means = [found.totals[key] for key in ("measured", "mean_length_mm", "mean_width_mm", "mean_area_mm2")]
    assert means == pytest.approx([3, 50, 10, 500], rel=0.01)
    assert Photo(**found.to_dict()).detections[1].length_mm == pytest.approx(30, rel=0.05)


def test_sizes_are_in_pixels_without_a_scale_and_absent_without_outlines():
    boxes = rectangles((20, 20, 120, 40))
    assert answer(boxes).detections[0]["area_px2"] == answer(boxes).totals["mean_area_px2"] == 2000
    plain = answer(boxes.replace(outlines=None)).to_dict()
    assert list(plain["detections"][0]) == ["label", "score", "xyxy"]
    assert list(plain["totals"]) == ["stand_count", "weeds", "weed_cover"]


def test_cover_comes_from_outlines_beside_the_box_cover():
    triangles = Outlines.of([[[(0, 0), (200, 0), (0, 200)]]] * 2 + [[[(300, 0), (400, 0), (400, 200)]]])
    totals = answer(Boxes(triangles.extents(), [1, 1, 0], outlines=triangles), ground_width=4).totals
    keys = ("weed_cover", "weed_outline_cover", "outline_cover", "weed_outline_square_metres", "outline_square_metres")
    assert [totals[key] for key in keys] == pytest.approx([0.5, 0.25, 0.375, 2, 3], rel=0.01)


def test_rows_keep_their_columns_without_objects_or_without_a_marker():
    boxes = rectangles((20, 20, 120, 40))
    answers = [answer(boxes[:0], 0.4), answer(boxes, 0.4), answer(boxes, math.nan, "=b.jpg")]
    assert len({tuple(count_row(one)) for one in answers}) == 1
    unknown = Photo(**json.loads(json.dumps(answers[2].to_dict(), allow_nan=False)))
    assert (unknown.totals.square_metres, unknown.totals.measured, unknown.detections[0].width_mm) == (None, 0, None)

    table = ObjectsCsv(Trial())
    content = b"".join(table.render(map(table.entry, answers), {"c.jpg": "It is damaged."}))
    assert re.match(table.kind.start, content)
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    cells = [(row["file"], row["area_mm2"], row["error"]) for row in rows]
    assert cells == [("a.jpg", "2000.0", ""), ("'=b.jpg", "", ""), ("c.jpg", "", "It is damaged.")]


def test_a_plots_means_are_over_its_measured_objects():
    one = answer(rectangles((20, 20, 120, 40), (0, 100, 30, 120)), 0.4, "p1_a.jpg")
    two = answer(rectangles((20, 20, 60, 30), (20, 100, 60, 110)), 0.4, "p1_b.jpg")
    trial = Trial.of_files([Path(one.file), Path(two.file)], "{plot}_{photo}", None, ["plot"])
    [row] = sum_up([(each.file, count_row(each)) for each in (one, two)], trial, "photo")
    assert (row["measured"], row["mean_area_mm2"]) == (3, pytest.approx((2000 + 400 + 400) / 3))
    assert row["outline_square_metres"] == pytest.approx(0.0034)


def test_the_command_writes_a_row_per_object_and_says_where_the_marker_is_missing(bundle, marked, photo, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(marked.pixels).resize((1536, 1152)).save(photos / "p1.jpg", quality=90)
    (photos / "p2.jpg").write_bytes(photo.read_bytes())
    options = "--marker", "--names", "p{plot}", "--out", "pods.csv", "--format", "objects", "--json"
    with_sheet, without = soyops(tmp_path, "predict", photos, "--model", bundle.folder, *options).json["images"]
    assert with_sheet["totals"]["square_metres"] == pytest.approx(0.384 * 0.288, rel=0.005)
    assert len(with_sheet["detections"]) == pytest.approx(len(marked.boxes), rel=0.2)  # the model is briefly trained
    assert (without["totals"]["square_metres"], without["warnings"][-1]["kind"]) == (None, "no_marker")
    rows = list(csv.DictReader((tmp_path / "pods.csv").read_text("utf-8-sig").splitlines()))
    assert [row["plot"] for row in rows] == ["1"] * len(with_sheet["detections"]) + ["2"] * len(without["detections"])


def test_a_detector_drops_what_it_finds_on_the_markers(bundle, marked):
    detector, sheet = Detector(bundle), sheet_in(marked.pixels)
    assert sheet.is_on_a_marker(detector(marked.pixels, 0.005).boxes).any()
    assert not sheet.is_on_a_marker(detector(marked.pixels, 0.005, marker=True).boxes).any()
