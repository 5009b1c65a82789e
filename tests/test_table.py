import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from harness import soyops
from PIL import Image

from soyops import Workspace
from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset
from soyops.inference.bundle import Bundle
from soyops.inference.count_errors import CountError, CountErrors, HeldOutCounts
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.inference.runtimes import default_engine, open_runtime
from soyops.reports.counts_table import count_row, sum_up
from soyops.reports.name_pattern import NamePattern
from soyops.reports.trial import Trial
from soyops.training.thresholds import calibrate

NAMES = "{genotype}_rep{rep}"
FILES = [Path(name) for name in ("w82_rep01.jpg", "W82_rep2.jpg", "Lee_rep1.jpg", "IMG_7.jpg")]
BOOK = [["Genotype", "Rep", "plot", "depth"], ["W82", 1, 101, -1.5], ["W82", 2, 102, 2], ["Clark", 1, 103, 3]]


def write_book(path, rows=BOOK, delimiter=","):
    path.write_text("\r\n".join(delimiter.join(map(str, row)) for row in rows), "utf-8-sig")
    return path


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        (NAMES, "a/W_82_REP3.JPG", ["W_82", "3"]),
        (NAMES + ".jpg", "豆 1.5_rep3.jpg", ["豆 1.5", "3"]),
        ("{genotype}_{rep}", "W_82_3.jpg", None),
        ("{genotype}_{rep:d}", "W_82_3.jpg", ["W_82", "3"]),
        ("{block}{plot:d}", "A12.jpg", ["A", "12"]),
        ("{plot}_*", "101_IMG_0001.jpg", ["101"]),
        ("{site}/(x){plot}", "2026/north/(x)7.mp4", ["north", "7"]),
        (NAMES, "IMG_7.jpg", None),
    ],
)
def test_a_name_gives_its_columns_or_none(pattern, name, expected):
    read = NamePattern(pattern).read(Path(name))
    assert (read and list(read.values())) == expected


@pytest.mark.parametrize("pattern", ["", "plot", "{a", "{a}_{a}", "{a}{b}", "{a!r}", "{a:>3}"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(InputError):
        NamePattern(pattern)


@pytest.mark.parametrize("kind", [",", ";", "\t", "xlsx"])
def test_a_book_is_joined_however_it_was_saved_and_what_does_not_match_is_listed(kind, tmp_path):
    rows = [["Genotype", ""], [], *BOOK]
    if kind == "xlsx":
        workbook = openpyxl.Workbook()
        sheet = workbook.create_sheet("plots")
        for row in rows:
            sheet.append(row)
        sheet.merge_cells("A4:A5")
        workbook.save(tmp_path / "book")
    else:
        write_book(tmp_path / "book", rows, kind)
    trial = Trial.of_files(FILES, NAMES, tmp_path / "book", ["Plot"])
    assert [list(trial.cells_of(str(file)).values()) for file in FILES] == [
        ["W82", "1", "101", "-1.5"],
        ["W82", "2", "102", "2"],
        ["Lee", "1", "", ""],
        ["", "", "", ""],
    ]
    unused = [{"row": 6, "columns": {"Genotype": "Clark", "Rep": "1"}}]
    assert trial.unmatched == {"names": ["IMG_7.jpg"], "not_in_book": ["Lee_rep1.jpg"], "book_rows": unused}
    assert trial.by == ["plot"]


def test_a_book_can_name_files_or_plots(tmp_path):
    book = write_book(tmp_path / "book.csv", [["File name", "line"], ["a\\1.JPG", "x"], ["1", "y"]])
    trial = Trial.of_files([Path("a/1.jpg"), Path("b/1.jpg")], None, book, ())
    assert [cells["line"] for cells in trial.cells.values()] == ["x", "y"]
    plots = Trial.of_plots({"first": {"Plot": 102.0}}, write_book(book), ["genotype"])
    assert (plots.cells_of("first")["Genotype"], list(plots.unused_rows)) == ("W82", [2, 4])


@pytest.mark.parametrize(
    ("names", "rows", "by", "words"),
    [
        ("{plot}-{x}", BOOK, [], "No name fits"),
        ("{genotype}_rep{replicate}", BOOK, [], "rows 2 and 3 both have Genotype W82"),
        (None, BOOK, [], "no column called file"),
        (NAMES, [BOOK[0], BOOK[3]], [], "No row of"),
        (NAMES, [*BOOK, ["Lee", 1, 104, "1,5"]], [], "row 5 has more cells"),
        (NAMES, [["rep", "Rep"], [1, 1]], [], "two columns called rep"),
        (NAMES, BOOK, ["line"], "Choose from genotype, rep, plot, depth"),
    ],
)
def test_a_table_that_would_be_wrong_is_refused(names, rows, by, words, tmp_path):
    with pytest.raises(InputError, match=words):
        Trial.of_files(FILES, names, write_book(tmp_path / "book.csv", rows), by)


def test_sums_add_counts_and_take_ratios_from_the_sums():
    def row(class_ids, ground_width):
        boxes = Boxes([[0, 0, 5, 10]] * len(class_ids), class_ids)
        roles = Roles(seeds={"a": 1, "total": 3}, crop=("a",))
        return count_row(Prediction("x", (10, 10), ("a", "total"), boxes, roles, ground_width))

    trial = Trial.of_plots({"1": {"g": "10"}, "2": {"g": "010"}, "3": {"g": "9"}}, None, ["g"])
    nine, ten = sum_up([("1", row([0], 1)), ("2", row([1, 1, 1], 3))], trial, "photo", failed=["3"])
    assert (nine["g"], nine["photos"], nine["total"], nine["error"]) == ("9", 0, None, "1 could not be read.")
    expected = {"photos": 2, "total (class)": 3, "total": 4, "seeds": 10, "seeds_per_pod": 2.5, "weed_cover": 0.45}
    assert ten | expected | {"square_metres": 10, "weeds_per_square_metre": 0.3} == ten


@pytest.mark.parametrize("photos", [1, 10])
def test_intervals_cover_nine_in_ten_new_counts_and_the_bias_is_found(photos):
    """The model finds about four objects in five, and a share that differs from group to group."""
    random, covered, biases = np.random.default_rng(0), [], []

    def group(size):
        labelled = random.poisson(30, size)
        return random.binomial(labelled, np.clip(random.normal(0.8, 0.05), 0, 1)), labelled

    for _ in range(400):
        found, labelled = np.hstack([group(5) for _ in range(10)])[..., None].tolist()
        held_out = HeldOutCounts(found=found, labelled=labelled, groups=np.arange(10).repeat(5).tolist())
        count, truth = map(int, np.sum(group(photos), axis=1))
        bias, low, high = CountError.fit(held_out, [1]).interval(count, photos)
        covered.append(low <= truth <= high)
        biases.append(bias / photos)
    assert 0.86 <= np.mean(covered) <= 0.98
    assert np.mean(biases) == pytest.approx(-6, abs=0.3)


def test_a_total_has_the_errors_of_the_classes_that_it_counts():
    held_out = HeldOutCounts(found=[[5, 0]] * 9, labelled=[[5, 2]] * 9, groups=[0] * 9)
    errors = CountErrors.fit(held_out, ["soy", "grass"], Roles(crop=("soy",), seeds={"soy": 1, "grass": 3}))
    totals = errors.intervals({"soy": 5, "grass": 0}, {"pods": 5, "seeds": 5, "stand_count": 5, "weeds": 0})["totals"]
    assert {name: one["bias"] for name, one in totals.items()} == {
        "pods": -2,
        "seeds": -6,
        "stand_count": 0,
        "weeds": -2,
    }


@pytest.fixture(scope="module")
def calibrated(bundle, tray_dataset, tmp_path_factory):
    """The trays have too few validation photos, so all of them are taken for that."""
    copy = bundle.copy_to(tmp_path_factory.mktemp("calibrated"))
    dataset = Dataset(tray_dataset.classes, tuple(replace(one, split="validation") for one in tray_dataset.photos))
    runtime = open_runtime(copy.folder / "model.onnx", default_engine(), "fp32", parallel=True)
    return Bundle.seal(
        copy.folder, copy.manifest.model_copy(update=calibrate(dataset, runtime, copy.manifest.processing)._asdict())
    )


def test_the_command_joins_sums_and_gives_no_interval_beside_a_warning(calibrated, trays, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for file, source in zip(FILES, sorted((trays / "images").iterdir()), strict=False):
        shutil.copy(source, photos / file)
    Image.new("RGB", (768, 576)).save(photos / "Lee_rep2.jpg")
    book, out = write_book(tmp_path / "book.csv"), tmp_path / "out.csv"
    options = ["--model", calibrated.folder, "--names", NAMES, "--book", book, "--intervals", "--out", out]
    outcome = soyops(tmp_path, "predict", photos, *options, "--by", "genotype", "--json")
    assert "row 4: Genotype Clark, Rep 1" in outcome.stderr and "IMG_7.jpg" in outcome.stderr
    answer = json.loads(outcome.stdout)
    images = {Path(image["file"]).stem: image for image in answer["images"]}
    assert (images["w82_rep01"]["columns"]["plot"], images["Lee_rep2"]["intervals"]) == ("101", None)
    lee, w82, rest = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [(row["genotype"], row["photos"]) for row in (lee, w82, rest)] == [("Lee", "2"), ("W82", "2"), ("", "1")]
    assert (lee["warnings"], lee["total low"]) == ("blank: 1 of 2", "")
    total = sum(len(images[name]["detections"]) for name in ("w82_rep01", "W82_rep2"))
    assert int(w82["total low"]) < total == int(w82["total"]) == answer["sums"][1]["total"] < int(w82["total high"])

    counts = Workspace(None).predict(photos, model=calibrated.folder, names=NAMES, book=book, intervals=True, out=out)
    row = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))[-1]
    assert (row["depth"], int(row["total high"])) == ("-1.5", images["w82_rep01"]["intervals"]["total"]["high"])
    assert counts.unmatched == answer["unmatched"]


def test_intervals_need_a_calibrated_model_at_its_own_thresholds(calibrated, photo):
    older = replace(calibrated, manifest=calibrated.manifest.model_copy(update={"held_out_counts": None}))
    assert "held_out_counts" not in older.manifest.model_dump()
    detector = Detector(older)
    assert "intervals" not in detector(photo).to_dict()
    for options, words in (({}, "Train it again"), ({"min_score": 0.3}, "own thresholds")):
        with pytest.raises(InputError, match=words):
            detector(photo, intervals=True, **options)
