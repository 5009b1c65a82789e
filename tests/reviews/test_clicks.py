"""The click tools and `soyops data outline`, with the real SAM."""

import signal
import sys

import cv2
import httpx
import numpy as np
import pytest
from data.builders import coco, write
from harness import eventually, free_ports, soyops, started
from PIL import Image
from playwright.sync_api import expect
from reviews.builders import queues_at

from soyops import Workspace
from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.outlines import Outlines
from soyops.sam.windows import holds, long_side, window_around, windows_for

SIZE = (480, 360)
# Slanting pods, which fill under half of their boxes.
PLACES = [(70, 70), (200, 60), (340, 80), (90, 200), (240, 190), (390, 210), (160, 300), (320, 300)]


def pod(x, y):
    return cv2.ellipse2Poly((x, y), (40, 12), 40, 0, 360, 10)


def pod_box(x, y):
    return [*pod(x, y).min(axis=0).tolist(), *pod(x, y).max(axis=0).tolist()]


def tray(places):
    pixels = np.random.default_rng(len(places)).normal((110, 85, 65), 6, (*SIZE[::-1], 3)).astype(np.uint8)
    return Image.fromarray(cv2.fillPoly(pixels, [pod(*place) for place in places], (120, 200, 70), cv2.LINE_AA))


def best_ious(boxes, places):
    """Of each pod, with the outline that fits it best."""
    found, true = (one.masks([0, 0, *SIZE], SIZE) for one in (boxes.outlines, Outlines.of([[pod(*p)] for p in places])))
    return np.array([max((one & other).sum() / (one | other).sum() for other in found) for one in true])


def test_pods_are_clicked_refined_and_found_on_the_labelling_page(tmp_path, reviewer):
    root, (port,) = tmp_path / "new", free_ports(1)
    folder, address = write(tmp_path / "trays", {"a.png": tray(PLACES), "b.png": tray(PLACES[2:])}), f"127.0.0.1:{port}"
    space = Workspace.create(root)
    with started(root, "label", folder, "--port", port, "--class", "pod") as process:
        eventually(lambda: process.alive() and queues_at(f"http://{address}"))
        ann = reviewer(f"http://{address}")
        outlines, save = ann.page.locator("path.box"), ann.page.locator("#save")
        ann.sees("trays/a.png")
        expect(ann.page.locator("#status")).to_contain_text("Reading the photo")
        ann.page.mouse.dblclick(*ann.on_screen(*PLACES[0]))  # before SAM is ready
        ann.press("Enter")
        expect(outlines).to_have_count(1, timeout=240_000)  # a first run downloads it
        expect(save).to_be_enabled()
        expect(ann.boxes).to_have_count(1)
        expect(ann.button("Find similar")).to_be_disabled()

        # A second click takes in the neighbour, and a rough box then corrects the first click.
        before = outlines.get_attribute("d")
        ann.page.keyboard.down("Shift")
        ann.click(*PLACES[1])
        ann.page.keyboard.up("Shift")
        expect(outlines).not_to_have_attribute("d", before)
        assert outlines.bounding_box()["x"] + outlines.bounding_box()["width"] > ann.on_screen(*PLACES[1])[0]
        ann.drag((25, 30), (115, 110))
        expect(save).to_be_enabled()
        expect(ann.boxes).to_have_count(1)
        ann.press("Control+z")
        expect(ann.page.locator("rect.box")).to_have_count(1)
        ann.press("Control+y")

        for place in PLACES[1:4]:
            ann.click(*place)
        expect(outlines).to_have_count(4)
        ann.page.mouse.click(*ann.on_screen(*PLACES[3]), button="right")
        ann.page.reload()
        expect(outlines).to_have_count(3)
        ann.button("Find similar").click()
        expect(ann.page.locator("#status")).to_contain_text("Found 5.")
        ann.sees("trays/a.png")
        route = f"http://{address}/v1/reviews/{ann.page.url.partition('=')[2]}/sam/outline"
        for prompt, status in (({}, 422), ({"box": [9, 9, 9, 20]}, 422), ({"clicks": [{"xy": [500, 9]}]}, 400)):
            asked = {"view": [0, 0, *SIZE], "label": "pod", "prompt": prompt}
            assert httpx.post(route, json=asked, trust_env=False).status_code == status
        ann.press("Enter")

        ann.sees("trays/b.png")
        ann.button("Find similar").click()  # from the first photo's pods alone
        expect(outlines).to_have_count(6)
        ann.press("Enter")
        expect(ann.page.locator("#empty")).to_be_visible()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.log()
    for photo, places in zip(space.data.load().photos, (PLACES, PLACES[2:]), strict=True):
        assert (len(photo.boxes), photo.outlined_by) == (len(places), "facebook/sam2.1-hiera-tiny")
        assert best_ious(photo.boxes, places).min() > 0.85


def test_where_sam_cannot_be_loaded_the_page_says_so_and_draws_boxes(tmp_path, reviewer):
    root, folder, (port,) = tmp_path / "new", write(tmp_path / "trays", {"a.png": 0, "b.png": 1}), free_ports(1)
    Workspace.create(root)
    with started(root, "label", folder, "--port", port, "--class", "pod", "--sam", folder) as process:
        eventually(lambda: process.alive() and queues_at(f"http://127.0.0.1:{port}"))
        ann = reviewer(f"http://127.0.0.1:{port}")
        expect(ann.notice).to_contain_text("has no config.json")
        ann.drag()
        expect(ann.page.locator("rect.box")).to_have_count(1)
        ann.press("Enter")
        ann.sees("trays/b.png")
        expect(ann.notice).to_be_hidden()
        assert "Warning" not in process.log()


@pytest.fixture
def boxed(tmp_path):
    """Two photos with boxes. In the first, people have outlined one pod and marked a crowd."""
    places = {"a.png": PLACES[:3], "b.png": PLACES[4:6]}
    boxes = {name: [("pod", *pod_box(*place)) for place in some] for name, some in places.items()}
    boxes["a.png"].append(("pod", 10, 250, 200, 350, "crowd"))
    labels = coco(boxes, SIZE)
    labels["annotations"][0]["segmentation"] = [pod(*PLACES[0]).ravel().tolist()]
    source = write(tmp_path / "source", {name: tray(some) for name, some in places.items()} | {"labels.json": labels})
    space = Workspace.create(tmp_path / "space")
    space.data.add(source)
    return space, source, places


@pytest.mark.slow
def test_outlining_goes_on_after_a_stop_and_keeps_what_people_drew(boxed, capfd):
    from soyops.sam.weights import DEFAULT_SAM
    from soyops.workflows.outline import outline_dataset
    from soyops.workspace.context import Context

    def stop_after_one_photo(message):
        if "1 of 2" in message:
            raise KeyboardInterrupt

    space, source, places = boxed
    before = space.data.load().photos
    with pytest.raises(KeyboardInterrupt):
        outline_dataset(Context.open(space.root), DEFAULT_SAM, stop_after_one_photo)
    assert len(space.data.log().versions) == 1
    result = space.data.outline()
    assert "Outlining 1 photo." in capfd.readouterr().err
    assert (result.changed, result.outlined, result.left, len(space.data.log().versions)) == (True, 4, 0, 2)
    after = space.data.load().photos
    for old, new in zip(before, after, strict=True):
        assert new.boxes.replace(outlines=None) == old.boxes.replace(outlines=None)
        assert (new.outlined_by, new.group, new.split) == (DEFAULT_SAM, old.group, old.split)
        assert new.boxes.outlines.present.tolist() == (~old.boxes.ignore).tolist()
        assert best_ious(new.boxes, places[old.name.rpartition("/")[2]]).min() > 0.85
    drawn = before[0].boxes.outlines.present
    assert after[0].boxes[drawn] == before[0].boxes[drawn]
    assert not space.data.add(source).changed
    assert not soyops(space.root, "data", "outline", "--json").json["changed"]


def test_without_the_extra_outlining_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install 'soyops\[sam\]'"):
        Workspace.create(tmp_path / "space").data.outline()


def test_a_large_photo_is_shown_to_sam_in_windows_that_hold_each_box():
    size, random = (4032, 3024), np.random.default_rng(0)
    corners = random.uniform(0, 1, (300, 2)) * size
    sides = np.where(np.arange(300) < 290, 40, 900)[:, None]
    boxes = Boxes(np.hstack([corners, corners + sides]), np.zeros(300)).clipped(size)
    windows = windows_for(size, boxes)
    assert sorted(row for rows in windows.values() for row in rows) == list(range(300))
    assert len(windows) < 40
    for window, rows in windows.items():
        assert holds((0, 0, *size), window)
        assert all(holds(window, boxes.xyxy[row]) and (row >= 290 or long_side(window) == 1008) for row in rows)
    assert window_around((640, 640), [10, 10, 30, 30]) == (0, 0, 640, 640)
    assert window_around(size, [0, 0, *size]) == (0, 0, *size)
