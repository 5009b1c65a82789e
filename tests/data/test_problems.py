"""What cannot be read right is named, with its file and line, and never guessed."""

import json
import zipfile

import pytest
from data.builders import (
    COCO,
    CSV,
    EXAMPLES,
    PHOTOS,
    TRUTH,
    YOLO,
    coco,
    labelme,
    picture,
    problems_of,
    read,
    reading_of,
    voc,
    write,
)

from soyops.core.errors import InputError
from soyops.data import archives, inspection

ROW = "1 0.15 0.5 0.2 0.4\n"
VOC = EXAMPLES["voc"]
HEADER = CSV.partition("\n")[0]


def _coco_with(**changes):
    document = json.loads(json.dumps(COCO))
    document["annotations"][0].update(changes)
    return PHOTOS | {"x.json": document}


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (YOLO | {"labels/c.txt": ROW}, ("label without photo", "labels/c.txt", None)),
        (YOLO | {"labels/b.txt": ROW + "2 0.5 0.5 0.1 0.1"}, ("unknown class", "labels/b.txt", 2)),
        (YOLO | {"labels/b.txt": "-1 0.5 0.5 0.1 0.1"}, ("unknown class", "labels/b.txt", 1)),
        (YOLO | {"labels/b.txt": "0.5 0.5 0.5 0.1 0.1"}, ("unknown class", "labels/b.txt", 1)),
        (YOLO | {"labels/b.txt": "\n1 30 50 40 40"}, ("pixels in a normalised file", "labels/b.txt", 2)),
        (YOLO | {"labels/b.txt": "1 0.5 0.5 0.1 0.1 0.93"}, ("malformed label", "labels/b.txt", 1)),
        (YOLO | {"labels/b.txt": "1 0.5 nan 0.1 0.1"}, ("malformed label", "labels/b.txt", 1)),
        (YOLO | {"labels/b.txt": ROW.encode("utf-16")}, ("unreadable file", "labels/b.txt", None)),
        (YOLO | {"labels/classes.txt": "weed\npod"}, ("class lists disagree", "labels/classes.txt", 1)),
        (YOLO | {"data.yaml": "train: images"}, ("no class list", "labels", None)),
        (YOLO | {"images/b.png": 3}, ("ambiguous photo", "labels/b.txt", None)),
        (VOC | {"b.xml": voc([("Weed", 1, 1, 9, 9)]), "a.xml": voc(TRUTH["a"] * 2)}, ("class spelling", "b.xml", 2)),
        (VOC | {"b.xml": voc([("weed ", 1, 1, 9, 9)])}, ("class spelling", "b.xml", 2)),
        (VOC | {"b.xml": voc([("ｗｅｅｄ.", 1, 1, 9, 9)])}, ("class spelling", "b.xml", 2)),
        (PHOTOS | {"x.json": coco({"a.jpg": [(None, 1, 1, 9, 9)]})}, ("box without class", "x.json", None)),
        (PHOTOS | {"x.json": coco({"a.jpg": [("pod\0", 1, 1, 9, 9)]})}, ("malformed label", "x.json", None)),
        (VOC | {"b.xml": voc([("", 1, 1, 9, 9)])}, ("box without class", "b.xml", 2)),
        (VOC | {"b.xml": voc([*TRUTH["b"], ("pod", 210, 1, 230, 9)])}, ("box outside photo", "b.xml", 3)),
        (VOC | {"b.xml": voc([("pod", 0.1, 0.1, 0.5, 0.5)])}, ("normalised values in a pixel file", "b.xml", 2)),
        (VOC | {"b.xml": voc(TRUTH["b"], size_wh=(400, 200))}, ("size mismatch", "b.xml", None)),
        (VOC | {"b.xml": voc(TRUTH["b"])[:-5]}, ("unreadable file", "b.xml", 3)),
        (VOC | {"c.xml": voc(TRUTH["b"], "c.jpg")}, ("label without photo", "c.xml", None)),
        (VOC | {"x.csv": CSV.replace("10,30", "15,30")}, ("conflicting labels", "x.csv", 4)),
        (
            VOC | {"b.xml": '<!DOCTYPE a [<!ENTITY e "pod">]>' + voc([("&e;", 1, 1, 9, 9)])},
            ("xml entities", "b.xml", None),
        ),
        (_coco_with(category_id=9), ("unknown class", "x.json", None)),
        (_coco_with(image_id=9), ("label without photo", "x.json", None)),
        (_coco_with(bbox=[1, 2, 3]), ("malformed label", "x.json", None)),
        (_coco_with(bbox=[1, 2, None, 4]), ("malformed label", "x.json", None)),
        (PHOTOS | {"x.json": json.dumps(COCO)[:-9]}, ("unreadable file", "x.json", 1)),
        (PHOTOS | {"x.csv": "image,class,x,y,w,h\na.jpg,pod,50,50,9,9"}, ("ambiguous columns", "x.csv", 1)),
        (PHOTOS | {"x.csv": f"{HEADER}\na.jpg,pod,20,5,10,60,50"}, ("malformed label", "x.csv", 2)),
        (PHOTOS | {"x.csv": f'{HEADER}\na.jpg,pod,"1,250",10,60,50'}, ("ambiguous number", "x.csv", 2)),
        (PHOTOS | {"x.csv": f"{HEADER},score\na.jpg,pod,20,10,60,50,0.4"}, ("predictions", "x.csv", 1)),
        (PHOTOS | {"a.json": labelme("a.jpg", ("pod", "point", [[5, 5]]))}, ("shape without area", "a.json", None)),
    ],
)
def test_the_fault_is_named(tmp_path, files, problem):
    write(tmp_path, files)
    assert problems_of(tmp_path) == [problem]
    with pytest.raises(InputError, match=problem[1]):
        read(tmp_path)


def test_one_run_lists_every_problem_and_skip_bad_goes_on_without_those_photos(tmp_path):
    bad = {"images/c.jpg": 3, "labels/c.txt": ROW, "images/d.jpg": 4, "labels/d.txt": f"7{ROW}{ROW}1 9 9 9 9"}
    write(tmp_path, YOLO | bad | {"labels/e.txt": ROW})
    cut = tmp_path / "images/c.jpg"
    cut.write_bytes(cut.read_bytes()[:-300])
    with pytest.raises(InputError) as refusal:
        read(tmp_path)
    named = [line.split()[0] for line in str(refusal.value).splitlines()[1:-1]]
    assert named == ["images/c.jpg:", "labels/d.txt:1:", "labels/d.txt:3:", "labels/e.txt:"]
    assert read(tmp_path, skip_bad=True) == TRUTH


@pytest.mark.parametrize("side", ["valid", "plot2"])
def test_a_namesake_elsewhere_is_not_the_missing_photo(tmp_path, side):
    home = "train" if side == "valid" else "plot1"
    files = {f"{home}/{name}": content for name, content in VOC.items()}
    write(tmp_path, files | {f"{home}/c.xml": voc(TRUTH["b"]), f"{side}/c.jpg": 3})
    assert problems_of(tmp_path) == [("label without photo", f"{home}/c.xml", None)]


def test_a_photo_with_no_label_file_is_not_a_photo_of_nothing(tmp_path):
    write(tmp_path, YOLO | {"images/c.jpg": 3, "images/d.jpg": 4, "labels/d.txt": ""})
    assert read(tmp_path) == TRUTH | {"d": []}
    assert "Left out 1 unlabelled photo: images/c.jpg" in reading_of(tmp_path).warnings[0]
    assert read(tmp_path, unlabelled="background") == TRUTH | {"c": [], "d": []}


def test_a_photo_with_a_broken_label_file_never_becomes_background(tmp_path):
    write(tmp_path, VOC | {"c.jpg": 3, "c.xml": "<annotation>", "d.jpg": 4})
    assert read(tmp_path, unlabelled="background", skip_bad=True) == TRUTH | {"d": []}


def test_spellings_merge_by_a_setting(tmp_path):
    write(tmp_path, VOC | {"b.xml": voc([("Weed ", 10, 30, 50, 70)])})
    assert read(tmp_path, classes={"rename": {"Weed": "weed"}}) == TRUTH


def test_a_format_can_be_chosen(tmp_path):
    assert read(write(tmp_path, VOC | {"x.csv": CSV.replace("10,30", "15,30")}), format="voc") == TRUTH


def test_identical_files_are_one_photo_unless_their_boxes_differ(tmp_path):
    write(tmp_path, {"a.jpg": 1, "b.jpg": 1, "x.json": coco({"a.jpg": TRUTH["a"], "b.jpg": TRUTH["a"][::-1]})})
    assert read(tmp_path) == {"a": TRUTH["a"]}
    with pytest.raises(InputError, match=r"b\.jpg: is the same file as a\.jpg"):
        read(write(tmp_path, {"x.json": COCO}))


@pytest.mark.parametrize(
    ("files", "cause"), [({}, "holds no photos"), (PHOTOS, "2 photos but no labels"), ({"x.json": COCO}, "no photos")]
)
def test_sources_with_nothing_to_read(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path, files))


@pytest.mark.parametrize("name", ["../escaped.txt", "a/../../escaped.txt", "..\\escaped.txt", "C:\\escaped.txt"])
def test_zip_paths_that_escape_are_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("fine.txt", "x")
        archive.writestr(name, "x")
    (tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="outside the zip"):
        archives.unpack(tmp_path / "x.zip", tmp_path / "out")
    assert {path.name for path in tmp_path.rglob("*")} == {"x.zip", "out"}


def test_a_zip_past_the_limit_is_refused_by_its_declared_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a.jpg", "x")
        archive.filelist[0].file_size = 2 << 30
    with pytest.raises(InputError, match="100 times its own size"):
        read(tmp_path / "x.zip")


def test_a_cut_zip_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(write(tmp_path, {"x.zip": b"PK\3\4"}) / "x.zip")


def test_a_photo_past_the_size_limit_is_not_read(tmp_path, monkeypatch):
    write(tmp_path, YOLO | {"images/b.jpg": picture(2, (2000, 1000))})
    monkeypatch.setattr(inspection, "MAX_PHOTO_BYTES", 30_000)
    assert problems_of(tmp_path) == [("unreadable photo", "images/b.jpg", None)]
