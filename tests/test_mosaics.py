import csv
import io
import json
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from harness import program, soyops
from mosaics import HEIGHT, METRES, PLACE, SYSTEM, WIDTH, answer_of, boxes_in, tray_field, write_layer, write_mosaic
from rasterio import warp

from soyops import Detector, InputError, Workspace
from soyops.core.boxes import pairwise_iou
from soyops.core.images import PAD_VALUE, decode_image
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.geo import mosaic as reading
from soyops.geo.layers import Layer, read_layer
from soyops.geo.mosaic import open_mosaic
from soyops.geo.shapes import shapes_of
from soyops.inference.bundle import Bundle
from soyops.inference.count_errors import CountErrors, HeldOutCounts
from soyops.inference.journal import Journal
from soyops.inference.survey import Cells, Survey
from soyops.inference.tiling import Tiling
from soyops.inference.windows import WindowGrid
from soyops.reports.survey_files import SurveyFiles, added_layers
from soyops.reports.trial import Trial
from soyops.sample.trays import CLASSES
from soyops.training.plan import usual_mm_per_pixel

# Two plots that meet in the middle of a tray, one that hangs over the edge, and one far off.
PLOTS = shapely.box(
    *np.transpose([(0, 0, 1000, 1728), (1000, 0, 1300, 1728), (1300, 0, 1772, 1728), (9e3, 0, 1e4, 500)])
)
BOOK = {"plot": ["A1", "=A2", "<b>A3", "A4"], "genotype": ["x", "y", "x", "y"], "Total": [1, 2, 3, 4]}


@pytest.fixture(scope="module")
def field():
    return tray_field(2, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, field):
    folder = tmp_path_factory.mktemp("mosaics")
    write_mosaic(folder / "field.tif", field[0], driver="COG", compress="none", overviews="none")
    write_layer(folder / "plots.gpkg", PLOTS, BOOK, "EPSG:4326")
    return folder


@pytest.fixture(scope="module")
def space(first_run):
    return Workspace(first_run[0], quiet=True)


@pytest.fixture(scope="module")
def answer(space, folder):
    """It also leaves every kind of file in `out`."""
    return answer_of(space, folder / "field.tif", plots=folder / "plots.gpkg", out=folder / "out", grid=0.5)


def share_matched(found, expected, iou=0.5):
    return (pairwise_iou(found, expected).max(axis=0) > iou).sum() / max(len(found), len(expected))


def test_each_pod_is_counted_once_in_the_plot_that_holds_it(answer, field):
    found, (first, second, third, far) = boxes_in(answer), answer["plots"]
    assert share_matched(found, field[1]) > 0.9
    centres = (found.xyxy[:, 0] + found.xyxy[:, 2]) / 2
    counts = [sum(plot["counts"].values()) for plot in (first, second, third)]
    assert counts == np.histogram(centres, [0, 1000, 1300, 2 * WIDTH])[0].tolist()
    assert first["properties"] == {"plot": "A1", "genotype": "x", "Total": 1}
    assert first["totals"]["square_metres"] == pytest.approx(2 * 3.456, rel=1e-4)
    assert first["totals"]["per_square_metre"]["2-seed"] == pytest.approx(first["counts"]["2-seed"] / 6.912, rel=1e-4)
    assert (first["totals"]["seen"], first["warnings"], answer["images"][0]["mm_per_pixel"]) == (1, [], 2)
    assert (third["totals"]["seen"], [one["kind"] for one in third["warnings"]]) == (0.5, ["partly_seen"])
    assert (far["counts"], far["totals"], far["warnings"][0]["kind"]) == (None, {"seen": 0}, "not_seen")


def test_the_table_has_a_row_per_plot_and_sums_them(answer, folder, space):
    rows = list(csv.DictReader(io.StringIO((folder / "out/counts.csv").read_text("utf-8-sig"))))
    totals = [str(sum(plot["counts"].values())) for plot in answer["plots"][:3]]
    assert [(row["plot"], row["total"]) for row in rows] == list(
        zip(["A1", "'=A2", "<b>A3", "A4"], [*totals, ""], strict=True)
    )
    (book := folder / "book.csv").write_text("plot,sown\nA1,May\n=A2,May\n<b>A3,June\nA4,June\nA5,June\n")
    options = {"plots": folder / "plots.gpkg", "book": book, "by": "sown", "tile": True}
    june, may = (counts := space.predict(folder / "field.tif", model="pods:1", **options)).rows
    assert (may["plots"], may["total"], june["plots"]) == (2, int(totals[0]) + int(totals[1]), 1)
    assert june["error"]
    assert [one["columns"] for one in counts.unmatched["book_rows"]] == [{"plot": "A5"}]


def test_gdal_finds_the_layers_valid_and_in_place(answer, folder, space, tmp_path):
    def query(file, sql):
        command = [program("ogr2ogr"), "-f", "CSV", "/vsistdout/", file, "-dialect", "SQLite", "-sql", sql]
        finished = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not finished.stderr
        return [float(cell) for cell in list(csv.reader(io.StringIO(finished.stdout)))[1]]

    found = boxes_in(answer)
    answer_of(space, folder / "field.tif", plots=folder / "plots.gpkg", out=tmp_path / "pods.geojson")
    package = folder / "out/field.gpkg"
    counting = "select count(*), sum(ST_IsValid({0})), avg(ST_X(ST_Centroid({0}))), avg(ST_Y(ST_Centroid({0})))"
    counting += " from detections"
    x, y = shapely.get_coordinates(shapely.centroid(shapes_of(found))).mean(axis=0)
    expected = pytest.approx([len(found), len(found), PLACE.c + x * METRES, PLACE.f - y * METRES], abs=0.005)
    assert query(package, counting.format("geom")) == expected
    assert query(tmp_path / "pods.geojson", counting.format("ST_Transform(geometry, 32722)")) == expected
    inside = "select count(*) from detections d, plots p where p.plot = 'A1' and ST_Within(ST_Centroid(d.geom), p.geom)"
    assert query(package, inside) == pytest.approx([sum(answer["plots"][0]["counts"].values())], abs=1)
    grid = query(package, "select sum(objects), max(ST_Area(geom)), count(*) from weed_grid")
    assert grid == pytest.approx([len(found), 0.25, 49])
    assert query(tmp_path / "pods.plots.geojson", "select count(*), count(pods) from plots") == [4, 3]


def test_the_map_loads_nothing_and_keeps_names_as_text(answer, folder, browser):
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address := (folder / "out/map.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [address]
    assert page.locator(".plots text").all_text_contents()[::2] == BOOK["plot"][:3]
    assert not page.locator("image.weeds").is_visible()
    page.check("#weeds")
    assert page.locator("image.weeds").is_visible()


def test_windows_that_move_over_no_data_change_nothing(answer, field, space, tmp_path):
    padded = np.pad(field[0], ((333, 0), (1517, 0), (0, 0)))  # its black corner is all that says so
    moved = answer_of(space, write_mosaic(tmp_path / "a.tif", padded, PLACE @ Affine.translation(-1517, -333)))
    assert share_matched(boxes_in(moved).shifted(-1517, -333), boxes_in(answer), iou=0.8) > 0.99
    assert moved["images"][0]["totals"]["square_metres"] == pytest.approx(3.072 * 3.456, rel=0.005)


def test_a_mosaic_is_resampled_to_the_resolution_that_the_bundle_records(field, bundle, space, tmp_path):
    pods = field[1][(field[1].xyxy[:, 2:] <= (WIDTH, HEIGHT)).all(axis=1)].scaled(2.5, 2.5)
    fine = cv2.resize(field[0][:HEIGHT, :WIDTH], None, fx=2.5, fy=2.5, interpolation=cv2.INTER_CUBIC)
    mosaic = write_mosaic(tmp_path / "fine.tif", fine, PLACE @ Affine.scale(0.4))
    Bundle.seal(bundle.copy_to(tmp_path / "model").folder, bundle.manifest.model_copy(update={"mm_per_pixel": 2}))
    for model in (tmp_path / "model", "pods:1"):  # the second must tell by how large things look
        assert share_matched(boxes_in(answer_of(space, mosaic, model=model, model_mm_per_pixel=None)), pods) > 0.85
    with pytest.raises(InputError, match="20 mm per pixel, and the model learned from 2"):
        answer_of(space, mosaic, mm_per_pixel=20)


def test_a_stopped_run_goes_on_where_it_was(answer, folder, space, tmp_path, monkeypatch):
    add, added = Journal.add, []

    def interrupted(journal, file, window, record):
        added.append(window)
        if len(added) == 3:
            raise KeyboardInterrupt
        add(journal, file, window, record)

    monkeypatch.setattr(Journal, "add", interrupted)
    options = {"plots": folder / "plots.gpkg", "out": tmp_path / "counts.json"}
    with pytest.raises(KeyboardInterrupt):
        answer_of(space, folder / "field.tif", **options)
    assert answer_of(space, folder / "field.tif", **options) == answer
    assert (added, [path.name for path in tmp_path.iterdir()]) == ([0, 1, 2, 2, 3], ["counts.json"])


def test_shards_give_the_same_result(answer, folder, workspace):
    options = ("--plots", folder / "plots.gpkg", "--model", "pods:1", "--model-mm-per-pixel", 2, "--shards", 3)
    outcome = soyops(workspace, "pipelines", "predict", folder / "field.tif", "--out", "all.json", *options, "--json")
    assert (outcome.json["plots"], json.loads((workspace / "all.json").read_text())) == (4, answer)
    assert "not_seen" in outcome.stderr


def test_mistakes_are_refused_before_the_work(answer, folder, space, photo, tmp_path):
    far = write_layer(tmp_path / "far.geojson", PLOTS[3:], {"plot": [1]})
    points = write_layer(tmp_path / "points.gpkg", shapely.centroid(PLOTS), BOOK)
    (tmp_path / "notes.geojson").write_text("<OGRVRTDataSource/>")
    (kept := tmp_path / "kept.gpkg").write_bytes((folder / "out/field.gpkg").read_bytes())
    assert not added_layers(kept)
    write_layer(kept, PLOTS, BOOK, layer="quadrats")
    for options, message in [
        ({"out": kept}, "also holds quadrats, which would be lost"),
        ({"plots": far}, "the nearest is 15 m away"),
        ({"plots": points}, "4 features with no area"),
        ({"plots": tmp_path / "notes.geojson"}, "is not a map layer"),
        ({"plots": f"{folder}/out/field.gpkg:rows"}, "has the layers detections, plots, weed_grid"),
        ({"plots": folder / "out/field.gpkg", "out": folder / "out"}, "is also an input"),
        ({"out": folder / "plots.gpkg"}, "is not a GeoPackage that SoyOps wrote"),
        ({"out": tmp_path / "a.shp"}, "end the name with"),
        ({"out": tmp_path / "a.gpkg", "grid": 0}, "grid"),
        ({"grid": 2}, "--grid needs an --out"),
        ({"by": "genotype"}, "Give --plots too"),
        ({"plots": far, "draw": tmp_path / "drawn"}, "--draw is for photos"),
    ]:
        with pytest.raises(InputError, match=message):
            answer_of(space, folder / "field.tif", **options)
    with pytest.raises(InputError, match="--plots needs an orthomosaic"):
        space.predict(photo, model="pods:1", plots=far)
    (cut := tmp_path / "cut.tif").write_bytes((folder / "field.tif").read_bytes()[:2_000_000])
    with pytest.raises(InputError, match="damaged, cut short"):
        answer_of(space, cut, out=tmp_path / "cut.csv")


@pytest.mark.parametrize("kind", ["no-data", "alpha", "mask", "16 bits", "floats", "blue first", "strips"])
def test_every_layout_gives_the_same_pixels(kind, tmp_path, monkeypatch):
    colours = np.random.default_rng(0).integers(1, 256, (90, 300, 3), np.uint8)
    valid = np.broadcast_to(np.arange(300) >= 120, (90, 300))
    black = colours * valid[..., None]
    pixels, layout = {
        "no-data": (black, {"nodata": 0, "tiled": True, "bigtiff": "yes", "blockxsize": 64, "blockysize": 64}),
        "alpha": (np.dstack([colours, valid * np.uint8(255)]), {"photometric": "rgb", "alpha": "yes"}),
        "mask": (colours, {"mask": valid}),
        "16 bits": (black * np.uint16(257), {"nodata": 0}),
        "floats": (np.where(valid[..., None], colours / np.float32(255), np.float32("nan")), {}),
        "blue first": (np.dstack([black[..., ::-1], black[..., :2]]), {"nodata": 0}),
        "strips": (black, {"compress": "deflate"}),
    }[kind]
    write_mosaic(path := tmp_path / "field.tif", pixels, **layout)
    if kind == "blue first":
        with rasterio.open(path, "r+") as raster:
            raster.descriptions = ("Blue", "Green", "Red", "NIR", "Red edge")
    if kind == "strips":
        monkeypatch.setattr(reading, "_CACHE_BYTES", 100_000)
        monkeypatch.setattr(reading, "_SLAB_BYTES", 9_000)
    with open_mosaic(str(path)) as mosaic:
        empty, mixed, full = (one.image() for one in mosaic.row((7, 85), [(0, 110), (100, 210), (200, 300)]))
    assert (empty, full.valid) == (None, None)
    assert np.array_equal(mixed.valid, valid[7:85, 100:210])
    assert np.array_equal(mixed.pixels, np.where(valid[..., None], colours, PAD_VALUE)[7:85, 100:210])


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2263"])
def test_the_scale_is_that_on_the_ground_in_any_system(crs, tmp_path):
    (west, east), (north, south) = warp.transform("EPSG:32618", crs, [500_000, 500_001], [4_500_001, 4_500_000])
    place = Affine((east - west) / 100, 0, west, 0, (south - north) / 100, north)
    with open_mosaic(str(write_mosaic(tmp_path / "a.tif", np.ones((100, 100, 3), np.uint8), place, crs))) as mosaic:
        assert mosaic.ground.pixel_metres == pytest.approx((0.01, 0.01), rel=0.015 if crs == "EPSG:2263" else 0.001)


@pytest.mark.parametrize("name", ["plots.shp", "plots.geojson", "plots.gpkg"])
def test_plots_are_read_from_each_format_in_another_system(name, folder, tmp_path):
    file = write_layer(tmp_path / name, PLOTS, BOOK, "EPSG:3857")
    with open_mosaic(str(folder / "field.tif")) as mosaic:
        plots = read_layer(str(file), mosaic.ground, ())
    assert shapely.bounds(plots.shapes) == pytest.approx(shapely.bounds(PLOTS), abs=0.01)
    assert plots.properties[2] == {"plot": "<b>A3", "genotype": "x", "Total": 3}


def test_outlines_are_joined_across_seams_and_give_the_cover(bundle, folder, tmp_path):
    """Two triangles overlap on the plots' border, and a long bar crosses every row of windows."""
    shapes = [
        shapely.Polygon([(900, 100), (1100, 100), (900, 300)]),
        shapely.Polygon([(940, 220), (1000, 220), (940, 280)]),
        shapely.box(200, 50, 240, 1700),
    ]
    detector = Detector(bundle, identity=None)
    detector.identity = detector.identity.model_copy(update={"roles": Roles(crop=("2-seed",))})
    with open_mosaic(str(folder / "field.tif")) as mosaic:
        grid = WindowGrid.over(mosaic, bundle.manifest, bundle.manifest.processing.image_size)
    grid = grid.model_copy(update={"offset": (0, 0), "tiling": Tiling(size=640, overlap=256)})

    def record(tile):
        parts = [
            (class_id, shape & shapely.box(*tile.frame)) for class_id, shape in zip((0, 0, 1), shapes, strict=True)
        ]
        parts = [(class_id, part) for class_id, part in parts if part.area]
        rings = Outlines.of([[part.exterior.coords[:-1]] for _, part in parts])
        boxes = [[*part.bounds, class_id, 0.9] for class_id, part in parts]
        return {
            "boxes": boxes,
            "outlines": [rings.points, rings.ring_sizes, rings.ring_counts],
            "footprint": None,
            "warnings": [],
        }

    records, plots = [record(tile) for row in grid.rows for tile in row], Layer(PLOTS[:2], [{}, {}])
    survey = Survey("a.tif", mosaic.ground, grid, records, detector, plots, Cells.over(mosaic.ground, 1), False)
    first, second = (one.totals for one in survey.per_plot)
    assert (first["stand_count"], first["weeds"], second["weeds"], survey.cell_columns()["weeds"].sum()) == (1, 2, 0, 2)
    SurveyFiles(survey, Trial(), "pods", 1).geopackage(package := tmp_path / "a.gpkg")
    written = read_layer(f"{package}:detections", mosaic.ground, ())
    assert sorted(shapely.area(written.shapes)) == pytest.approx([1800, 20_000, 66_000])
    assert max(row["length_mm"] for row in written.properties) == pytest.approx(3300, rel=0.02)
    weeds, area = shapely.union_all(shapes[:2]), 1000 * 1728
    assert first["weed_outline_cover"] == pytest.approx((weeds & PLOTS[0]).area / area, abs=1e-5)
    assert second["weed_outline_cover"] == pytest.approx(5000 / (300 * 1728), abs=1e-5)
    assert (first["crop_cover"], first["weed_cover"]) == pytest.approx((40 * 1650 / area, 20_000 / area), abs=1e-5)


def survey_of_bars(detector, folder, plots, *, intervals=False, place=PLACE):
    """One bar of 100 by 10 pixels lies along the rows, and one along the columns."""
    with open_mosaic(str(folder / "field.tif")) as mosaic:
        grid = WindowGrid.over(mosaic, detector.bundle.manifest, 500)
    grid = grid.model_copy(update={"scale": (1, 1), "offset": (0, 0), "tiling": Tiling(size=2048, overlap=64)})
    bars = [shapely.box(100, 100, 200, 110), shapely.box(300, 100, 310, 200)]
    rings = Outlines.of([[bar.exterior.coords[:-1]] for bar in bars])
    record = {"boxes": [[*bar.bounds, 0, 0.9] for bar in bars], "footprint": None, "warnings": []}
    record["outlines"] = [rings.points, rings.ring_sizes, rings.ring_counts]
    return Survey("a.tif", replace(mosaic.ground, transform=place), grid, [record], detector, plots, None, intervals)


def test_sizes_are_those_on_the_ground_where_pixels_are_not_square(bundle, folder):
    survey = survey_of_bars(Detector(bundle), folder, None, place=PLACE @ Affine.scale(0.75, 1))
    ((_, rows),) = survey.detections()
    assert sorted(row["length_mm"] for row in rows) == pytest.approx([150, 200], rel=0.03)


@pytest.mark.parametrize("groups", [[0, 1, 2] * 3, [0] * 9])
def test_a_plot_has_the_interval_of_a_sum_over_the_photos_that_would_cover_it(groups, bundle, folder):
    """On every validation photo, the model missed the one object of the last class."""
    detector, side = Detector(bundle), bundle.manifest.processing.image_size
    last, none = detector.classes[-1], [0] * len(detector.classes)
    held_out = HeldOutCounts(found=[none] * 9, labelled=[[*none[1:], 1]] * 9, groups=groups)
    detector.count_errors = CountErrors.fit(held_out, detector.classes, detector.identity.roles)
    plots = Layer(np.array([PLOTS[0], PLOTS[1]]), [{"g": "x"}] * 2)
    survey = survey_of_bars(detector, folder, plots, intervals=True)
    files = SurveyFiles(survey, Trial.of_plots({"1": {"g": "x"}, "2": {"g": "x"}}, None, ["g"]), "pods", 1)
    biases = [row[f"{last} bias"] for row in (*files.plot_rows, *files.rows())]
    missed = [-width * 1728 / side**2 for width in (1000, 300, 1300)]
    assert biases == (pytest.approx(missed, abs=0.06) if any(groups) else [None] * 3)
    intervals = survey.per_plot[0].intervals
    assert (intervals and intervals["counts"][last]["bias"]) == biases[0]


def test_training_data_is_split_by_blocks_that_another_flight_shares(field, tmp_path):
    pixels, pods = field[0], field[1].moved_to(shapely.bounds(shapes_of(field[1])))
    space, names = Workspace.create(tmp_path / "space", quiet=True), [CLASSES[one] for one in pods.class_ids]
    labels = write_layer(tmp_path / "pods.geojson", shapes_of(pods), {"Class": names}, "EPSG:4326")
    space.data.add(write_mosaic(tmp_path / "june.tif", pixels), labels=labels)
    june = space.data.load()
    assert {photo.split for photo in june.photos} == {"train", "validation", "test"}
    assert usual_mm_per_pixel(june) == pytest.approx(2, rel=0.005)

    # Every label lies on the same pixels as in the mosaic, and no pod is in two splits.
    splits_of = {}
    for photo in june.photos:
        picture = decode_image(photo.path).pixels
        whole = photo.boxes[((photo.boxes.xyxy > 1) & (photo.boxes.xyxy < len(picture) - 1)).all(axis=1)]
        assert whole.all_outlines.present.all()
        for size, class_id, box in zip(whole.sizes_wh, whole.class_ids, whole.xyxy, strict=True):
            pod = np.abs(pods.sizes_wh - size).sum(axis=1).argmin()
            if np.abs(pods.sizes_wh[pod] - size).sum() < 0.01:
                x, y = (box[:2] + box[2:]) / 2
                left, top = pods.xyxy[pod, :2] - box[:2]
                ours, theirs = (
                    cv2.getRectSubPix(picture, (9, 9), (x, y)),
                    cv2.getRectSubPix(pixels, (9, 9), (x + left, y + top)),
                )
                assert np.abs(ours.astype(int) - theirs).mean() < 8
                assert june.classes[class_id] == names[pod]
                splits_of.setdefault(pod, set()).add(photo.split)
    assert len(splits_of) > 0.5 * len(pods)
    assert {len(splits) for splits in splits_of.values()} == {1}

    # Another flight has another corner, resolution and system, and only a part is labelled.
    area = write_layer(tmp_path / "area.gpkg", [shapely.box(300, 300, 1200, 1200)], {"id": [1]})
    corners = PLACE @ (100, 100), PLACE @ (1500, 1700)
    (west, east), (north, south) = warp.transform(SYSTEM, "EPSG:3857", *zip(*corners, strict=True))
    later = cv2.resize(pixels[100:1700, 100:1500] // 2, (1050, 1200))
    place = Affine((east - west) / 1050, 0, west, 0, (south - north) / 1200, north)
    space.data.add(write_mosaic(tmp_path / "july.tif", later, place, "EPSG:3857"), labels=labels, labelled_area=area)
    july = [photo for photo in space.data.load().photos if photo.name.startswith("july")]
    assert july
    assert {(photo.group, photo.split) for photo in july} <= {(photo.group, photo.split) for photo in june.photos}


def test_labels_that_cannot_be_used_are_refused(folder, tmp_path):
    space = Workspace.create(tmp_path / "space", quiet=True)
    for options, message in [
        ({}, "Give its labels as a map layer"),
        ({"labels": folder / "plots.gpkg"}, "Its columns are plot, genotype, Total"),
        ({"labels": write_layer(tmp_path / "far.gpkg", PLOTS[3:], {"class": ["a"]})}, "None of the labels"),
    ]:
        with pytest.raises(InputError, match=message):
            space.data.add(folder / "field.tif", **options)


def test_photos_record_the_resolution_that_they_are_added_with(trays, tray_dataset):
    from soyops.data.settings import DataSettings
    from soyops.data.sources import read_dataset

    assert {photo.mm_per_pixel for photo in read_dataset(trays, DataSettings(mm_per_pixel=0.4)).photos} == {0.4}
    assert usual_mm_per_pixel(tray_dataset) is None
