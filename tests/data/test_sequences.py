"""Videos and tiles are found by their content, under names that tell nothing."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from data.builders import coco, write
from PIL import ExifTags, Image

from soyops.data import sequences
from soyops.data.grouping import assign_groups
from soyops.data.inspection import Inspector
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset
from soyops.data.splitting import extend_split, split_fault

SIDE = 200
SOILS = [(130, 95, 60), (90, 80, 75), (165, 140, 100), (110, 60, 50)]


def soil(seed, height, width):
    random = np.random.default_rng(seed)
    clods = cv2.resize(random.normal(0, 22, (height // 5, width // 5)), (width, height), interpolation=cv2.INTER_CUBIC)
    return (clods[..., None] + SOILS[seed % 4]).clip(0, 255).astype(np.uint8)


def sow(pixels, centres, random):
    for x, y in centres.tolist():
        for leaf in random.integers(-5, 6, (3, 2)).tolist():
            colour = (50, int(random.integers(120, 220)), 50)
            cv2.ellipse(pixels, (x + leaf[0], y + leaf[1]), (8, 3), random.uniform(0, 180), 0, 360, colour, -1)


@cache
def field(seed):
    random, pixels = np.random.default_rng(seed), soil(seed, 1000, 2400)
    centres = random.integers(0, (2400, 1000), (450, 2))
    sow(pixels, centres, random)
    return pixels, centres


def shot(scene, x, y, degrees=0, noise=0):
    """The photo around a point of a scene, and its boxes."""
    pixels, centres = scene
    turn = cv2.getRotationMatrix2D((x, y), degrees, 1)
    turn[:, 2] += SIDE / 2 - np.array([x, y])
    photo = cv2.warpAffine(pixels, turn, (SIDE, SIDE))
    photo = (photo + np.random.default_rng(x).normal(0, noise, photo.shape)).clip(0, 255).astype(np.uint8)
    seen = [centre for centre in centres @ turn[:, :2].T + turn[:, 2] if centre.min() > 0 and centre.max() < SIDE]
    return photo, [("plant", *np.r_[centre - 12, centre + 12].clip(0, SIDE).tolist()) for centre in seen]


def video(seed, count=8, step=70, turning=0):
    return [shot(field(seed), 200 + step * at, 300, turning * at, noise=20) for at in range(count)]


def source(folder, shots):
    """From each photo's name, pixels and boxes."""
    files = {name: Image.fromarray(pixels) for name, (pixels, _) in shots.items()}
    return write(folder, {**files, "x.json": coco({name: boxes for name, (_, boxes) in shots.items()}, (SIDE, SIDE))})


def numbered(shots, name="IMG_{:04}.jpg"):
    return {name.format(at): each for at, each in enumerate(shots)}


def found(folder, shots, **settings):
    """The sizes of the groups, each of which must be a run of the photos as they are given."""
    group_of = {p.path: p.group for p in read_dataset(source(folder, shots), DataSettings(**settings)).photos}
    places = defaultdict(list)
    for at, name in enumerate(shots):
        places[group_of[folder / name]].append(at)
    assert all(run == list(range(run[0], run[-1] + 1)) for run in places.values())
    return [len(run) for run in places.values()]


@pytest.mark.parametrize("turning", [0, 25])
@pytest.mark.parametrize("name", ["IMG_{all:04}.jpg", "{all}.png", "60-2{seed}_{at}.jpg", "v{seed}/{at}.jpg"])
def test_each_video_is_one_group(tmp_path, name, turning):
    shots = {
        name.format(all=8 * seed + at, seed=seed, at=at + 95): frame
        for seed in range(3)
        for at, frame in enumerate(video(seed, turning=turning))
    }
    assert found(tmp_path, shots) == [8, 8, 8]


def test_content_is_ignored_where_the_setting_says_so(tmp_path):
    assert found(tmp_path, numbered(video(0, 3)), near_duplicates=False) == [1, 1, 1]


def test_a_blurred_frame_and_a_jump_do_not_cut_a_video(tmp_path):
    frames = video(0, 20)
    frames[4] = cv2.blur(frames[4][0], (25, 25)), frames[4][1]
    assert found(tmp_path, numbered([*frames[:10], *frames[14:], *video(1)])) == [16, 8]


def test_a_named_video_is_whole_though_most_of_its_frames_do_not_overlap(tmp_path):
    shots = {f"v{seed}_{at}.jpg": video(seed, 30)[at] for seed in range(3) for at in (0, 1, 2, 9, 15, 22, 29)}
    assert found(tmp_path, shots) == [7, 7, 7]


def test_a_short_video_is_found_among_more_photos_than_are_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(sequences, "_SAMPLE", 4)
    read, read_view = [], sequences.read_view
    monkeypatch.setattr(sequences, "read_view", lambda path, *rest: read.append(path) or read_view(path, *rest))
    stills = [shot(field(seed), x, 700) for seed in range(10) for x in range(200, 2400, 220)]
    assert found(tmp_path, numbered([*stills[:50], *video(11, 4), *stills[50:]])) == [1] * 50 + [4] + [1] * 50
    assert len(set(read)) < 60


def test_a_long_video_is_mostly_joined_from_its_thumbnails(tmp_path, monkeypatch):
    monkeypatch.setattr(sequences, "_SAMPLE", 8)
    monkeypatch.setattr(sequences, "_MANY", 50)
    compared, compare = [], sequences.compare
    monkeypatch.setattr(sequences, "compare", lambda *views: compared.append(1) or compare(*views))
    assert found(tmp_path, numbered([*video(0, 40, step=50), *video(1, 40, step=50)])) == [40, 40]
    assert len(compared) < 30


def test_capture_times_order_frames_whose_names_do_not(tmp_path):
    frames = [*video(0, 6, step=110), *video(1, 6, step=110)]
    names = [f"{'abcdefghijkl'[at]}.jpg" for at in (0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11)]
    source(tmp_path, dict(zip(names, frames, strict=True)))
    assert len({photo.group for photo in read_dataset(tmp_path).photos}) == 12
    for second, (name, (pixels, _)) in enumerate(zip(names, frames, strict=True)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:06:01 10:00:{second:02}"
        Image.fromarray(pixels).save(tmp_path / name, quality=92, exif=exif)
    group_of = {photo.name: photo.group for photo in read_dataset(tmp_path).photos}
    assert [group_of[name] for name in names] == [group_of[names[0]]] * 6 + [group_of[names[6]]] * 6
    assert len(set(group_of.values())) == 2


def test_two_cameras_with_the_same_names_are_two_videos(tmp_path):
    folders = [source(tmp_path / str(seed), numbered(video(seed))) for seed in range(2)]
    photos = [photo for folder in folders for photo in read_dataset(folder, DataSettings(near_duplicates=False)).photos]
    groups = [photo.group for photo in regrouped(photos)]
    assert groups == [groups[0]] * 8 + [groups[8]] * 8
    assert groups[0] != groups[8]


def tiles(seed, step, columns, rows):
    return {(x, y): shot(field(seed), 100 + step * x, 100 + step * y) for x in range(columns) for y in range(rows)}


@pytest.mark.parametrize("name", ["DSC_14{seed}_{at}.jpg", "{all:03}.jpg"])
def test_overlapping_tiles_are_grouped_by_their_photo(tmp_path, name):
    shots = {
        name.format(seed=seed, at=at, all=12 * seed + at): tile
        for seed in (0, 4, 8)  # on soil of one colour
        for at, tile in enumerate(tiles(seed, 150, 3, 4).values())
    }
    assert found(tmp_path, shots) == [12, 12, 12]


@pytest.mark.parametrize(("step", "sizes"), [(SIDE, [5] * 6), (160, [30]), (180, [30])])
def test_a_lone_mosaic_is_cut_into_strips_unless_its_tiles_overlap(tmp_path, step, sizes):
    assert found(tmp_path, {f"tile_{x}_{y}.jpg": tile for (x, y), tile in tiles(0, step, 6, 5).items()}) == sizes


def tray(seed, layout, shake):
    """The cloth, the card and the ruler are the same in each."""
    random, pixels = np.random.default_rng(seed), soil(0, 300, 300)
    cv2.rectangle(pixels, (55, 55), (150, 85), (250, 250, 250), -1)
    cv2.putText(pixels, "Trial 7B", (58, 78), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 2)
    pixels[228:245, ::6] = 255
    cells = np.mgrid[80:240:45, 110:220:45].reshape(2, -1).T
    centres = cells if layout == "cells" else random.integers((65, 100), (235, 215), (layout, 2))
    sow(pixels, centres, random)
    return shot((pixels, centres), *(150 + random.integers(-shake, shake + 1, 2)).tolist(), noise=3)


@pytest.mark.parametrize(("layout", "shake"), [(1, 0), (1, 30), (6, 0), (6, 30), (30, 0), (30, 30), ("cells", 0)])
def test_different_trays_on_one_cloth_with_one_ruler_stay_apart(tmp_path, layout, shake):
    assert found(tmp_path, numbered(tray(seed, layout, shake) for seed in range(10))) == [1] * 10


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("is_plain", [True, False])
def test_seeds_that_all_look_alike_do_not_join_their_trays(tmp_path, is_plain, count):
    random, shots = np.random.default_rng(count), []
    for _ in range(16):
        pixels = np.full((SIDE, SIDE, 3), 70, np.uint8) if is_plain else soil(1, SIDE, SIDE)
        centres = random.integers(15, SIDE - 15, (count, 2))
        for centre in centres:
            cv2.fillPoly(pixels, [np.array([(-10, -8), (9, -10), (10, 9), (0, 2), (-8, 10)]) + centre], (230, 200, 40))
        shots.append(shot((pixels, centres), SIDE // 2, SIDE // 2))
    assert found(tmp_path, numbered(shots)) == [1] * 16


def test_tiles_of_objects_on_a_plain_background_are_found(tmp_path):
    random, pixels = np.random.default_rng(0), np.full((SIDE, 3 * SIDE, 3), 235, np.uint8)
    centres = random.integers(0, (3 * SIDE, SIDE), (70, 2))
    sow(pixels, centres, random)
    assert found(tmp_path, numbered(shot((pixels, centres), x, SIDE // 2) for x in range(100, 501, 100))) == [5]


def test_trays_that_were_each_shot_twice_are_pairs(tmp_path):
    shots = [tray(seed, 8, shake) for seed in range(9) for shake in (0, 14)]
    assert found(tmp_path, {f"day{at // 6}_{at}.jpg": each for at, each in enumerate(shots)}) == [2] * 9


def test_data_that_is_one_video_is_refused_with_a_pattern_that_cuts_it(tmp_path):
    source(tmp_path, numbered(video(0, 40, step=50)))
    fault = split_fault(extend_split(read_dataset(tmp_path), DataSettings())[0])
    assert "40 photos form 1 labelled group" in fault
    settings = DataSettings(group_by=re.search(r"--group-by '(.*?)'", fault)[1])
    assert split_fault(extend_split(read_dataset(tmp_path, settings), settings)[0]) is None


def regrouped(photos, cache_file=None):
    inspector = Inspector(cache_file)
    inspector.inspect([str(photo.path) for photo in photos])
    photos = assign_groups(photos, inspector, DataSettings())
    inspector.save()
    return photos


def test_in_a_stored_split_overlap_retires_a_photo_and_a_name_alone_does_not(tmp_path):
    shots = {f"v{seed}_{at}.jpg": video(seed, 30)[at] for seed in range(3) for at in (0, 1, 2, 20)}
    stored = read_dataset(source(tmp_path, shots), DataSettings(near_duplicates=False))
    sides = {"v0_2.jpg": "test", "v1_20.jpg": "test", "v2_20.jpg": "validation"}
    photos = regrouped([replace(photo, split=sides.get(photo.name, "train")) for photo in stored.photos])
    after, messages = extend_split(replace(stored, photos=tuple(photos)), DataSettings())
    assert {photo.name: photo.split for photo in after.photos if photo.split != "train"} == sides | {"v0_2.jpg": None}
    assert messages[0].startswith("Retired 1 held-out photo (v0_2.jpg)")


def test_a_new_frame_is_compared_only_with_its_neighbour(tmp_path, monkeypatch):
    folder = source(tmp_path / "video", numbered(video(0)))
    photos = read_dataset(folder, DataSettings(near_duplicates=False)).photos
    regrouped(photos[:-1], tmp_path / "cache")
    read, read_view = [], sequences.read_view
    monkeypatch.setattr(sequences, "read_view", lambda path, *rest: read.append(path) or read_view(path, *rest))
    assert len({photo.group for photo in regrouped(photos, tmp_path / "cache")}) == 1
    assert sorted(read) == [str(photo.path) for photo in photos[-2:]]


@pytest.mark.parametrize(("name", "pattern", "count"), [("pear", r"DSC_\d+", 34), ("potato", r"tile_\d+", 15)])
def test_real_tiles(real_photos, name, pattern, count):
    photos = read_dataset(real_photos / name, DataSettings(skip_bad=True)).photos
    assert len({photo.group for photo in photos}) == count
    assert len({(photo.group, re.search(pattern, photo.name)[0]) for photo in photos}) == count


def test_real_videos_under_names_that_follow_no_known_pattern(real_photos):
    frames = read_dataset(real_photos / "growingsoy", DataSettings(near_duplicates=False)).photos
    names = [re.sub(r".*GX01(\d+)_frame(\d+).*", r"60-\1_\2.jpg", frame.name) for frame in frames]
    photos = regrouped([replace(frame, name=name) for frame, name in zip(frames, names, strict=True)])
    assert len({photo.group for photo in photos}) == len({(photo.group, photo.name[:7]) for photo in photos}) == 9
