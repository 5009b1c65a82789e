"""What released versions stored must open in every later one. Never change these archives: add another."""

import json
import shutil
from pathlib import Path

import pytest
from harness import soyops

from soyops.data.adding import update_dataset
from soyops.data.history import check_out
from soyops.data.store import load_dataset
from soyops.data.versions import current_pin
from soyops.errors import InputError
from soyops.evolution.queue import Queue
from soyops.evolution.ranking import rank_queue
from soyops.evolution.reviewed import reviewed_photos
from soyops.registry.regating import regate
from soyops.registry.store import Registry
from soyops.storage.store import FolderStore
from soyops.workspace import Workspace


def unpacked(name, folder):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"{name}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize(("release", "bundle_format"), [("0.1.0", 1), ("0.2.0", 2)])
def test_an_earlier_releases_workspace_opens_whole(release, bundle_format, tmp_path):
    root = unpacked(f"workspace-{release}", tmp_path) / "shapes"
    workspace, registry = Workspace.open(root), Registry.open(root)
    champion = registry.champion("shapes")
    assert (registry.bundle(champion).manifest.format_version, champion.verdict.bundle_hash) == (
        bundle_format,
        champion.bundle_hash,
    )
    (found,), (expected,) = (
        one["images"]
        for one in (
            soyops(root, "predict", "../0.png", "--json").json,
            json.loads((tmp_path / "answer.json").read_text()),
        )
    )
    assert found["counts"] == expected["counts"]
    assert len(found["detections"]) == 4
    for ours, theirs in zip(found["detections"], expected["detections"], strict=True):
        assert ours["xyxy"] == pytest.approx(theirs["xyxy"], abs=0.1)

    shutil.rmtree(root / "data")
    check_out(root, champion.data_pin)
    assert (current_pin(root), load_dataset(root / "data").box_counts().sum()) == (champion.data_pin, 48)
    assert not update_dataset(root, workspace.settings.data).changed
    regate(workspace, registry, champion)
    assert registry.champion("shapes").metrics["map50"] == pytest.approx(champion.metrics["map50"], abs=0.01)


def test_reviews_of_format_1_open_whole(tmp_path):
    (queue,) = Queue.every(FolderStore(unpacked("reviews-1", tmp_path)))
    contents = queue.contents()
    (photo,) = reviewed_photos(queue, queue.reviews(contents), tmp_path).photos
    assert (photo.field, photo.name, photo.boxes.xyxy.tolist()) == ("North 3", "src/0.png", [[1, 2, 30, 40]])
    assert (len(rank_queue(queue, contents).waiting), queue.new_reviews(contents)) == (1, 0)


def test_a_newer_workspace_is_refused(tmp_path):
    (tmp_path / "soyops.yaml").write_text("format_version: 2\nunknown: 1")
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Workspace.open(tmp_path)
