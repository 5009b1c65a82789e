import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from dvc.repo import Repo
from pycocotools.coco import COCO

from soyops.core.errors import InputError
from soyops.core.images import decode_image
from soyops.sample.export import SAMPLE_SIZE, write_sample
from soyops.sample.trays import CLASSES, SIZE_WH, lay_tray, photograph, render_tray

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample") / "data"
    write_sample(folder)
    return folder


@pytest.fixture(scope="module")
def trays():
    return [lay_tray(0, index) for index in range(SAMPLE_SIZE)]


def test_rendering_gives_the_set_that_data_dvc_pins(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(sample.parent)
    with Repo.init(no_scm=True) as repo:
        repo.add("data")
    rendered, pinned = (yaml.safe_load((folder / "data.dvc").read_text()) for folder in (sample.parent, ROOT))
    assert rendered["outs"] == pinned["outs"]


def test_the_bytes_do_not_depend_on_the_cpus_vector_instructions(sample, tmp_path):
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    plain_cpu = {"NPY_DISABLE_CPU_FEATURES": " ".join(features), "JSIMD_FORCENONE": "1"}
    script = "import pathlib, soyops.sample.export as export; export.write_sample(pathlib.Path(), 6)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | plain_cpu, check=True)
    photos = list((tmp_path / "images").iterdir())
    assert len(photos) == 6
    for photo in photos:
        assert photo.read_bytes() == (sample / "images" / photo.name).read_bytes()


def test_the_seed_and_the_index_each_change_the_tray():
    first, other_index, other_seed = (render_tray(seed, index)[1] for seed, index in ((0, 0), (0, 1), (1, 0)))
    assert first != other_index != other_seed != first


def test_the_coco_file_holds_what_was_rendered(sample):
    coco = COCO(sample / "annotations.json")
    assert tuple(category["name"] for category in coco.cats.values()) == CLASSES
    assert [image["file_name"] for image in coco.imgs.values()] == sorted(path.name for path in sample.glob("images/*"))
    pixels, boxes = render_tray(0, 6)
    labels = coco.imgToAnns[7]
    assert [label["bbox"] for label in labels] == np.hstack([boxes.xyxy[:, :2], boxes.sizes_wh]).tolist()
    assert [coco.cats[label["category_id"]]["name"] for label in labels] == [CLASSES[i] for i in boxes.class_ids]
    stored = decode_image(sample / "images" / coco.imgs[7]["file_name"])
    assert stored.size_wh == (coco.imgs[7]["width"], coco.imgs[7]["height"]) == (768, 576)
    assert np.abs(stored.pixels.astype(int) - pixels).mean() < 4


def test_counts_class_shares_and_seed_sizes(trays):
    counts = np.array([tray.boxes.counts(len(CLASSES)) for tray in trays])
    totals = counts.sum(axis=1)
    assert 35 <= totals.min() < 45 and 100 < totals.max() <= 110
    assert counts.sum(axis=0) / totals.sum() == pytest.approx(np.array([14, 30, 32, 23]) / 99, abs=0.015)
    sizes = [placed.pod.shape.seed_size for tray in trays for placed in tray.pods]
    assert (min(sizes), max(sizes)) == pytest.approx((11, 17), abs=0.3)


def test_boxes_are_tight_around_what_the_photo_shows(trays):
    tray = min(trays, key=lambda tray: len(tray.pods))

    def photo_with_one_pod_lit(lit):
        pods = [
            replace(placed, pod=replace(placed.pod, colour=np.float32(200 if number == lit else 30)))
            for number, placed in enumerate(tray.pods)
        ]
        return photograph(replace(tray, pods=pods))[..., 1].astype(int)

    unlit = photo_with_one_pod_lit(None)
    for number, box in enumerate(tray.boxes.xyxy):
        change = photo_with_one_pod_lit(number) - unlit
        x, y, width, height = cv2.boundingRect((change > change.max() / 3).astype(np.uint8))
        assert [x, y, x + width, y + height] == pytest.approx(box, abs=1)


def test_pods_touch_and_overlap_but_no_seed_or_box_edge_is_hidden(trays):
    touching, overlapped = [], []
    for tray in trays:
        on_top = np.full(SIZE_WH[::-1], -1, np.int16)
        for number, placed in enumerate(tray.pods):
            on_top[placed.window][placed.pod.mask] = number
        for number, (placed, box) in enumerate(zip(tray.pods, tray.boxes.xyxy.tolist(), strict=True)):
            owners, mask = on_top[placed.window], placed.pod.mask
            seen = owners == number
            assert all(seed.sum() > 50 and seen[seed].all() for seed in placed.pod.seed_masks)
            x, y, width, height = cv2.boundingRect(seen.astype(np.uint8))
            assert [placed.left + x, placed.top + y, placed.left + x + width, placed.top + y + height] == box
            near = cv2.dilate(mask.astype(np.uint8), np.ones((3, 3))).astype(bool)
            touching.append((owners[near & ~seen] >= 0).any())
            overlapped.append(not seen[mask].all())
    assert np.mean(touching) > 0.4
    assert np.mean(overlapped) > 0.2


def test_outlines_lie_on_the_edges_of_the_painted_pods():
    tray = lay_tray(0, 0)
    masks = tray.boxes.outlines.masks((0, 0, *SIZE_WH), SIZE_WH)
    for placed, mask in zip(tray.pods, masks, strict=True):
        assert mask[placed.window].sum() == mask.sum()
        assert (mask[placed.window] != placed.pod.mask).sum() < 0.03 * mask.sum()


def test_true_sizes_agree_with_the_painted_pods():
    for placed in lay_tray(0, 0).pods:
        pod = placed.pod
        straight = max(cv2.minAreaRect(pod.outline.astype(np.float32))[1])
        assert 0.98 * straight < pod.length < 1.25 * straight
        inscribed = 2 * cv2.distanceTransform(np.pad(pod.mask, 1).astype(np.uint8), cv2.DIST_L2, 0).max()
        assert pod.width == pytest.approx(inscribed, abs=1.5)


def test_a_sample_can_be_written_with_outlines(tmp_path):
    write_sample(tmp_path, 1, outlines=True)
    written = [label["segmentation"] for label in COCO(tmp_path / "annotations.json").imgToAnns[1]]
    for [ring], [true] in zip(written, lay_tray(0, 0).boxes.outlines.rings(), strict=True):
        assert ring == pytest.approx(true.ravel(), abs=0.01)


def right_at_best_threshold(lengths, is_three):
    """How many pods the best rule "longer than this has three seeds" gets right."""
    in_order = is_three[np.argsort(lengths)]
    return in_order.sum() + max(0, np.cumsum(np.where(in_order, -1, 1)).max())


@pytest.mark.parametrize(
    "length_of",
    [
        pytest.param(lambda pod: max(cv2.minAreaRect(cv2.findNonZero(pod.mask.astype(np.uint8)))[1]), id="pixels"),
        pytest.param(lambda pod: pod.shape.length - pod.shape.stalk - pod.shape.beak, id="husk along its curve"),
    ],
)
def test_length_alone_does_not_tell_two_seeds_from_three(trays, length_of):
    photos = []
    for tray in trays:
        pods = [placed.pod for placed in tray.pods if len(placed.pod.shape.seeds) in (2, 3)]
        photos.append(
            (np.array([length_of(pod) for pod in pods]), np.array([len(pod.shape.seeds) == 3 for pod in pods]))
        )
    lengths, is_three = (np.concatenate(column) for column in zip(*photos, strict=True))
    one_threshold = right_at_best_threshold(lengths, is_three) / len(lengths)
    one_a_photo = sum(right_at_best_threshold(*photo) for photo in photos) / len(lengths)
    print(
        f"length alone, {len(lengths)} pods: {one_threshold:.1%} with one threshold, {one_a_photo:.1%} with one a photo"
    )
    assert 0.5 < one_threshold < 0.85
    assert one_threshold <= one_a_photo < 0.9


def test_a_smaller_sample_replaces_a_larger_one(tmp_path):
    write_sample(tmp_path, 2)
    write_sample(tmp_path, 1, seed=1)
    assert [path.name for path in (tmp_path / "images").iterdir()] == ["tray_0001.jpg"]
    assert len(json.loads((tmp_path / "annotations.json").read_text())["images"]) == 1


@pytest.mark.parametrize("name", ["annotations.json", "images/tray_0001.jpg"])
def test_a_users_files_are_never_replaced(tmp_path, name):
    (tmp_path / "images").mkdir()
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="Choose an empty folder"):
        write_sample(tmp_path, 1)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(("count", "seed"), [(0, 0), (1, -1)])
def test_an_impossible_count_or_seed_is_refused(tmp_path, count, seed):
    with pytest.raises(InputError, match="count from 1"):
        write_sample(tmp_path, count, seed)
