import asyncio
import base64
import contextlib
import http.client
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import eventually, soyops
from PIL import Image

from soyops import Detector
from soyops.core.errors import InputError
from soyops.serving.access import KeyGuard, require_key_beyond_loopback
from soyops.serving.limits import MAX_JSON_BYTES, MAX_PHOTOS, MAX_UPLOAD_BYTES, MAX_WAITING

DETECT = "/v1/models/pods/detect"
NAMED = {"model": "pods", "version": 1}


@pytest.fixture(scope="module")
def detector(first_run):
    with contextlib.chdir(first_run[0]):
        return Detector.load("pods:1", parallel=True)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def test_raw_and_multipart_give_pythons_answer(client, jpeg, detector):
    expected = NAMED | detector(jpeg).to_dict()
    assert expected["totals"]["seeds"] > expected["totals"]["pods"] > 30
    as_curl_sends = {"content-type": "application/x-www-form-urlencoded"}
    assert client.post(DETECT, content=jpeg, headers=as_curl_sends).json() == expected
    assert client.post(DETECT, files={"file": ("豆.jpg", jpeg)}).json() == expected | {"file": "豆.jpg"}
    options = {"min_score": 0.6, "ground_width": 0.4, "tile_size": 500}
    assert client.post(DETECT, content=jpeg, params=options).json() == NAMED | detector(jpeg, **options).to_dict()


def test_several_photos_go_on_past_a_bad_one(client, jpeg, detector):
    files = [("file", (name, content)) for name, content in (("a", jpeg), ("cut", jpeg[:2000]), ("a", jpeg))]
    answer = client.post(DETECT, files=files).json()
    assert answer["images"] == [detector(jpeg).to_dict() | {"file": "a"}] * 2
    assert (answer["version"], [one["file"] for one in answer["failed"]]) == (1, ["cut"])
    assert len(client.post(DETECT, content=jpeg, params={"batch": True}).json()["images"]) == 1


def test_a_preview_is_upright_and_has_no_gps(client, photo):
    exif = Image.Exif()
    exif[0x0112], exif.get_ifd(0x8825)[1] = 6, "S"
    answer = client.post(DETECT, content=saved(Image.open(photo), "JPEG", exif=exif), params={"preview": True}).json()
    preview = Image.open(io.BytesIO(base64.b64decode(answer["preview"].partition(",")[2])))
    assert preview.size == (answer["width"], answer["height"]) == (576, 768)
    assert not preview.getexif()


def test_bad_uploads_get_a_4xx_with_the_cause(client, jpeg):
    for request, status, words in [
        ({"content": b""}, 400, "empty"),
        ({"content": jpeg[:2000]}, 400, "is damaged"),
        ({"json": {"file": "photo.jpg"}}, 400, "not an image"),
        ({"content": saved(Image.new("1", (9000, 9000)), "PNG")}, 400, "over 64,000,000 pixels"),
        ({"content": saved(Image.new("1", (20000, 20000)), "PNG")}, 400, "pixels"),
        ({"content": jpeg, "params": {"tile_size": 64}}, 400, "enlarged"),
        ({"files": [("file", b"x")] * (MAX_PHOTOS + 1)}, 400, "Too many files"),
        ({"files": {"file": jpeg}, "data": {"min_score": "0.9"}}, 400, "in the address"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "multipart"),
        ({"content": bytes(MAX_UPLOAD_BYTES + 1)}, 413, "50 MB"),
        ({"content": iter([bytes(MAX_UPLOAD_BYTES), b"x"])}, 413, "50 MB"),
    ]:
        answer = client.post(DETECT, **request)
        assert (answer.status_code, words in answer.json().get("detail", "")) == (status, True), answer.text[:300]


def test_sixty_four_requests_at_once_are_all_answered_and_counted_across_workers(client, jpeg, samples):
    before = samples(client, "soyops_detections_total")["2-seed", "pods"]
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda _: client.post(DETECT, content=jpeg), range(64)))
    assert len({answer.raise_for_status().text for answer in answers}) == 1
    found = answers[0].json()["counts"]["2-seed"]
    assert samples(client, "soyops_detections_total")["2-seed", "pods"] == before + 64 * found


def test_overload_gets_429_and_passes(client, jpeg, samples):
    with contextlib.ExitStack() as stack:
        for _ in range(2 * MAX_WAITING + 1):  # uploads that never end, and more than two workers hold
            held = stack.enter_context(
                contextlib.closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port))
            )
            held.request(
                "POST", DETECT, b"x", {"Content-Length": "2", "Authorization": client.headers["Authorization"]}
            )
        eventually(lambda: samples(client, "soyops_requests_total")["pods", "429"])

        def refusal():
            answer = client.post(DETECT, content=b"", headers={"Connection": "close"})
            return answer if answer.status_code == 429 else None

        assert eventually(refusal).headers["Retry-After"] == "1"
        assert client.get("/readyz").is_success
    eventually(lambda: samples(client, "soyops_waiting_requests") == {(): 0})
    assert client.post(DETECT, content=jpeg).is_success


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("minscore=0.99", "There is no option called minscore. The options are min_score, ground_width, "),
        ("min_score=30", "min_score should be less than or equal to 1."),
        ("tile=perhaps", "tile should be a valid boolean"),
    ],
)
def test_a_wrong_option_is_refused_in_a_sentence(client, jpeg, query, said):
    answer = client.post(f"{DETECT}?{query}", content=jpeg)
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith(said)


def test_strangers_add_no_labels(client, jpeg, samples):
    assert client.post("/v1/models/stranger/detect", content=jpeg).status_code == 404
    assert client.get("/stranger").status_code == 404
    assert samples(client, "soyops_requests_total")["", "404"] >= 1
    assert samples(client, "soyops_model_version") == {("pods",): 1}
    assert "stranger" not in client.get("/metrics").text


def test_only_health_and_the_empty_page_need_no_key(client):
    paths = ("/", "/page.js", "/livez", "/readyz", "/v1/models", "/metrics", "/openapi.json", "/schema.json")
    answers = [client.get(path, headers={"Authorization": "Bearer other"}) for path in paths]
    assert [answer.status_code for answer in answers] == [200] * 4 + [401] * 4
    assert "//" not in answers[0].text


def test_reviews_are_behind_the_key_and_refuse_bad_input(client, jpeg):
    answer = client.post(DETECT, content=jpeg, params={"field": "north"}).json()
    assert answer["detections"] == client.post(DETECT, content=jpeg).json()["detections"]
    address, box = (
        f"/v1/reviews/{answer['review_id']}",
        '{"decision": "correct", "detections": [{"label": %s, "xyxy": %s}]}',
    )
    for body, headers, status in [
        ('{"decision": "accept"}', {"Authorization": ""}, 401),
        ('{"decision": "accept"}', {"Origin": "https://other.example"}, 403),
        ('{"decision": "correct"}', {}, 422),
        (box % ('"a"', "[0, 0, NaN, 9]"), {}, 422),
        (box % ('"\\ud800"', "[0, 0, 9, 9]"), {}, 422),
        (box % ('"a"', "[0, 0, 9, 9999]"), {}, 400),
        (" " * (MAX_JSON_BYTES + 1), {}, 413),
        ('{"decision": "accept"}', {}, 200),
        ('{"decision": "discard"}', {}, 409),
    ]:
        sent = client.put(address, content=body, headers={"Content-Type": "application/json"} | headers)
        assert sent.status_code == status, sent.text[:300]
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert client.post(DETECT, content=jpeg, params={"field": "north"}, headers=foreign).status_code == 403
    assert client.post(DETECT, content=jpeg, params={"field": "n" * 65}).status_code == 400


def test_the_api_keeps_to_its_document(client, jpeg, tmp_path):
    import schemathesis

    address = str(client.base_url.join("/openapi.json"))
    key = {"Authorization": client.headers["Authorization"]}
    operation = schemathesis.openapi.from_url(address, headers=key)["/v1/models/{name}/detect"]["POST"]
    for request in ({"content": jpeg}, {"files": [("file", jpeg), ("file", b"")]}):
        answer = client.post(
            DETECT, params={"ground_width": 1, "preview": True, "row": True}, **request
        ).raise_for_status()
        answer.request.read()
        operation.validate_response(answer)

    # Random bytes, ids and names fit the schema and mean nothing.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "pods"\n"path.review_id" = "0"\n"path.queue" = "0"\n'
        '[checks]\npositive_data_acceptance.expected-statuses = ["2xx", "400"]\n'
        '[[operations]]\ninclude-path-regex = "reviews|queues"\n'
        'checks.positive_data_acceptance.expected-statuses = ["2xx", "404", "422"]\n'
    )
    options = ["--header", f"Authorization: {key['Authorization']}", "--max-examples", "20", "--seed", "0"]
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run", address, *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 13" in run.stdout


def test_a_taken_port_is_refused_plainly(client, first_run):
    assert "--port" in soyops(first_run[0], "serve", "--port", client.base_url.port, expect=2).stderr


def test_beyond_loopback_needs_a_key_however_it_was_started(monkeypatch):
    monkeypatch.delenv("SOYOPS_API_KEY", raising=False)
    require_key_beyond_loopback("127.0.0.1")
    with pytest.raises(InputError, match="SOYOPS_API_KEY"):
        require_key_beyond_loopback("0.0.0.0")
    in_process = httpx.AsyncClient(transport=httpx.ASGITransport(KeyGuard(None)))  # no socket is opened
    assert asyncio.run(in_process.get("http://192.0.2.1/v1/models")).status_code == 401


def test_no_route_makes_pydantic_warn_at_its_first_use():
    program = (
        "import fastapi; from soyops.serving import api, reviews, sam_routes; app = fastapi.FastAPI(); "
        "list(map(app.include_router, (reviews.router, sam_routes.sam_router(None)))); app.openapi(); api.app.openapi()"
    )
    assert (
        "Warning"
        not in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stderr
    )
