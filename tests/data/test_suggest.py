"""`soyops data suggest`, and the order in which `soyops label` offers a folder's photos."""

import shutil

import numpy as np
import pytest
from data.builders import write
from harness import add_settings, soyops
from PIL import Image

from soyops import Workspace
from soyops.core.errors import InputError
from soyops.sample.trays import render_tray
from soyops.workflows.label import FolderReviewService
from soyops.workspace.context import Context


def offered(root, folder, count):
    service, passed = FolderReviewService(Context.open(root), folder, None, ["pod"]), []
    for _ in range(count):
        passed.append(service.next_photo(service.summaries()[0].queue, "tab", passed).photo.review_id)
    return [service.capture(one).file.rpartition("/")[2] for one in passed]


def test_without_a_model_each_video_is_offered_in_turn(tmp_path):
    names = [f"{video}_frame_{number:04}.jpg" for video in ("north", "south", "west") for number in range(3)]
    folder, space = write(tmp_path / "new", dict(zip(names, range(9), strict=True))), Workspace.create(tmp_path / "w")
    assert offered(space.root, folder, 4) == [names[0], names[3], names[6], names[1]]
    with pytest.raises(InputError, match="no model"):
        space.data.suggest(folder)
    with pytest.raises(InputError, match="not a folder with photos"):
        space.data.suggest(tmp_path / "absent")


def test_photos_whose_names_tell_nothing_are_offered_from_all_over_the_folder(tmp_path):
    folder = write(tmp_path / "new", {f"IMG_{number:04}.jpg": number for number in range(60)})
    assert offered(Workspace.create(tmp_path / "w").root, folder, 3) == ["IMG_0000.jpg", "IMG_0020.jpg", "IMG_0040.jpg"]


def test_photos_of_the_failing_class_come_first_spread_over_groups_and_are_labelled_so(workspace, photo, tmp_path):
    folder, with_it = write(tmp_path / "new", {"broken.jpg": b"no"}), {"b_frame_0001.jpg", "c_frame_0000.jpg"}
    shutil.copy(photo, folder / "known.jpg")
    for seed, name in enumerate(f"{video}_frame_000{number}.jpg" for video in "abc" for number in range(2)):
        pixels, boxes = render_tray(11, seed)
        pixels, table = pixels.copy(), np.median(pixels, axis=(0, 1))
        for left, top, right, bottom in () if name in with_it else boxes.xyxy[boxes.class_ids >= 2].astype(int):
            pixels[top:bottom, left:right] = table
        Image.fromarray(pixels).save(folder / name, quality=90)
    add_settings(workspace, "gate: {class_ap50: {4-seed: 1}}")
    Workspace(workspace).gate("pods:1")

    outcome = soyops(workspace, "data", "suggest", folder, "--json")
    assert (outcome.json["model"], outcome.json["classes"], outcome.json["ranked"]) == ("pods:1", ["4-seed"], 6)
    order = [one["path"].rpartition("/")[2] for one in outcome.json["photos"]]
    assert set(order[:2]) == with_it
    assert "broken.jpg" in outcome.stderr
    assert offered(workspace, folder, 6) == order
