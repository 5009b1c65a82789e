"""Correcting the data set's own labels."""

import json
import shutil
import signal

import pytest
from data.builders import TRUTH, coco_source
from harness import add_settings, eventually, free_ports, started
from playwright.sync_api import expect
from reviews.builders import queues_at

from soyops import InputError, Workspace
from soyops.data.store import read_stored
from soyops.reviews.gallery import GalleryFilter
from soyops.reviews.records import Decision, Labelled
from soyops.workflows.correct import reopen_photos
from soyops.workflows.label import save_labels
from soyops.workspace.context import Context


def test_a_correction_keeps_what_the_page_does_not_show(tmp_path):
    source = coco_source(tmp_path / "plots", {f"{name}.jpg": TRUTH["a"] for name in "abc"}, first_seed=100)
    (file,) = source.rglob("*.json")
    labels = json.loads(file.read_text())
    labels["categories"] = [{"id": place, "name": name} for place, name in enumerate(["Soja", "ruler", "weed"])]
    kinds = [(0, 0), (1, 0), (2, 1), (2, 0)]
    labels["annotations"] = [
        {
            "id": 10 * number + x,
            "image_id": image["id"],
            "category_id": kind,
            "iscrowd": crowd,
            "bbox": [8 * x, 2, 6, 9],
        }
        for number, image in enumerate(labels["images"])
        for x, (kind, crowd) in enumerate(kinds)
    ]
    file.write_text(json.dumps(labels))
    space = Workspace.create(tmp_path / "workspace", quiet=True)
    add_settings(space.root, "data: {classes: {rename: {Soja: soy}, drop: [ruler]}}")
    space.data.add(source)
    context = Context.open(space.root)

    def opened(*names):
        service = reopen_photos(context, names, ())
        key = service.summaries()[0].queue
        return service, service.queue(key), service.gallery(key, GalleryFilter(state="waiting", label="weed")).photos

    service, queue, entries = opened()
    assert [entry.counts for entry in entries] == [{"soy": 1, "weed": 1}] * 3
    assert service.thumbnail(entries[0].review_id).startswith(b"\xff\xd8")
    a, b, c = (service.details(entry.review_id) for entry in entries)
    boxes = [a.detections[0], Labelled(label="grass", xyxy=[1, 20, 9, 30])]
    queue.decide(a.review_id, Decision(decision="correct", detections=boxes))
    queue.decide(b.review_id, Decision(decision="accept"))
    queue.decide(c.review_id, Decision(decision="discard"))
    save_labels(context)

    stored, diff = read_stored(space.root / "data").labelled, space.data.diff()
    boxes = stored.photos[0].boxes
    found = [(stored.classes[one], ignore) for one, ignore in zip(boxes.class_ids, boxes.ignore, strict=True)]
    assert found == [("Soja", False), ("ruler", False), ("weed", True), ("grass", False)]
    assert (diff.photos_relabelled, diff.photos_removed, len(space.data.log().versions)) == ([a.file], [c.file], 2)
    assert save_labels(context) == []

    space.data.checkout(1)
    assert [entry.file for entry in opened()[2]] == [a.file, c.file]
    assert [entry.file for entry in opened("b.jpg")[2]] == [b.file]


def test_a_planted_mistake_is_marked_on_the_page_and_corrected(workspace, trays, reviewer, tmp_path):
    space, source = Workspace(workspace), shutil.copytree(trays, tmp_path / "trays")
    labels = json.loads((source / "annotations.json").read_text())
    names = {one["id"]: one["name"] for one in labels["categories"]}
    image = labels["images"][0]
    planted = [
        one for one in labels["annotations"] if one["image_id"] == image["id"] and names[one["category_id"]] == "1-seed"
    ]
    for one in planted:
        one["category_id"] = next(key for key, name in names.items() if name == "4-seed")
    (source / "annotations.json").write_text(json.dumps(labels))
    space.data.add(source)
    suspects = space.data.audit(model="pods:1", classes=["1-seed"], top=3).suspects
    assert {(one["label"], one["suggested_label"]) for one in suspects} == {("4-seed", "1-seed")}

    (port,) = free_ports(1)
    options = ["--model", "pods:1", "--class", "1-seed", "--top", "3", "--sam", "none", "--port", port]
    with started(workspace, "data", "audit", "--review", *options) as process:
        eventually(lambda: process.alive() and queues_at(f"http://127.0.0.1:{port}"))
        ann = reviewer(f"http://127.0.0.1:{port}")
        ann.sees(suspects[0]["photo"])
        expect(ann.page.locator("#hints text")).to_have_text(["1-seed, not 4-seed?"] * 3)
        left, top, right, bottom = suspects[0]["xyxy"]
        ann.click((left + right) / 2, (top + bottom) / 2)
        ann.press("1", "Enter")
        expect(ann.page.locator("#empty-text")).to_contain_text("Nothing is waiting")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.log()
    diff = space.data.diff()
    assert (diff.photos_relabelled, diff.boxes_added, diff.boxes_removed) == ([suspects[0]["photo"]], 1, 1)
    assert diff.class_counts["1-seed"][1] == diff.class_counts["1-seed"][0] + 1


def test_options_that_do_not_fit_are_refused(workspace, trays):
    space = Workspace(workspace)
    for call, message in [
        (lambda: space.label(trays, photos=["a.jpg"]), "one or the other"),
        (lambda: space.label(model="pods:1"), "needs a folder"),
        (lambda: space.label(photos="none.jpg"), "no photo called none.jpg"),
        (lambda: space.data.audit(trays, review=True), "workspace's data"),
        (lambda: space.data.audit(classes=["cat"]), "no class called cat"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
