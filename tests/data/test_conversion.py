import itertools

import pytest
from data.builders import TRUTH, YOLO, boxes_of, coco_source, read, reading_of, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from soyops.core.errors import InputError
from soyops.data.conversion import convert
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset

TARGETS = ("coco", "yolo", "voc", "label-studio")
NAMES = ("大豆", "no", "01", "a<b>&'c\"", "two words", "x: y, #z")
boxes = st.builds(
    lambda name, x, y, width, height, ignore: (name, x / 4, y / 4, (x + width) / 4, (y + height) / 4, *ignore),
    st.sampled_from(NAMES),
    *(st.integers(low, high) for low, high in [(0, 400), (0, 200), (8, 400), (8, 200)]),
    st.sampled_from([(), (), ("ignore",)]),
)


def unordered(found):
    return {stem: sorted(rows) for stem, rows in found.items()}


@settings(max_examples=12)
@given(st.lists(st.lists(boxes, max_size=5), min_size=2, max_size=2), st.permutations(TARGETS))
def test_a_round_trip_through_every_format_keeps_every_box(tmp_path_factory, drawn, order):
    folder = tmp_path_factory.mktemp("trip")
    truth = {"a b.1": [(name, 0, 0, 200, 100) for name in NAMES], "豆 50%+#": drawn[0], "c": drawn[1], "empty": []}
    source = coco_source(folder / "start", {f"{stem}.jpg": rows for stem, rows in truth.items()})
    for target in order:
        convert(source, folder / target, target, DataSettings(empty="background"))
        source = folder / target
        assert unordered(read(source, empty="background")) == unordered(truth)


def test_pycocotools_reads_our_coco(tmp_path):
    convert(write(tmp_path / "in", YOLO), tmp_path / "out", "coco", DataSettings())
    theirs = COCO(tmp_path / "out/annotations.json")
    assert [(theirs.cats[each["category_id"]]["name"], each["bbox"]) for each in theirs.imgToAnns[1]] == [
        ("pod", [20, 10, 40, 40]),
        ("weed", [100, 20, 80, 70]),
    ]
    assert (tmp_path / "out/images/a.jpg").read_bytes() == (tmp_path / "in/images/a.jpg").read_bytes()


def test_the_class_order_of_the_source_is_kept(tmp_path):
    convert(
        write(tmp_path / "in", YOLO | {"data.yaml": "names: [weed, pod]"}), tmp_path / "out", "yolo", DataSettings()
    )
    assert [float(word) for word in (tmp_path / "out/labels/b.txt").read_text().split()] == [1, 0.15, 0.5, 0.2, 0.4]


@pytest.mark.parametrize("target", TARGETS)
def test_namesakes_do_not_overwrite_each_other(tmp_path, target):
    files = {"x/1.jpg": TRUTH["a"], "y/1.png": TRUTH["b"], "x_1.jpg": []}
    convert(coco_source(tmp_path / "in", files), tmp_path / "out", target, DataSettings())
    assert sorted(boxes_of(read_dataset(tmp_path / "out")).values()) == sorted(files.values())


@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_a_leaking_split_is_not_passed_on(tmp_path, target):
    names = [f"{side}/v{video}_frame{count}.jpg" for count, side in enumerate(["train", "test"]) for video in range(4)]
    source = coco_source(tmp_path / "in", dict(zip(names, itertools.repeat(TRUTH["b"]))))
    assert "leaks in 4 groups" in convert(source, tmp_path / "out", target, DataSettings())[1][0]
    sides = {(photo.name.rpartition("/")[2][:2], photo.split) for photo in reading_of(tmp_path / "out").labelled.photos}
    assert len(sides) == 4
    assert {side for _, side in sides} == {"train", "validation", "test"}


def test_nothing_is_overwritten(tmp_path):
    with pytest.raises(InputError, match="not an empty folder"):
        convert(write(tmp_path, YOLO), tmp_path, "coco", DataSettings())
