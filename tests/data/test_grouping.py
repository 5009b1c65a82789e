import re
import time

import numpy as np
import pytest
from data.builders import TRUTH, coco, coco_source, picture, voc, write
from PIL import Image, ImageDraw, ImageEnhance

from soyops.core.errors import InputError
from soyops.data import similarity
from soyops.data.grouping import suggest_pattern
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset

HASHES = ("0123456789abcdef" * 2, "fedcba9876543210" * 2)


def groups_of(source, **settings):
    return [photo.group for photo in read_dataset(source, DataSettings(**settings)).photos]


def named(folder, names):
    return coco_source(folder, dict.fromkeys(names, TRUTH["b"]))


@pytest.mark.parametrize(
    ("first", "second", "other"),
    [
        (f"IMG_1_jpg.rf.{HASHES[0]}", f"IMG_1_jpg.rf.{HASHES[1]}", f"IMG_2_jpg.rf.{HASHES[0]}"),
        ("GX01_frame20", "GX01_frame940", "GX02_frame20"),
        (f"walk_mp4-0_jpg.rf.{HASHES[0]}", f"walk_mp4-12_jpg.rf.{HASHES[1]}", "run_mp4-0"),
        ("video1_0001", "video1_0250", "video2_0001"),
        ("GX010110_000060", "GX010110_000120", "GX010111_000060"),
        ("north/frame_0001", "north/frame_0002", "south/frame_0001"),
        ("ortho_tile_0_1", "ortho_tile_3_2", "other_tile_0_1"),
        ("DJI_0001_x0_y512", "DJI_0001", "DJI_0002"),
        ("DJI_0001_r0_c1", "DJI_0001_r1_c1", "DJI_0002_r0_c1"),
        ("plot_0_0_512_512", "plot_410_0_922_512", "field_0_0_512_512"),
        ("IMG_7", "IMG_7_aug2_flip", "IMG_8"),
    ],
)
def test_names_that_say_one_group(tmp_path, first, second, other):
    photos = read_dataset(named(tmp_path, [f"{name}.jpg" for name in (first, second, other)])).photos
    group = {photo.path.relative_to(tmp_path).as_posix()[:-4]: photo.group for photo in photos}
    assert group[first] == group[second] != group[other]


@pytest.mark.parametrize(
    "pattern",
    ["IMG_000{}", "DSC0000{}", "tray_{}", "tray ({})", "agri_0_100{}", "20240101_12000{}", "crop_{}", "root_rot_{}",
     "plot{}/IMG_0001", "coldframe{}"],
)  # fmt: skip
def test_names_that_do_not(tmp_path, pattern):
    assert len(set(groups_of(named(tmp_path, [f"{pattern.format(count)}.jpg" for count in range(3)])))) == 3


def test_a_pattern_replaces_the_series_but_copies_stay_together(tmp_path):
    names = ["v_frame101.jpg", "v_frame150.jpg", *(f"v_frame{n}_jpg.rf.{h}.jpg" for n in (201,) for h in HASHES)]
    assert groups_of(named(tmp_path, names), group_by=r"frame(\d)") == ["1", "1", "2", "2"]
    assert len(set(groups_of(tmp_path, group_by=r"(.*)\.jpg"))) == 3


def test_a_pattern_can_capture_a_folder(tmp_path):
    assert groups_of(named(tmp_path, ["x/p1/a.jpg", "x/p1/b.jpg", "x/p2/a.jpg"]), group_by=r"^(p\d)/") == [
        "p1",
        "p1",
        "p2",
    ]


def test_a_pattern_that_misses_is_refused_with_examples(tmp_path):
    with pytest.raises(InputError, match=r"misses 1 of 2 photos, such as odd\.jpg"):
        groups_of(named(tmp_path, ["p1_a.jpg", "odd.jpg"]), group_by=r"^(p\d)")


COPIES = {
    "scaled": lambda image: image.resize((130, 65)),
    "stretched": lambda image: image.resize((160, 160)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_under_another_name_is_found_by_its_content(tmp_path, kind):
    write(tmp_path, {"a.jpg": 1, "b.jpg": COPIES[kind](picture(1)), "c.jpg": 2})
    write(tmp_path, {f"{stem}.xml": voc([("pod", 5, 5, 50, 50)], size_wh=(0, 0)) for stem in "abc"})
    assert groups_of(tmp_path) == ["a", "a", "c"]
    assert groups_of(tmp_path, near_duplicates=False) == ["a", "b", "c"]


def _tray(seed, side, count):
    image, boxes = picture(0, (960, 720)), []
    for x, y in np.random.default_rng(seed).integers(20, 620, (count, 2)).tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + 2 * side, y + side), fill=(150, 120, 60))
        boxes.append(("pod", x, y, x + 2 * side, y + side))
    return image, boxes


@pytest.mark.parametrize(("side", "count"), [(4, 30), (12, 3), (22, 1), (30, 2), (40, 12)])
def test_different_trays_on_one_background_stay_apart_and_a_copy_among_them_is_found(tmp_path, side, count):
    trays = {f"{seed:02}.jpg": _tray(seed, side, count) for seed in range(24)}
    image, boxes = trays["00.jpg"]
    mirrored = [(name, 960 - x2, y1, 960 - x1, y2) for name, x1, y1, x2, y2 in boxes]
    trays["copy.jpg"] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), mirrored
    write(tmp_path, {name: image for name, (image, _) in trays.items()})
    write(tmp_path, {"x.json": coco({name: boxes for name, (_, boxes) in trays.items()}, (960, 720))})
    assert groups_of(tmp_path) == [f"{seed:02}" for seed in [*range(24), 0]]


@pytest.mark.parametrize("darkest", [1, 0.7])
@pytest.mark.parametrize("jitter", [0, 12])
def test_trays_with_objects_in_the_same_cells_stay_apart(tmp_path, jitter, darkest):
    random, labels = np.random.default_rng(0), {}
    for tray in range(12):
        image, labels[f"{tray}.jpg"] = picture(0, (960, 720)), []
        for cell in np.mgrid[100:800:200, 100:600:200].reshape(2, -1).T:
            box = (np.r_[cell, cell + 70] + random.integers(-jitter, jitter + 1, 4)).tolist()
            ImageDraw.Draw(image).ellipse(box, fill=tuple(random.integers(60, 160, 3).tolist()))
            labels[f"{tray}.jpg"].append(("seedling", *box))
        write(tmp_path, {f"{tray}.jpg": ImageEnhance.Brightness(image).enhance(darkest ** (tray / 11))})
    assert len(set(groups_of(write(tmp_path, {"x.json": coco(labels, (960, 720))})))) == 12


@pytest.mark.parametrize("most_without_a_tree", [0, 100])
def test_copies_are_proposed_with_and_without_a_search_tree(monkeypatch, most_without_a_tree):
    monkeypatch.setattr(similarity, "_MOST_WITHOUT_A_TREE", most_without_a_tree)
    thumbnails = np.random.default_rng(0).integers(0, 255, (20, 4, 4, 3), np.uint8).repeat(6, 1).repeat(6, 2)
    pairs = similarity._propose_pairs(np.concatenate([thumbnails, thumbnails[:3, ::-1]]))
    assert sorted(pairs[:3].tolist()) == [[0, 20], [1, 21], [2, 22]]


def test_two_exports_of_bare_frames_are_two_videos(tmp_path):
    for video in ("north", "south"):
        named(tmp_path / video, ["images/frame_000000.jpg", "images/frame_000001.jpg"])
        assert groups_of(tmp_path / video) == groups_of(tmp_path / video / "annotations.json") == [video] * 2


def test_two_sides_with_the_same_frame_names_are_two_videos(tmp_path):
    named(tmp_path / "two", [f"images/{side}/frame_00000{n}.PNG" for side in ("Test", "Train") for n in (0, 1)])
    assert groups_of(tmp_path / "two") == ["two/test", "two/test", "two/train", "two/train"]
    named(tmp_path / "one", ["images/Test/frame_000000.PNG", "images/Train/frame_000001.PNG"])
    assert groups_of(tmp_path / "one") == ["one", "one"]


@pytest.mark.parametrize("pattern", [r"^(a|aa)+$", r"((a{1000}){1000}){1000}"])
def test_a_pattern_that_would_run_for_ever_is_refused(tmp_path, pattern):
    source, start = named(tmp_path, ["a" * 70 + ".jpg"]), time.process_time()
    with pytest.raises(InputError, match="takes too long to match"):
        groups_of(source, group_by=pattern)
    assert time.process_time() - start < 3


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("PI54{0}_{1}.jpg", "^([^_ .]+)"),
        ("2024060{1}_G{0}_top.jpg", "^[^_ ]*[_ ]([^_ .]+)"),
        ("cam{1}_plant{0}.jpg", "^[^_ ]*[_ ]([^_ .]+)"),
        ("soy-W{0}-{1}.jpg", "^[^-_ ]*[-_ ]([^-_ .]+)"),
        ("IMG_{0}{1}.jpg", None),
        ("2024060{0}_12000{1}.jpg", None),
        ("walk{0}_frame{1}.jpg", None),
    ],
)
def test_a_repeated_field_gets_a_pattern_suggested_that_works(tmp_path, name, pattern):
    photos = read_dataset(named(tmp_path, [name.format(a, b) for a in range(1, 5) for b in range(1, 4)])).photos
    advice = suggest_pattern(photos, DataSettings())
    assert re.findall(r"--group-by '(.*)'", "".join(advice)) == ([pattern] if pattern else [])
    if pattern:
        assert len(set(groups_of(tmp_path, group_by=pattern))) == 4
        assert not suggest_pattern(photos, DataSettings(group_by=pattern))


def test_a_second_shot_of_a_tray_is_found(tmp_path):
    image, boxes = _tray(1, 40, 12)
    moved = [(name, x1 - 8, y1 - 6, x2 - 8, y2 - 6) for name, x1, y1, x2, y2 in boxes]
    labels = coco({"a.jpg": boxes, "b.jpg": moved}, (940, 700))
    write(tmp_path, {"a.jpg": image.crop((0, 0, 940, 700)), "b.jpg": image.crop((8, 6, 948, 706)), "x.json": labels})
    assert groups_of(tmp_path) == ["a", "a"]


def test_rendered_trays_are_each_their_own_group(trays):
    assert len(set(groups_of(trays))) == 20


def test_sesame_copies_and_its_two_mirrored_pairs(real_photos):
    originals = {}
    for photo in read_dataset(real_photos / "sesame").photos:
        originals.setdefault(photo.group, set()).add(photo.path.name.split("_")[2])
    assert len(originals) == 73
    assert sorted(sorted(names) for names in originals.values() if len(names) > 1) == [
        ["1177", "1317"],
        ["1314", "1351"],
    ]
