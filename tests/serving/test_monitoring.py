import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
import yaml
from harness import PROJECT, add_settings, eventually, program, started
from PIL import Image, ImageEnhance, ImageFilter

from soyops import Detector
from soyops.core.servers import require_free_port
from soyops.inference.drift import MIN_PHOTOS, WINDOW, Observation, Reference, measure_photo, observe
from soyops.inference.options import PredictOptions
from soyops.registry import approval
from soyops.sample.trays import render_tray
from soyops.serving.launch import running_server, running_service
from soyops.workspace.context import Context

FOLDER = PROJECT / "infra" / "prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]


def prometheus_of(client, folder):
    config, port = yaml.safe_load((FOLDER / "prometheus.yml").read_text()), require_free_port("127.0.0.1", 0)
    config |= {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [f"{FOLDER}/alerts.yml"]}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{client.base_url.port}"]}]
    if key := client.headers.get("Authorization"):
        config["scrape_configs"][0]["authorization"] = {"credentials": key.split()[1]}
    (folder / "config.yml").write_text(json.dumps(config))
    flags = [f"--config.file={folder}/config.yml", f"--storage.tsdb.path={folder}/data"]
    command = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
    return running_server(command, dict(os.environ), port, folder / "log", "/-/ready")


def test_every_alert_is_tested_and_says_what_to_do():
    for arguments in (["test", "rules", "alerts.test.yml"], ["check", "config", "prometheus.yml"]):
        run = subprocess.run([program("promtool"), *arguments], cwd=FOLDER, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout + run.stderr
    for rule in RULES:
        assert f'alertname="{rule["alert"]}"' in (FOLDER / "alerts.test.yml").read_text()
        assert rule["annotations"]["action"]


def test_prometheus_answers_every_query_of_the_dashboard_and_raises_drift(client, photo, tmp_path):
    def series(expression):
        expression = expression.replace("$model", "pods").replace("$__rate_interval", "1m")
        found = prometheus.get("/api/v1/query", params={"query": expression}).raise_for_status().json()
        return [one for one in found["data"]["result"] if one["value"][1] != "NaN"]

    blurred = io.BytesIO()
    Image.open(photo).filter(ImageFilter.GaussianBlur(3)).save(blurred, "JPEG")
    with prometheus_of(client, tmp_path) as prometheus:
        for _ in range(WINDOW * 2 // 3):
            client.post("/v1/models/pods/detect", content=blurred.getvalue()).raise_for_status()
        dashboard = json.loads((PROJECT / "infra" / "grafana" / "soyops.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        assert len(queries) > 10
        eventually(
            lambda: client.post("/v1/models/pods/detect", content=blurred.getvalue()) and all(map(series, queries))
        )
        assert dashboard["templating"]["list"][1]["query"] == "label_values(soyops_model_version, model)"
        assert [one["metric"]["model"] for one in series("soyops_model_version")] == ["pods"]
        eventually(lambda: series('ALERTS{alertname="SoyOpsDrift", alertstate="firing", signal="sharpness"}'))
        assert {one["metric"]["alertname"] for one in series('ALERTS{alertstate="firing"}')} == {"SoyOpsDrift"}
        exported = set(prometheus.get("/api/v1/label/__name__/values").json()["data"])
        exported.add("soyops_field_drift")  # the next test's
        assert {name for rule in RULES for name in re.findall(r"soyops_\w+", rule["expr"])} <= exported


def test_a_fields_drift_leads_to_its_queue_and_its_reviews_to_a_run(workspace, field_trays, tray_dataset, tmp_path):
    def alerts():
        raised = prometheus.get("/api/v1/alerts").json()["data"]["alerts"]
        return [one for one in raised if one["state"] == "firing"]

    def send(path, field):
        query = {"field": field, "file": path.name}
        return client.post("/v1/models/pods/detect", content=path.read_bytes(), params=query).json()["review_id"]

    add_settings(workspace, "evolution: {min_reviews: 16, steps: 1, min_agreement: 0}")
    registry, truths = Context.open(workspace).registry, {path.name: boxes for path, boxes in field_trays.items()}
    approval.approve(registry, registry.version("pods", 1))
    with (
        running_service(workspace) as client,
        prometheus_of(client, tmp_path) as prometheus,
        started(workspace, "evolve", "--watch") as watcher,
    ):
        eventually(lambda: send(next(iter(field_trays)), "North 2") and client.get("/v1/queues").json())
        # Most photos are ordinary ones from another field, so the model's photos as a whole do not drift.
        for photo in tray_dataset.photos * 2:
            send(photo.path, "south")
        for path in [*field_trays, *field_trays][:24]:
            send(path, "North 2")
        (link,) = {one["annotations"].get("review") for one in eventually(alerts)}
        assert client.get(link).headers["Content-Type"].startswith("text/html")

        next_photo = f"/v1/queues/{link.partition('/review#queue=')[2]}/next"
        while (offered := client.post(next_photo, json={"tab": "0" * 8}).json())["queue"]["new"] < 16:
            assert offered["queue"]["field"] == "North 2"
            review = {"decision": "correct", "detections": truths[offered["photo"]["file"]]}
            client.put(f"/v1/reviews/{offered['photo']['review_id']}", json=review).raise_for_status()
        eventually(lambda: watcher.alive() and "pods-2.html" in watcher.log(), limit=600)
    version = registry.version("pods", 2)
    assert (version.field, version.tags["soyops.reviews"]) == ("North 2", "16")


@pytest.fixture(scope="module")
def new_trays():
    return [Image.fromarray(render_tray(7, index)[0]) for index in range(MIN_PHOTOS // 2)]


@pytest.mark.parametrize(
    ("change", "signal"),
    [
        (lambda tray: tray, None),
        (lambda tray: ImageEnhance.Brightness(tray).enhance(0.1), "brightness"),
        (lambda tray: tray.filter(ImageFilter.GaussianBlur(2)), "sharpness"),
        (lambda tray: Image.fromarray(np.asarray(tray) // np.uint8([2, 1, 2])), "colour"),
    ],
)
def test_drift_is_quiet_on_new_trays_and_names_what_changed(bundle, new_trays, change, signal):
    detector, recent = Detector(bundle), []
    for tray in new_trays:
        image = detector.decode(np.asarray(change(tray)), PredictOptions())
        recent.append(
            observe(measure_photo(image.pixels), detector.detect(image, PredictOptions()).boxes, tray.size, 4)
        )
    assert bundle.manifest.reference.drift(recent) == {}
    drifted = [name for name, value in bundle.manifest.reference.drift(recent * 2).items() if value > 1]
    assert signal in drifted if signal else drifted == []


@pytest.mark.parametrize(
    ("measures", "counts", "drifted"),
    [
        ({"score": 0.78, "box_size": -4.1}, [8, 2], []),
        ({"score": 0.8, "box_size": -3}, [9, 1], ["box_size"]),
        ({"score": 0.8, "box_size": -4}, [4, 6], ["class_mix"]),
        ({"score": 0}, [0, 0], ["score"]),
    ],
)
def test_drift_in_the_detections(measures, counts, drifted):
    reference = Reference.of([Observation({"score": 0.8, "box_size": -4}, [9, 1])] * 30, ["video"] * 30)
    signals = reference.drift([Observation(measures, counts)] * MIN_PHOTOS)
    assert [name for name, value in signals.items() if value > 1] == drifted
