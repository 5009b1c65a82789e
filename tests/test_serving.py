import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import soyops
from prometheus_client.parser import text_string_to_metric_families

from soyops import Detector
from soyops.registry import review
from soyops.registry.store import Registry
from soyops.serving.launch import running_service
from soyops.serving.uploads import MAX_UPLOAD_BYTES

DETECT = "/v1/models/pods/detect"


@pytest.fixture(scope="module")
def photo(trays):
    return (trays / "images" / "tray_0002.jpg").read_bytes()


@pytest.fixture(scope="module")
def client(first_run, tmp_path_factory):
    root = shutil.copytree(first_run[0], tmp_path_factory.mktemp("served") / "a b")
    registry = Registry.open(root)
    review.approve(registry, registry.version("pods", 1))
    with running_service(root) as client:
        yield client


def samples(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = [sample for family in families for sample in family.samples if sample.name == name]
    return {tuple(value for _, value in sorted(sample.labels.items())): sample.value for sample in found}


def test_raw_and_multipart_give_the_bundles_boxes(client, photo, bundle):
    expected = {"model": "pods", "version": 1, **Detector(bundle, parallel=True)(photo).to_dict()}
    assert len(expected["detections"]) > 30
    as_curl_sends = {"content-type": "application/x-www-form-urlencoded"}
    assert client.post(DETECT, content=photo, headers=as_curl_sends).json() == expected
    assert client.post(DETECT, files={"file": ("豆.jpg", photo)}).json() == expected | {"file": "豆.jpg"}
    assert client.post(DETECT, content=photo, params={"min_score": 1}).json()["detections"] == []


def test_bad_uploads_get_a_4xx_with_the_cause(client, photo):
    for request, status, words in [
        ({"content": b""}, 400, "empty"),
        ({"content": photo[:2000]}, 400, "cannot be decoded"),
        ({"json": {"file": "photo.jpg"}}, 400, "not an image"),
        ({"files": [("a", photo), ("b", photo)]}, 400, "2 files"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "multipart"),
        ({"content": bytes(MAX_UPLOAD_BYTES + 1)}, 413, "50 MB"),
        ({"content": iter([bytes(MAX_UPLOAD_BYTES), b"x"])}, 413, "50 MB"),
    ]:
        answer = client.post(DETECT, **request)
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text


def test_metrics_count_and_strangers_add_no_labels(client, photo):
    before = samples(client, "soyops_detections_total").get(("2-seed", "pods"), 0)
    found = client.post(DETECT, content=photo).json()["counts"]["2-seed"]
    assert samples(client, "soyops_detections_total")["2-seed", "pods"] == before + found
    assert client.post("/v1/models/stranger/detect", content=photo).status_code == 404
    assert client.get("/stranger").status_code == 404
    assert samples(client, "soyops_requests_total")["", "404"] == 1
    assert samples(client, "soyops_model_version") == {("pods",): 1}
    assert "stranger" not in client.get("/metrics").text
    assert client.get("/").json()[0]["model"] == "pods"


def test_sixty_four_requests_at_once_are_all_answered(client, photo):
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda _: client.post(DETECT, content=photo).text, range(64)))
    assert set(answers) == {client.post(DETECT, content=photo).raise_for_status().text}


def test_only_approved_versions_are_served_and_changes_go_live(workspace, add_version, photo, monkeypatch):
    def wait_for(version):
        for _ in range(300):
            if client.post(DETECT, content=photo).json().get("version") == version:
                return
            time.sleep(0.1)
        pytest.fail(f"version {version} did not go live")

    monkeypatch.setenv("SOYOPS_API_KEY", "a test key")
    registry = Registry.open(workspace)
    with running_service(workspace) as client:
        assert client.post(DETECT, content=photo, headers={"Authorization": "Bearer other"}).status_code == 401
        assert client.post(DETECT, content=photo).status_code == 404
        review.approve(registry, registry.version("pods", 1))
        wait_for(1)
        review.approve(registry, add_version(0.36))
        wait_for(2)
        review.rollback(registry, "pods")
        wait_for(1)


def test_a_taken_port_is_refused_plainly(client, workspace):
    assert "--port" in soyops(workspace, "serve", "--port", client.base_url.port, expect=2).stderr


def test_beyond_loopback_needs_a_key(monkeypatch):
    from soyops.errors import InputError
    from soyops.serving.access import require_key_beyond_loopback

    monkeypatch.delenv("SOYOPS_API_KEY", raising=False)
    require_key_beyond_loopback("127.0.0.1")
    with pytest.raises(InputError, match="SOYOPS_API_KEY"):
        require_key_beyond_loopback("0.0.0.0")
