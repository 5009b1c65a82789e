import json
import re
import signal
from dataclasses import replace

import httpx
import pytest
from harness import add_settings, blocking_rules, eventually, snapshot, soyops, started
from playwright.sync_api import expect
from reviews.builders import TABLET, Reviewer, queues_at

from soyops import Detector
from soyops.core.servers import require_free_port
from soyops.data.store import load_dataset
from soyops.inference.bundle import Bundle
from soyops.registry import approval
from soyops.reviews.queue import Queue
from soyops.reviews.records import Batch, Decision
from soyops.serving.launch import running_service
from soyops.versioning.history import read_history, read_version
from soyops.workflows.fine_tune import conclude
from soyops.workflows.register import register
from soyops.workspace.context import Context

FIELD = "<i>北</i> $3"
DETECT = "/v1/models/pods/detect"


@pytest.fixture
def registry(workspace):
    opened = Context.open(workspace).registry
    approval.approve(opened, opened.version("pods", 1))
    return opened


def test_from_an_upload_to_the_fields_own_answer_and_back(workspace, registry, field_trays, browser, add_version):
    add_settings(workspace, "evolution: {min_reviews: 16, steps: 60}")
    (first, truth), *others = field_trays.items()
    page, faults, base_data = browser.new_page(), [], snapshot(workspace / "data")
    ann = Reviewer(page)
    page.on("pageerror", lambda error: faults.append(error))
    with running_service(workspace) as client:

        def answer(**query):
            return client.post(DETECT, content=first.read_bytes(), params=query).raise_for_status().json()

        assert "review_id" not in answer()
        assert client.get("/v1/queues").json() == []
        page.goto(str(client.base_url))
        page.get_by_label("Field, to keep").fill(FIELD)
        page.locator("#photos").set_input_files(first)
        page.get_by_role("link", name="Review it").click()
        ann.sees(first.name)
        expect(page.locator("#queue option")).to_have_text([FIELD])
        page.keyboard.press("3")
        ann.drag((100, 100), (180, 150))
        page.keyboard.press("1")  # for the next box
        for _ in range(5):  # boxes that overlap are selected in turn
            if not page.locator("#selection text", has_text=re.compile("^3-seed$")).count():
                ann.click(140, 125)
        ann.drag((180, 150), (200, 170))
        ann.drag((150, 130), (160, 135))
        with page.expect_request("**/v1/reviews/*") as sent:
            page.keyboard.press("Enter")
        expect(page.locator("#progress-text")).to_have_text("1 of 16 reviews to the next fine-tuning · 0 waiting")
        saved = client.get(sent.value.url).json()
        *kept, drawn = saved["review"]["detections"]
        assert (drawn["label"], drawn["xyxy"]) == ("3-seed", pytest.approx([110, 105, 210, 175], abs=1.5))
        assert [box["xyxy"] for box in kept] == [box["xyxy"] for box in saved["detections"]]

        correction = {"decision": "correct", "detections": truth}
        assert client.put(sent.value.url, json=correction).status_code == 409
        assert client.put(sent.value.url, json=correction | {"revision": 1}).json()["revision"] == 2
        assert "1 of the 16" in soyops(workspace, "evolve", "--field", FIELD).stdout
        for path, boxes in others:
            review_id = client.post(
                DETECT, params={"field": FIELD}, files={"file": (path.name, path.read_bytes())}
            ).json()["review_id"]
            client.put(f"/v1/reviews/{review_id}", json={"decision": "correct", "detections": boxes}).raise_for_status()

        evolved = soyops(workspace, "evolve", "--field", FIELD, "--json").json
        assert (evolved["version"], evolved["field"], evolved["gate"]["passed"]) == (2, FIELD, True)
        assert soyops(workspace, "evolve", "--json").json["version"] is None
        assert answer(field=FIELD)["version"] == 1
        approval.approve(registry, second := registry.version("pods", 2))
        eventually(lambda: answer(field=FIELD)["version"] == 2)
        page.goto(str(client.base_url))
        page.get_by_label("Field, to keep").fill(FIELD)
        page.locator("#photos").set_input_files(first)
        expect(page.locator("article").first).to_contain_text("pods:2")
        assert (answer()["version"], answer(field="south")["version"]) == (1, 1)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(workspace)
            assert [Detector.load("pods", field=field).version for field in (FIELD.upper(), "south", None)] == [2, 1, 1]

        assert (second.tags["soyops.parent"], second.tags["soyops.reviews"]) == ("pods:1", "16")
        assert len(json.loads(registry.download(second, "reviews.json").read_text())) == 16
        assert read_history(workspace)[-1]["pin"] == second.data_pin
        assert len(read_version(workspace, second.data_pin).field_part().photos) == 16
        assert snapshot(workspace / "data") == base_data

        registry.client.set_registered_model_alias("pods", "champion", "2")  # by mistake, in MLflow's UI
        assert registry.champion("pods").number == 1
        approved = soyops(workspace, "models", "approve", add_version(0.5), "--override", "a trial", "--json").json
        (compared,) = approved["against_fields"]
        assert (compared["field_version"], compared["field_map50"] > compared["base_map50"]) == (2, True)
        eventually(lambda: answer()["version"] == 3)
        assert answer(field=FIELD)["version"] == 2
        assert approval.rollback(registry, "pods", FIELD).number == 3
        eventually(lambda: answer(field=FIELD)["version"] == 3)
    assert not faults


def test_consistently_wrong_reviews_are_stopped_by_the_base_test_set(workspace, registry, field_trays):
    add_settings(workspace, "evolution: {min_reviews: 16, steps: 40, auto_approve: true}")
    folder = next(iter(field_trays)).parent
    images = soyops(workspace, "predict", folder, "--field", "north", "--json").json["images"]
    queue, swapped = Queue.of(Context.open(workspace).store, "pods", "north"), {"1": "4", "2": "3", "3": "2", "4": "1"}
    for image in images:
        boxes = [box | {"label": f"{swapped[box['label'][0]]}-seed"} for box in field_trays[folder / image["file"]]]
        queue.decide(image["review_id"], Decision(decision="correct", detections=boxes))
    refused = soyops(workspace, "evolve", "--json", expect=3).json
    assert refused["gate"]["rules"][0]["value"] > 0  # on the field, the wrong labels agree with themselves
    assert blocking_rules(refused)["AP50 on the base, learning from the reviews alone"] == "failed"
    assert (registry.champion("pods", "north"), registry.state("pods", "north").aliases) == (None, {})
    assert soyops(workspace, "reviews", "reopen", "pods:2", "--json").json == {"reopened": 16}
    assert [(one["waiting"], one["new"]) for one in soyops(workspace, "reviews", "list", "--json").json] == [(16, 0)]


@pytest.mark.parametrize(("last_class", "champions"), [("4-seed", [2]), ("5-seed", [])])
def test_a_pass_is_approved_by_itself_unless_a_class_is_new(workspace, registry, judged_version, last_class, champions):
    judged, first = judged_version(0.3), registry.version("pods", 1)
    classes = (*judged.bundle.manifest.classes[:-1], last_class)
    bundle = Bundle.seal(judged.bundle.folder, judged.bundle.manifest.model_copy(update={"classes": classes}))
    met = {"passed": True, "bundle_hash": bundle.sha256, "field": "north", "champion": 1, "base_champion": 1}
    judged = replace(judged, bundle=bundle, verdict=judged.verdict.model_copy(update=met))
    version, _ = register(registry, "pods", judged, registry.download(first, "training"), first.data_pin)
    queue, batch = Queue.of(Context.open(workspace).store, "pods", "north"), Batch(version=None, revisions={})
    for is_allowed, expected in ((False, []), (True, champions)):
        conclude(registry, queue, version, batch, auto_approve=is_allowed)
        assert (registry.state("pods", "north").history, registry.state("pods").history) == (expected, [1])


def test_a_breeder_labels_a_folder_from_nothing_by_touch_and_keys(tmp_path, field_trays, browser):
    root, folder, port = tmp_path / "new", next(iter(field_trays)).parent, require_free_port("127.0.0.1", 0)
    soyops(tmp_path, "init", root)
    address, name = f"http://127.0.0.1:{port}", "<b>一粒</b>"
    page = browser.new_page(viewport=TABLET, has_touch=True, is_mobile=True)
    ann, fingers = Reviewer(page), page.context.new_cdp_session(page)

    def touch(*moments):
        for kind, points in zip(["touchStart"] + ["touchMove"] * 9, moments, strict=False):
            placed = [dict(zip("xy", point, strict=True), id=n) for n, point in enumerate(points)]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": placed})
        fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    with started(root, "label", folder, "--sam", "none", "--port", port) as process:
        (queue,) = eventually(lambda: queues_at(address)).json()
        for headers in ({"Origin": "http://other.example"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.example"}):
            refused = httpx.post(f"{address}/v1/queues/{queue['queue']}/next", json={"tab": "0" * 8}, headers=headers)
            assert refused.status_code == 403
        page.goto(address)
        ann.sees(f"{folder.name}/0.jpg")
        ann.add_class(name)
        before = page.locator("#photo").bounding_box()["width"]
        touch([(350, 500), (450, 500)], [(325, 500), (475, 500)], [(300, 500), (500, 500)])
        assert page.locator("#photo").bounding_box()["width"] == pytest.approx(2 * before, rel=0.01)
        expect(page.locator(".box")).to_have_count(0)
        touch([ann.on_screen(300, 250)], [ann.on_screen(350, 280)], [ann.on_screen(400, 300)])
        for key in ("b", "Delete", "Control+z", "Control+z"):
            page.keyboard.press(key)
        expect(page.locator("#classes .choose")).to_have_text([f"{name}11"])
        page.get_by_role("button", name="Save labels").tap()
        ann.sees(f"{folder.name}/1.jpg")

        httpx.put(f"{address}/v1/reviews/{page.url.partition('=')[2]}", json={"decision": "discard", "reviewer": "<u>"})
        page.keyboard.press("Enter")
        expect(page.locator("#conflict-text")).to_contain_text("discarded by <u>")
        page.get_by_role("button", name="Keep theirs").tap()
        ann.sees(f"{folder.name}/10.jpg")
        assert page.evaluate("document.documentElement.scrollWidth") == 820
        process.kill()

    with started(root, "label", folder, "--sam", "none", "--port", port) as process:
        assert [(one["reviewed"], one["waiting"]) for one in eventually(lambda: queues_at(address)).json()] == [(2, 14)]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.log()
    dataset = load_dataset(root / "data")
    (photo,) = dataset.photos
    assert (dataset.classes, photo.name) == ((name,), f"{folder.name}/0.jpg")
    assert photo.boxes.xyxy.tolist() == [pytest.approx([300, 250, 400, 300], abs=1)]
