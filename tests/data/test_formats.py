"""Every format, clean and as people really save it, gives the same boxes."""

import json
import shutil
import unicodedata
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
    read,
    reading_of,
    studio_region,
    voc,
    write,
)

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.sources import read_dataset


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_format_is_recognised_and_read(tmp_path, name):
    write(tmp_path, EXAMPLES[name])
    assert read(tmp_path) == TRUTH
    assert reading_of(tmp_path).formats == [name.partition(":")[0]]


@pytest.mark.parametrize("name", EXAMPLES)
def test_windows_text_and_litter_change_nothing(tmp_path, name):
    folder = write(tmp_path / "大豆 data", EXAMPLES[name])
    for path in list(folder.rglob("*.*")):
        if path.suffix != ".jpg":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
        write(folder, {f"__MACOSX/{path.name}": b"\0\5", path.with_name(f"._{path.name}"): b"\0\5"})
    write(folder, {".DS_Store": b"\0", "Thumbs.db": b"\0", "desktop.ini": "x", "README.txt": "说明".encode("gbk")})
    assert read(folder) == TRUTH
    assert reading_of(folder).warnings == []


def test_a_zip_reads_as_its_folder_does(tmp_path):
    folder = write(tmp_path / "wrapped" / "pods", YOLO)
    archive = tmp_path / shutil.make_archive(tmp_path / "pods", "zip", folder.parent)
    assert read(archive) == TRUTH
    assert [photo.name for photo in read_dataset(archive).photos] == ["images/a.jpg", "images/b.jpg"]


def test_a_zip_with_backslashes(tmp_path):
    folder = write(tmp_path / "pods", YOLO)
    with zipfile.ZipFile(tmp_path / "pods.zip", "w") as archive:
        for name in YOLO:
            archive.writestr(name.replace("/", "\\"), (folder / name).read_bytes())
    assert read(tmp_path / "pods.zip") == TRUTH


def test_a_label_file_can_be_the_source(tmp_path):
    other = coco({"a.jpg": [("pod", 1, 1, 9, 9)]})
    write(tmp_path, {"images/a.jpg": 1, "images/b.jpg": 2, "annotations/v2.json": COCO, "annotations/v1.json": other})
    assert read(tmp_path / "annotations" / "v2.json") == TRUTH


@pytest.mark.parametrize(
    "row",
    [
        "1\t0.15\t0.5\t0.2\t0.4",
        "1,0.15,0.5,0.2,0.4",
        "1, 0.15, 0.5, 0.2, 0.4",
        "1 0,15 0,5 0,2 0,4",
        "1;0,15;0,5;0,2;0,4",
        "\n  1.0  1.5e-01 .5 0.2 0.4  \n\n",
        "1 0.05 0.3 0.25 0.3 0.25 0.7 0.05 0.7",
        "1 0.05 0.5 0.15 0.3 0.25 0.7",
        "1 0.15 0.5 -0.2 -0.4",
    ],
)
def test_yolo_rows(tmp_path, row):
    assert read(write(tmp_path, YOLO | {"labels/b.txt": row})) == TRUTH


def test_yolo_rows_are_judged_one_by_one(tmp_path):
    mixed = "0 0.2 0.3 0.2 0.4\n1 0.5 0.2 0.9 0.4 0.75 0.9 0.6 0.8 0.55 0.5"
    assert read(write(tmp_path, YOLO | {"labels/a.txt": mixed})) == TRUTH


def test_yolo_key_points_are_not_an_outline(tmp_path):
    files = {"data.yaml": "names: [pod, weed]\nkpt_shape: [2, 2]", "labels/b.txt": "1 0.15 0.5 0.2 0.4 0.1 0.4 0.2 0.6"}
    assert read(write(tmp_path, YOLO | files)) == TRUTH


def test_yaml_names_stay_text(tmp_path):
    assert read_dataset(write(tmp_path, YOLO | {"data.yaml": "names:\n  1: no\n  0: 01"})).classes == ("01", "no")


def test_labelimg_stock_classes_are_dropped(tmp_path):
    files = {"a.jpg": 1, "a.txt": "3 0.2 0.3 0.2 0.4", "classes.txt": "dog\nperson\nchicken soup\npod \n\n"}
    assert read_dataset(write(tmp_path, files)).classes == ("pod",)


def test_darknet_lists_give_the_split(tmp_path):
    files = {name.replace("images", "obj").replace("labels", "obj"): each for name, each in YOLO.items() if "/" in name}
    lists = {"obj.names": "pod\nweed", "train.txt": "C:\\data\\obj\\a.jpg\n", "valid.txt": "/content/obj/b.jpg\n"}
    assert read(write(tmp_path, files | lists)) == TRUTH
    assert [photo.split for photo in reading_of(tmp_path).labelled.photos] == ["train", "validation"]


def test_voc_image_sets_with_numbers_for_names_are_not_yolo(tmp_path):
    names = [f"{count:06}" for count in range(6)]
    for seed, name in enumerate(names):
        write(tmp_path, {f"JPEGImages/{name}.jpg": seed, f"Annotations/{name}.xml": voc(TRUTH["b"])})
    lists = {"train": "\n".join(names[:5]), "val": names[5], "weed_train": " 1\n".join(names)}
    reading = reading_of(write(tmp_path, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}))
    assert (reading.problems, [photo.split for photo in reading.labelled.photos]) == (
        [],
        ["train"] * 5 + ["validation"],
    )


def test_parts_with_their_own_class_lists_merge_by_name(tmp_path):
    first = {"one/a.jpg": 1, "one/a.txt": YOLO["labels/a.txt"], "one/classes.txt": "pod\nweed"}
    second = {"two/b.jpg": 2, "two/b.txt": "0 0.15 0.5 0.2 0.4", "two/classes.txt": "weed\npod"}
    assert read(write(tmp_path, first | second)) == TRUTH


@pytest.mark.parametrize(
    ("photo", "label"),
    [("images/{}/1.jpg", "labels/{}/1.xml"), ("{}/JPEGImages/1.jpg", "{}/Annotations/1.xml"), ("{}/1.jpg", "{}/1.xml"),
     ("photos/{}/1.jpg", "xml/{}/1.xml")],
)  # fmt: skip
def test_namesakes_keep_their_own_labels(tmp_path, photo, label):
    for seed, plot in enumerate(["north", "south"]):
        write(tmp_path, {photo.format(plot): seed, label.format(plot): voc([(plot, 1, 2, 30, 40)])})
    dataset = read_dataset(tmp_path)
    assert len(dataset.photos) == 2
    assert all(dataset.classes[photo.boxes.class_ids[0]] in photo.name for photo in dataset.photos)


def test_coco_files_find_namesakes_by_their_split(tmp_path):
    for seed, side in enumerate(["train", "val"]):
        labels = coco({"1.jpg": [(side, 1, 2, 30, 40)]})
        write(tmp_path, {f"{side}2017/1.jpg": seed, f"annotations/instances_{side}2017.json": labels})
    labelled = reading_of(tmp_path).labelled
    found = [(photo.split, labelled.classes[photo.boxes.class_ids[0]]) for photo in labelled.photos]
    assert found == [("train", "train"), ("validation", "val")]


@pytest.mark.parametrize("ids", [(0, 1), (7, 90), ("1", "2"), ("x", "y"), (2.0, 1.0)])
def test_coco_ids(tmp_path, ids):
    document = json.loads(json.dumps(COCO))
    for entry in document["images"] + document["categories"]:
        entry["id"] = ids[entry["id"] - 1]
    for entry in document["annotations"]:
        entry.update({key: str(ids[entry[key] - 1]) for key in ("image_id", "category_id")})
    document["categories"].insert(0, {"id": 1000, "name": "pod", "supercategory": "none"})
    document["categories"].insert(0, {"id": 1001, "name": "plants", "supercategory": "none"})
    write(tmp_path, {**PHOTOS, "x.json": document})
    assert read(tmp_path) == TRUTH
    assert read_dataset(tmp_path).classes == ("pod", "weed")


@pytest.mark.parametrize(
    ("on_disk", "recorded"),
    [
        ("img/大豆 1.2.JPG", "D:\\标注\\大豆 1.2.jpg"),
        ("a.png", "a.jpg"),
        ("a.jpg", "/home/lab/old/a.jpg"),
        ("plot 1.2.jpg", "plot 1.2"),
        (unicodedata.normalize("NFD", "é.jpg"), "é.jpg"),
    ],
)
def test_recorded_names(tmp_path, on_disk, recorded):
    assert [*read(write(tmp_path, {on_disk: 1, "x.json": coco({recorded: TRUTH["a"]})})).values()] == [TRUTH["a"]]


def test_a_stale_voc_filename_never_takes_another_photo(tmp_path):
    assert (
        read(write(tmp_path, PHOTOS | {"a.xml": voc(TRUTH["a"], "b.jpg"), "b.xml": voc(TRUTH["b"], "0.jpg")})) == TRUTH
    )


@pytest.mark.parametrize("encoding", ["gb2312", "gbk", "utf-16", "big5"])
def test_xml_in_a_declared_encoding(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc([("大豆", 20, 10, 60, 50)])
    assert read(write(tmp_path, {"a.jpg": 1, "a.xml": text.encode(encoding)})) == {"a": [("大豆", 20, 10, 60, 50)]}


def test_voc_size_zero_swapped_corners_and_parts(tmp_path):
    part = "<part><name>seed</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    text = voc([("\n  pod\n", 60, "50.0", 20, 10)], size_wh=(0, 0)).replace("<bndbox>", part + "<bndbox>")
    assert read(write(tmp_path, {"a.jpg": 1, "a.xml": text})) == {"a": TRUTH["a"][:1]}


def test_crowd_and_difficult_boxes_are_ignore_regions(tmp_path):
    boxes = [("pod", 20, 10, 60, 50), ("pod", 100, 20, 180, 90, "ignore")]
    write(tmp_path, PHOTOS | {"a.xml": voc(boxes), "x.json": coco({"b.jpg": boxes})})
    assert read(tmp_path) == {"a": boxes, "b": boxes}


def test_boxes_slightly_outside_are_clipped_and_counted(tmp_path):
    write(tmp_path, {"a.jpg": 1, "a.xml": voc([("pod", -3, 10, 60, 104), ("pod", 0, 0, 200, 100)])})
    assert read(tmp_path) == {"a": [("pod", 0, 10, 60, 100), ("pod", 0, 0, 200, 100)]}
    assert reading_of(tmp_path).clipped == 1


def test_turned_rectangles(tmp_path):
    studio = [{"data": {"image": "a.jpg"}, "annotations": [{"result": [studio_region("pod", 50, 20, 20, 10, 90)]}]}]
    cvat = '<annotations><image name="b.jpg"><box label="pod" xtl="80" ytl="45" xbr="120" ybr="55" rotation="90"/>'
    write(tmp_path, PHOTOS | {"x.json": studio, "x.xml": cvat + "</image></annotations>"})
    assert read(tmp_path) == {"a": [("pod", 90, 20, 100, 60)], "b": [("pod", 95, 30, 105, 70)]}


def test_cvat_tracks(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="60" ybr="50"/>'
    text = f'<annotations><track label="pod">{box.format(0, 0)}{box.format(1, 1)}</track></annotations>'
    write(tmp_path, {"images/frame_000000.PNG": 1, "images/frame_000001.PNG": 2, "annotations.xml": text})
    assert read(tmp_path) == {"frame_000000": TRUTH["a"][:1]}


def test_labelme_polygons_of_one_group_are_one_object(tmp_path):
    parts = [("pod", "polygon", [[20, 10], [30, 10], [30, 20]]), ("pod", "polygon", [[50, 40], [60, 40], [60, 50]])]
    document = labelme("a.jpg", *parts)
    for shape in document["shapes"]:
        shape["group_id"] = 0
    assert read(write(tmp_path, {"a.jpg": 1, "a.json": document})) == {"a": TRUTH["a"][:1]}


def test_a_label_studio_task_that_nobody_finished_is_unlabelled(tmp_path):
    files = EXAMPLES["label-studio"]
    task = {"data": {"image": "c.jpg"}, "annotations": [], "predictions": files["project.json"][0]["predictions"]}
    write(tmp_path, files | {"c.jpg": 3, "project.json": [task, *files["project.json"]]})
    assert read(tmp_path) == TRUTH
    assert reading_of(tmp_path).unlabelled == ["c.jpg"]


def test_two_formats_that_agree_are_one_set_of_labels(tmp_path):
    assert read(write(tmp_path, EXAMPLES["voc"] | EXAMPLES["csv"] | EXAMPLES["coco"])) == TRUTH


def _table(header, row, separator=","):
    rows = [row(f"{stem}.jpg", *box) for stem, boxes in TRUTH.items() for box in boxes]
    return "\n".join([header, *(separator.join(map(str, cells)) for cells in rows)])


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace("0;", "0,0;"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        "Pod survey, 2024\n\n" + CSV + ",,,,,\n",
        CSV.replace("ymax\n", "ymax\n,,px,px,px,px\n").replace("180", "１８０．０"),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace("filename,class,xmin,ymin,xmax,ymax", "File Name,LABEL,X_Min (px),Y_Min,X_Max,Y_Max"),
        _table("filename,width,height,class,xmin,ymin,xmax,ymax", lambda f, *box: (f, 200, 100, *box)),
        _table("image,label,x1,y1,x2,y2,width,height", lambda f, n, a, b, c, d: (f, n, a, b, c, d, c - a, d - b)),
        _table("image,label,left,top,width,height", lambda f, n, a, b, c, d: (f, n, a, b, c - a, d - b)),
        _table("image,label,cx,cy,w,h", lambda f, n, a, b, c, d: (f, n, (a + c) / 2, (b + d) / 2, c - a, d - b)),
        _table(
            "ImageID,LabelName,XMin,XMax,YMin,YMax",
            lambda f, n, a, b, c, d: (f[0], n, a / 200, c / 200, b / 100, d / 100),
        ),
    ],
)
def test_csv(tmp_path, text):
    assert read(write(tmp_path, PHOTOS | {"labels.csv": text, "yield.csv": "plot,kg\n1,2"})) == TRUTH


def test_csv_numbers_follow_the_files_decimal_mark(tmp_path):
    text = "file;class;xmin;ymin;xmax;ymax\na.jpg;pod;1,250;10;1.250;50,5"
    assert read(write(tmp_path, {"a.jpg": picture(1, (1400, 60)), "x.csv": text})) == {
        "a": [("pod", 1.25, 10, 1250, 50.5)]
    }


def test_settings_rename_merge_and_drop_classes(tmp_path):
    write(tmp_path, YOLO)
    assert read(tmp_path, classes={"rename": {"pod": "plant", "weed": "plant"}})["a"][1] == ("plant", 100, 20, 180, 90)
    assert read(tmp_path, classes={"drop": ["weed"]}) == {"a": TRUTH["a"][:1], "b": []}


def test_the_real_sets(real_photos):
    counts = {}
    for name in ("sesame", "tomato-12mp"):
        dataset = read_dataset(real_photos / name)
        counts[name] = (len(dataset.photos), dataset.classes, int(dataset.box_counts().sum()))
    rows = sum(len(path.read_text().splitlines()) for path in real_photos.glob("sesame/*/labels/*.txt"))
    objects = sum(path.read_text().count("<object>") for path in real_photos.glob("tomato-12mp/*/*.xml"))
    assert counts == {"sesame": (120, ("crop", "weed"), rows), "tomato-12mp": (4, ("green", "red"), objects)}


def test_a_scoring_pair_needs_no_photos_and_is_not_clipped(tmp_path):
    truth = coco({"b.jpg": [("pod", -5, 0, 300, 10, "crowd")], "a.jpg": []})
    truth["images"].reverse()
    result = {"image_id": 2, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    write(tmp_path, {"t.json": truth, "p.json": [result], "wrong.json": [result | {"category_id": 0}]})
    assert read_scoring_pair(tmp_path / "t.json", tmp_path / "p.json") == (
        ("pod",),
        ["b.jpg", "a.jpg"],
        [Boxes([-5, 0, 300, 10], [0], ignore=[True]), Boxes()],
        [Boxes(), Boxes([1, 2, 4, 6], [0], [0.5])],
    )
    with pytest.raises(InputError, match=r"wrong\.json, entry 1: category_id 0"):
        read_scoring_pair(tmp_path / "t.json", tmp_path / "wrong.json")
