"""The steps of docs/label-studio.md, against the real server. It takes a minute, so it runs only when asked for."""

import contextlib
import io
import json
import os
import re
import secrets

import httpx
import numpy as np
import pytest
from harness import PROJECT, assert_same_boxes, eventually, free_ports, server, soyops
from PIL import Image

from soyops.data.store import load_dataset
from soyops.reviews.queue import Queue
from soyops.sample.export import write_sample
from soyops.workspace.context import Context

PROGRAM = os.environ.get("SOYOPS_LABEL_STUDIO")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="SOYOPS_LABEL_STUDIO does not name the label-studio program")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("label studio 大豆")


@pytest.fixture(scope="module")
def studio(root, tmp_path_factory):
    """A client of a server that has the manual's own variables."""
    manual = re.findall(r"\b(LABEL_STUDIO_\w+)=(\S*)", (PROJECT / "docs/label-studio.md").read_text())
    variables = {name: str(root) if "$PWD" in value else value for name, value in manual}
    silent = {
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    assert {name: variables[f"LABEL_STUDIO_{name}"] for name in silent} == silent
    home, (port,), token = tmp_path_factory.mktemp("home"), free_ports(1), secrets.token_hex(20)
    variables |= {"HOME": str(home), "LABEL_STUDIO_BASE_DATA_DIR": str(home), "AWS_EC2_METADATA_DISABLED": "true"}
    login = ["--username", "test@example.com", "--password", token, "--user-token", token, "--enable-legacy-api-token"]
    command = [PROGRAM, "start", "--internal-host", "127.0.0.1", "--port", port, "--no-browser", *login]
    options = {"headers": {"Authorization": f"Token {token}"}, "trust_env": False, "timeout": 60}

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return client.get("/health").is_success

    with (
        server(command, home / "log", env=variables | {"PATH": os.defpath}, cwd=home) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        eventually(lambda: process.alive() and is_up(), pause=1, limit=600)  # it first makes its database
        yield client


def call(studio, method, path, **options):
    answer = studio.request(method, f"/api/{path}", **options)
    assert answer.is_success, answer.text
    return answer.json()


def new_project(studio, interface, tasks, photos):
    """Its id and tasks, once each task's photo can be seen."""
    project = call(studio, "POST", "projects", json={"title": photos.name, "label_config": interface.read_text()})["id"]
    call(studio, "POST", f"projects/{project}/import", files={"file": ("tasks.json", tasks.read_bytes())})
    listed = call(studio, "GET", "tasks", params={"project": project, "fields": "all"})["tasks"]
    assert len(listed) == len(json.loads(tasks.read_text()))
    assert studio.get(listed[0]["data"]["image"]).status_code == 404
    call(studio, "POST", "storages/localfiles", json={"project": project, "path": str(photos)})
    for task in listed:
        size = Image.open(io.BytesIO(studio.get(task["data"]["image"]).raise_for_status().content)).size
        for region in (region for work in (*task["predictions"], *task["annotations"]) for region in work["result"]):
            assert (region["original_width"], region["original_height"]) == size
    return project, listed


def submit(studio, task, **changes):
    """As the page does: an annotation starts as a copy of the pre-labels."""
    (prediction,) = task["predictions"]
    work = {"result": prediction["result"], "parent_prediction": prediction["id"]}
    call(studio, "POST", f"tasks/{task['id']}/annotations", json=work | changes)


def export(studio, project, file, kind="JSON"):
    answer = studio.get(f"/api/projects/{project}/export", params={"exportType": kind})
    file.write_bytes(answer.raise_for_status().content)
    return file


def test_a_queue_goes_there_and_its_reviews_come_back(studio, root, workspace, field_trays):
    soyops(workspace, "predict", next(iter(field_trays)).parent, "--field", "north", "--model", "pods:1")
    folder = root / "to-review"
    soyops(workspace, "reviews", "export", folder, "--field", "north", "--to", "label-studio", "--top", 5)
    project, tasks = new_project(studio, folder / "interface.xml", folder / "tasks.json", folder)
    accepted, corrected, emptied, skipped, _ = tasks
    box = {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["4-seed"]}
    drawn = corrected["predictions"][0]["result"][0] | {"type": "rectanglelabels", "from_name": "label", "value": box}
    submit(studio, accepted)
    submit(studio, corrected, result=[drawn])
    submit(studio, emptied, result=[])
    submit(studio, skipped, was_cancelled=True)

    outcomes = soyops(workspace, "reviews", "import", export(studio, project, root / "export.json"), "--json").json
    assert outcomes == {"accepted": 1, "corrected": 2, "not reviewed": 1}
    queue = Queue.of(Context.open(workspace).store, "pods", "north")
    reviews = [queue.latest_review(task["data"]["image"][-36:-4]) for task in tasks]
    assert [review and review.decision for review in reviews] == ["accept", "correct", "correct", None, None]
    (saved,), scale = reviews[1].detections, np.array([drawn["original_width"], drawn["original_height"]] * 2) / 100
    assert (saved.label, saved.xyxy, reviews[2].detections) == ("4-seed", pytest.approx(scale * [10, 20, 40, 60]), [])


@pytest.mark.parametrize("kind", ["JSON", "JSON_MIN", "CSV"])
def test_pre_labels_go_there_and_come_back_as_a_data_set(studio, root, workspace, photo, kind):
    (photos := root / f"{kind} photos").mkdir()
    (photos / "豆 50% #1+.jpg").write_bytes(photo.read_bytes())
    out, added = root / f"{kind}.json", Context.create(root / f"{kind} workspace").root
    options = ("--model", "pods:1", "--out", out, "--format", "label-studio", "--json")
    (answer,) = soyops(workspace, "predict", photos, *options).json["images"]
    project, (task,) = new_project(studio, out.with_suffix(".interface.xml"), out, photos)
    submit(studio, task)
    export(studio, project, photos / f"export.{kind.partition('_')[0].lower()}", kind)
    soyops(added, "data", "add", photos)
    (stored,) = load_dataset(added / "data").photos
    expected = sorted(one["xyxy"] for one in answer["detections"])
    np.testing.assert_allclose(sorted(stored.boxes.xyxy.tolist()), expected, atol=0.1)


def test_a_converted_data_set_goes_there_and_comes_back_with_its_outlines(studio, root):
    write_sample(trays := root / "trays", count=2, outlines=True)
    soyops(root, "data", "convert", trays, folder := root / "converted", "--to", "label-studio")
    photos = (folder / "images").rename(root / "images")  # as if the folder were the document root
    project, _ = new_project(studio, folder / "interface.xml", folder / "tasks.json", photos)
    export(studio, project, photos / "export.json")
    stored = []
    for source in (trays, photos):
        soyops(added := Context.create(root / f"from {source.name}").root, "data", "add", source)
        stored.append({photo.sha256: photo.boxes for photo in load_dataset(added / "data").photos})
    assert stored[0].keys() == stored[1].keys()
    for sha256, sent in stored[0].items():
        assert stored[1][sha256].has_outlines
        assert_same_boxes(stored[1][sha256], sent, share=1)
