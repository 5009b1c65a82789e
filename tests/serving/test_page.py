"""The counting page, in Chromium, against the service."""

import csv
import io
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import add_settings, soyops
from PIL import Image, ImageFilter
from playwright.sync_api import expect

from soyops import Detector
from soyops.serving.launch import running_service
from soyops.serving.limits import MAX_CSV_COLUMNS, MAX_JSON_BYTES, MAX_UPLOAD_BYTES

DETECT = re.compile(r"/detect\?")
PHONE = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}  # less the browser's bars
DROP = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(content)], name));
    document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
}"""


class CountingPage:
    def __init__(self, page, client):
        self.page, self.sent, self.addresses, self.faults = page, [], [], []
        self.rows, self.total, self.card = map(page.locator, ("#tables tbody tr", "#tables .total", "#card"))
        page.on("request", self._note)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.clock.install()  # it runs as usual until a test moves it on
        page.goto(str(client.base_url))
        self.key = dict(client.headers.raw)[b"Authorization"].decode().removeprefix("Bearer ")
        self.unlock(self.key)
        expect(page.locator("#unlock")).to_be_hidden()
        expect(page.locator("#settings")).to_be_visible()

    def _note(self, request):
        self.addresses.append(request.url)
        if DETECT.search(request.url):
            self.sent.append({key: values[0] for key, values in parse_qs(urlsplit(request.url).query).items()})

    def unlock(self, key):
        self.page.get_by_label("The service's key").fill(key)
        self.press("Unlock")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def add(self, content, *names):
        files = [{"name": name, "mimeType": "image/jpeg", "buffer": content} for name in names]
        self.page.locator("#photos").set_input_files(files)

    def set(self, label, value):
        self.page.get_by_label(label).fill(value)
        self.page.get_by_label(label).blur()

    def expect_total(self, text):
        expect(self.total.locator("th")).to_have_text(f"Total of {text}")

    def figure(self, heading):
        return self.card.locator(".figures div", has=self.page.get_by_text(heading, exact=True)).locator("dd")

    def download(self):
        with self.page.expect_download() as download:
            self.press("Download CSV")
        return download.value.path().read_bytes()

    def downloaded_rows(self):
        return list(csv.DictReader(io.StringIO(self.download().decode("utf-8-sig"))))


@pytest.fixture
def phone(browser, client):
    opened = CountingPage(browser.new_context(**PHONE).new_page(), client)
    yield opened
    assert all(address.startswith((str(client.base_url), "data:", "blob:")) for address in opened.addresses)
    assert not opened.faults


@pytest.fixture(scope="module")
def expected(client, jpeg):
    return client.post("/v1/models/pods/detect", content=jpeg).json()


def test_on_a_phone_the_answer_is_on_the_first_screen_and_the_boxes_fit_the_photo(phone, jpeg, expected):
    page, name = phone.page, "<img src=x>豆" + "long" * 20 + ".jpg"
    phone.set("Ground width", "2")
    phone.add(jpeg, name)
    expect(page.locator("rect")).to_have_count(len(expected["detections"]))
    expect(phone.figure("Seeds")).to_have_text(str(expected["totals"]["seeds"]))
    expect(phone.figure("Ground in m²")).to_have_text("3")
    for part in (page.locator("#drop"), page.locator(".figures")):
        expect(part).to_be_in_viewport(ratio=1)
    expect(phone.rows.locator(".name")).to_have_text(name)
    expect(page.locator(".counts td:nth-child(2)")).to_have_text([str(count) for count in expected["counts"].values()])
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, 390]

    picture, drawn = page.locator(".picture img").bounding_box(), page.locator("rect").first.bounding_box()
    left, top, _, _ = next(one["xyxy"] for one in expected["detections"] if one["label"] == "1-seed")
    scale = picture["width"] / expected["width"]
    assert (drawn["x"] - picture["x"], drawn["y"] - picture["y"]) == pytest.approx((left * scale, top * scale), abs=2)
    page.get_by_label("1-seed").uncheck()
    expect(page.locator("rect:visible")).to_have_count(len(expected["detections"]) - expected["counts"]["1-seed"])


def test_twenty_trays_outlast_a_visit_to_review_and_download_as_predict_writes_them(phone, trays, first_run, tmp_path):
    page, photos = phone.page, shutil.copytree(trays / "images", tmp_path / "photos")
    soyops(first_run[0], "models", "export", "pods:1", "--out", tmp_path / "model")
    soyops(photos, "predict", ".", "--model", tmp_path / "model", "--ground-width", 2, "--out", tmp_path / "counts.csv")
    phone.set("Ground width", "2")
    page.locator("#photos").set_input_files(sorted(photos.iterdir()))
    phone.expect_total("20 trays")
    page.get_by_role("link", name="Review", exact=True).click()
    page.go_back()
    page.reload()

    assert phone.download() == (tmp_path / "counts.csv").read_bytes()
    rows = phone.downloaded_rows()
    pods, seeds = (sum(int(row[key]) for row in rows) for key in ("pods", "seeds"))
    classes = [sum(int(row[f"{count}-seed"]) for row in rows) for count in (1, 2, 3, 4)]
    totals = [f"{pods:,}", f"{seeds:,}", f"{seeds / pods:.3g}", *map(str, classes)]
    expect(phone.total.locator("td")).to_have_text(totals)
    expect(phone.rows.locator("td:nth-child(2)")).to_have_text([row["pods"] for row in reversed(rows)])
    expect(page.locator(".picture img")).to_have_attribute("src", re.compile("^data:image/jpeg"))
    expect(page.get_by_label("Ground width")).to_have_value("2")
    assert len(phone.sent) == 20


def test_trays_are_named_removed_and_put_back_and_every_tab_agrees(phone, client, jpeg):
    page, other = phone.page, CountingPage(phone.page.context.new_page(), client)
    page.bring_to_front()
    phone.add(jpeg, "image.jpg", "image.jpg", "image.jpg")
    phone.expect_total("3 trays")
    assert len(phone.sent + other.sent) == 3
    for place, name in enumerate(["mistake", '=豆, "7"', "plot 1"]):
        phone.rows.nth(place).tap()
        page.get_by_label("Tray name").clear()
        page.keyboard.type(name)
    phone.rows.first.tap()
    page.get_by_role("button", name="Remove").dblclick()
    expect(phone.rows).to_have_count(2)
    page.close()

    expect(other.rows.locator(".name")).to_have_text(['=豆, "7"', "plot 1"])
    assert [row["file"] for row in other.downloaded_rows()] == ["plot 1", '\'=豆, "7"']
    other.page.reload()
    other.press("Undo")
    other.expect_total("3 trays")
    expect(other.page.get_by_label("Tray name")).to_have_value("mistake")
    other.page.once("dialog", lambda dialog: dialog.accept())
    other.press("Start a new list")
    expect(other.page.locator("#trays")).to_be_hidden()
    other.page.reload()
    other.add(jpeg, "next.jpg")
    other.expect_total("1 tray")


def test_settings_belong_to_the_photo_that_they_were_sent_with(phone, jpeg):
    for name, width, field in [("plain.jpg", "", ""), ("a.jpg", "0.4", "North"), ("b.jpg", "0.8", "South")]:
        phone.set("Ground width", width)
        phone.set("Field", field)
        phone.add(jpeg, name)
        expect(phone.rows.first.locator(".name")).to_have_text(name)
    phone.expect_total("3 trays")
    phone.page.get_by_label("Always tile").check()
    phone.press("a.jpg")
    expect(phone.figure("Ground in m²")).to_have_text("0.12")
    expect(phone.page.locator("#tray-settings")).to_have_text("pods:1 · field North · 0.4 m wide")
    rows = phone.downloaded_rows()
    assert [row["square_metres"] for row in rows] == ["", "0.12", "0.48"]
    assert list(rows[0])[-3:] == ["4-seed per m²", "warnings", "error"]
    fields = sorted((query["file"], query.get("field", "")) for query in phone.sent)
    assert fields == [("a.jpg", "North"), ("b.jpg", "South"), ("plain.jpg", "")]


def test_photos_wait_for_a_cut_connection_even_through_a_reload(phone, jpeg):
    page = phone.page
    phone.add(jpeg, "before.jpg")
    phone.expect_total("1 tray")
    page.route("**/v1/**", lambda route: route.abort("connectionrefused"))
    phone.set("Ground width", "2")
    phone.add(jpeg, "a.jpg", "b.jpg", "c.jpg")
    expect(phone.rows).to_have_count(4)
    page.reload()
    expect(page.locator("#connection")).to_contain_text("cannot be reached. 3 photos will be sent")
    phone.set("Ground width", "4")
    phone.add(jpeg, "d.jpg")
    phone.expect_total("1 of 5 trays")
    page.unroute("**/v1/**")
    page.clock.fast_forward(2000)
    phone.expect_total("5 trays")
    expect(page.locator("#connection")).to_be_hidden()
    assert [row["square_metres"] for row in phone.downloaded_rows()] == ["", "3.0", "3.0", "3.0", "12.0"]


def test_a_stalled_upload_holds_up_no_other_and_is_sent_again_by_retry_or_after_a_timeout(phone, jpeg):
    page, stalled = phone.page, re.compile("file=stalled")
    page.route(stalled, lambda route: None, times=2)
    phone.add(jpeg, "stalled.jpg", "a.jpg", "b.jpg")
    phone.expect_total("2 of 3 trays")
    with page.expect_request(stalled):
        phone.press("Retry")
    page.clock.fast_forward(31_000)
    phone.expect_total("3 trays")
    assert [query["file"] for query in phone.sent].count("stalled.jpg") == 3


def test_a_slow_upload_shows_its_progress_and_never_times_out(phone, jpeg):
    page, network = phone.page, phone.page.context.new_cdp_session(phone.page)
    speeds = {"offline": False, "latency": 0, "downloadThroughput": -1}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", speeds | {"uploadThroughput": len(jpeg) / 4})
    phone.add(jpeg, "slow.jpg")
    status = page.locator("#tray-status")
    expect(status).to_have_text(re.compile(r"Sending… [1-9]\d?%"))
    for _ in range(3):
        page.clock.fast_forward(20_000)
        page.wait_for_function(
            "([p, text]) => p.textContent !== text", arg=[status.element_handle(), status.inner_text()]
        )
    phone.expect_total("1 tray")
    assert len(phone.sent) == 1


def test_a_photo_whose_replies_keep_getting_lost_stops_and_offers_retry(phone, jpeg):
    page = phone.page
    page.route(DETECT, lambda route: (route.fetch(), route.abort("connectionreset")))
    phone.add(jpeg, "lost.jpg")
    for _ in range(4):
        expect(page.locator("#connection")).to_be_visible()
        with page.expect_event("requestfailed"):
            page.clock.fast_forward(2000)
    expect(page.locator("#tray-status")).to_contain_text("broke off 5 times")
    page.unroute(DETECT)
    phone.rows.get_by_role("button", name="Retry").tap()
    phone.expect_total("1 tray")


def test_a_key_that_is_missing_or_wrong_is_asked_for_and_the_photo_waits(phone, jpeg):
    page, told = phone.page, phone.page.locator("#connection")
    page.evaluate("sessionStorage.clear()")  # to the page, as if the service had just been given a key
    phone.add(jpeg, "a.jpg")
    expect(told).to_contain_text("Enter the service's key")
    for key in ("a–test–key", "密钥"):
        phone.unlock(key)
        page.reload()
        expect(told).to_contain_text("That is not the service's key. 1 photo will be sent")
    phone.unlock(phone.key)
    phone.expect_total("1 tray")


def test_refusals_are_plain_name_their_field_and_lose_no_photo(phone, photo, jpeg):
    page, status, heic = phone.page, phone.page.locator("#tray-status"), io.BytesIO()
    Image.open(photo).resize((128, 96)).save(heic, "HEIF")
    phone.add(heic.getvalue()[:-200], "cut.heic")
    expect(status).to_have_text("The photo is damaged or cut short. Copy it again from its origin.")
    page.evaluate(DROP, ["huge.jpg", MAX_UPLOAD_BYTES + 1])
    expect(page.locator("#notice")).to_contain_text(f"huge.jpg is over {MAX_UPLOAD_BYTES // 10**6} MB")

    phone.set("Ground width", "200000")
    page.locator("#drop").tap()
    expect(page.locator("#notice")).to_have_text("Ground width must be empty, or from 0.001 to 100,000 metres.")
    page.get_by_label("Ground width").evaluate("(input) => input.removeAttribute('max')")  # to reach the service's own
    phone.add(jpeg, "a.jpg")
    expect(status).to_have_text("Ground width should be less than or equal to 100000.")
    phone.set("Ground width", "2")
    phone.press("Retry with the settings above")
    phone.expect_total("1 of 2 trays")
    counted, cut = phone.downloaded_rows()
    assert (counted["square_metres"], cut["file"], cut["total"]) == ("3.0", "cut.heic", "")
    assert "is damaged" in cut["error"]


def test_a_browser_that_has_no_room_says_so_and_keeps_the_list(browser, client, jpeg):
    page = browser.new_page(**PHONE)
    page.goto(str(client.base_url.join("/livez")))
    limit = {"origin": page.evaluate("location.origin"), "quotaSize": 2_000_000}
    page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", limit)
    phone = CountingPage(page, client)
    phone.add(jpeg, "a.jpg")
    phone.expect_total("1 tray")
    page.evaluate(DROP, ["large.jpg", 5_000_000])
    expect(page.locator("#notice")).to_contain_text("no room for these photos")
    assert [row["file"] for row in phone.downloaded_rows()] == ["a.jpg"]


def test_a_table_that_is_too_large_is_refused(client):
    for row, status in [([[str(n), ""] for n in range(MAX_CSV_COLUMNS)], 400), ([["a", "b" * MAX_JSON_BYTES]], 413)]:
        assert client.post("/v1/counts.csv", json={"images": [{"file": "a", "row": row}]}).status_code == status


def test_a_warning_and_a_waiver_reach_the_api_the_metrics_the_page_and_an_export(
    workspace, browser, photo, samples, monkeypatch
):
    reason, blurred = "<b>too rare</b>", io.BytesIO()
    add_settings(workspace, f'gate: {{waive: {{4-seed: "{reason}"}}}}')
    for command in (["gate"], ["approve"], ["export", "--out", "exported"]):
        soyops(workspace, "models", *command, "pods:1")
    Image.open(photo).filter(ImageFilter.GaussianBlur(4)).save(blurred, "JPEG")
    monkeypatch.setenv("SOYOPS_API_KEY", "大豆–key")
    with running_service(workspace) as client:
        answer = client.post("/v1/models/pods/detect", content=blurred.getvalue()).json()
        exported = Detector.load(workspace / "exported", parallel=True)
        assert answer == {"model": "pods", "version": 1} | exported(blurred.getvalue()).to_dict()
        assert (answer["waived"], answer["waived_totals"]) == ({"4-seed": reason}, ["pods", "seeds", "seeds_per_pod"])
        assert [one["kind"] for one in answer["warnings"]] == ["blurred"]
        counted = samples(client, "soyops_warnings_total")
        assert (counted["blurred", "pods"], counted["dark", "pods"]) == (1, 0)

        phone = CountingPage(page := browser.new_page(**PHONE), client)
        page.evaluate(DROP, ["blurred.jpg", list(blurred.getvalue())])
        phone.expect_total("1 tray")

    # The service has stopped, and all that it said stays on the page.
    phone.set("Ground width", "2")
    phone.add(blurred.getvalue(), "later.jpg")
    expect(page.locator("#connection")).to_contain_text("cannot be reached. 1 photo will be sent")
    phone.press("blurred.jpg")
    expect(phone.card.locator(".warning")).to_have_text([answer["warnings"][0]["message"]])
    expect(phone.rows.locator(".flag")).to_have_text("1 warning")
    expect(page.locator(".waiver")).to_contain_text(reason)
    marked = ["Podswaived", "Seedswaived", "Seeds per podwaived", "4-seedwaived"]
    expect(page.locator("dt, th", has=page.locator(".waived"))).to_have_text(marked * 2)  # in the card and the table
    assert page.evaluate("document.documentElement.scrollWidth") == 390
