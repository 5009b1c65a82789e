"""What released versions stored must open in every later one. Never change these archives: add another."""

import json
import shutil
from pathlib import Path

import pytest
from harness import soyops

from soyops import InputError, Workspace
from soyops.data.store import load_dataset
from soyops.reviews.queue import Queue
from soyops.reviews.ranking import rank_queue
from soyops.reviews.reviewed import reviewed_photos
from soyops.serving.launch import running_service
from soyops.storage.base import FolderStore
from soyops.versioning.history import check_out
from soyops.versioning.versions import current_pin
from soyops.workflows.add_data import update_dataset
from soyops.workflows.gate import regate
from soyops.workspace.context import Context


def unpacked(name, folder):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"{name}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize(("release", "bundle_format"), [("0.1.0", 1), ("0.2.0", 2), ("0.3.0", 2)])
def test_an_earlier_releases_workspace_opens_whole(release, bundle_format, tmp_path):
    root = unpacked(f"workspace-{release}", tmp_path) / "shapes"
    workspace, registry = Context.open(root), Context.open(root).registry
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

    boxes = json.loads((root / "data.history.jsonl").read_text().splitlines()[0])["boxes"]
    shutil.rmtree(root / "data")
    check_out(root, champion.data_pin)
    assert (current_pin(root), load_dataset(root / "data").box_counts().sum()) == (champion.data_pin, boxes)
    assert not update_dataset(root, workspace.settings.data).changed
    regate(workspace, champion)
    assert registry.champion("shapes").metrics["map50"] == pytest.approx(champion.metrics["map50"], abs=0.01)


def assert_holds(found, stored):
    """Later releases may add keys, and reword what people read."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"colours", "reasons"}:
            assert_holds(found[key], stored[key])
    elif isinstance(stored, list):
        for ours, theirs in zip(found, stored, strict=True):
            assert_holds(ours, theirs)
    else:
        assert found == stored


def test_the_versions_fields_and_reviews_of_release_0_3_0_open_whole(tmp_path):
    """It has a champion, a rejected version with a waived class, and a field's version approved by override."""
    root = unpacked("workspace-0.3.0", tmp_path) / "shapes"
    stored = json.loads((tmp_path / "listings.json").read_text())
    for key, command in {"models": "models list", "queues": "reviews list", "data": "data log"}.items():
        assert_holds(soyops(root, *command.split(), "--json").json, stored[key])
    with running_service(root) as client:
        assert [(one["version"], one["fields"]) for one in client.get("/v1/models").json()] == [(1, {"North 3": 3})]
        assert len(stored["reviews"]) == 20
        for review_id, sheet in stored["reviews"].items():
            assert_holds(client.get(f"/v1/reviews/{review_id}").json(), sheet)
            assert client.get(f"/v1/reviews/{review_id}/photo").headers["content-type"] == "image/jpeg"
    soyops(root, "data", "checkout", "shapes:3", "--to", tmp_path / "field")
    assert len(load_dataset(tmp_path / "field").photos) == 46


def test_a_workspace_of_release_0_3_0_can_be_cleaned_and_renamed(tmp_path):
    root = unpacked("workspace-0.3.0", tmp_path) / "shapes"
    space, settings = Workspace(root), root / "soyops.yaml"
    with pytest.raises(InputError, match="shapes:3 is the champion of the field North 3"):
        space.delete("shapes:3", yes=True)
    space.delete("shapes:2", yes=True)
    space.clean(old_data=True, yes=True)
    settings.write_text(settings.read_text("utf-8").replace("name: shapes", "name: forms"), "utf-8")
    space.rename("shapes")

    (before,) = json.loads((tmp_path / "listings.json").read_text())["queues"]
    (after,) = soyops(root, "reviews", "list", "--json").json
    assert_holds(after, before | {"model": "forms", "queue": after["queue"]})
    with running_service(root) as client:
        (served,) = client.get("/v1/models").json()
    assert (served["model"], served["version"], served["fields"]) == ("forms", 1, {"North 3": 3})
    assert len(load_dataset(space.data.checkout("forms:3", to=tmp_path / "field").folder).photos) == 46


def test_reviews_of_format_1_open_whole(tmp_path):
    (queue,) = Queue.every(FolderStore(unpacked("reviews-1", tmp_path)))
    contents = queue.contents()
    (photo,) = reviewed_photos(queue, queue.reviews(contents), tmp_path).photos
    assert (photo.field, photo.name, photo.boxes.xyxy.tolist()) == ("North 3", "src/0.png", [[1, 2, 30, 40]])
    assert (len(rank_queue(queue, contents).waiting), queue.new_reviews(contents)) == (1, 0)


def test_a_newer_workspace_is_refused(tmp_path):
    (tmp_path / "soyops.yaml").write_text("format_version: 2\nunknown: 1")
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Context.open(tmp_path)
