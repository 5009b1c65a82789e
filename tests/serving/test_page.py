import io

import pytest
from harness import add_settings, soyops
from PIL import Image, ImageFilter
from playwright.sync_api import expect

from soyops import Detector
from soyops.serving.launch import running_service

DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
}"""


@pytest.fixture
def phone(browser):
    return browser.new_page(viewport={"width": 390, "height": 800}, is_mobile=True, has_touch=True)


def test_on_a_phone_a_photo_gets_its_boxes_and_counts(client, phone, jpeg):
    expected = client.post("/v1/models/pods/detect", content=jpeg).json()
    asked, faults = [], []
    phone.on("request", lambda request: asked.append(request.url))
    phone.on("pageerror", lambda error: faults.append(error))
    phone.goto(str(client.base_url))
    for key in ("wrong", client.headers["Authorization"].split()[1]):
        phone.get_by_label("The service's key").fill(key)
        phone.get_by_role("button", name="Unlock").tap()
        expect(phone.locator("#notice")).to_have_text("That is not the service's key." if key == "wrong" else "")

    name = "<img src=x>豆" + "long" * 20 + ".jpg"
    phone.locator("#photos").set_input_files({"name": name, "mimeType": "image/jpeg", "buffer": jpeg})
    expect(phone.locator("rect")).to_have_count(len(expected["detections"]))
    expect(phone.locator("h2")).to_have_text(name)
    expect(phone.locator(".counts td")).to_have_text([str(count) for count in expected["counts"].values()])
    expect(phone.locator("tr", has=phone.get_by_text("Seeds", exact=True))).to_have_text(
        f"Seeds{expected['totals']['seeds']}"
    )
    assert phone.evaluate("document.documentElement.scrollWidth") == 390

    picture, drawn = phone.locator(".picture img").bounding_box(), phone.locator("rect").first.bounding_box()
    left, top, _, _ = next(one["xyxy"] for one in expected["detections"] if one["label"] == "1-seed")
    scale = picture["width"] / expected["width"]
    assert (drawn["x"] - picture["x"], drawn["y"] - picture["y"]) == pytest.approx((left * scale, top * scale), abs=2)
    phone.get_by_label("1-seed").uncheck()
    expect(phone.locator("rect:visible")).to_have_count(len(expected["detections"]) - expected["counts"]["1-seed"])

    phone.get_by_label("Ground width").fill("2")
    phone.get_by_label("Ground width").blur()
    expect(phone.locator("tr", has_text="Ground in m²")).to_have_text("Ground in m²3")
    phone.evaluate(DROP, ["cut.jpg", list(jpeg[:2000])])
    expect(phone.locator("article .problem")).to_contain_text("is damaged")
    assert not faults
    assert all(url.startswith((str(client.base_url), "data:")) for url in asked)


def test_a_warning_and_a_waiver_reach_the_api_the_metrics_the_page_and_an_export(workspace, phone, photo, samples):
    reason, blurred = "<b>too rare</b>", io.BytesIO()
    add_settings(workspace, f'gate: {{waive: {{4-seed: "{reason}"}}}}')
    for command in (["gate"], ["approve"], ["export", "--out", "exported"]):
        soyops(workspace, "models", *command, "pods:1")
    Image.open(photo).filter(ImageFilter.GaussianBlur(4)).save(blurred, "JPEG")
    with running_service(workspace) as client:
        answer = client.post("/v1/models/pods/detect", content=blurred.getvalue()).json()
        exported = Detector.load(workspace / "exported", parallel=True)
        assert answer == {"model": "pods", "version": 1} | exported(blurred.getvalue()).to_dict()
        assert (answer["waived"], answer["waived_totals"]) == ({"4-seed": reason}, ["pods", "seeds", "seeds_per_pod"])
        assert [one["kind"] for one in answer["warnings"]] == ["blurred"]
        counted = samples(client, "soyops_warnings_total")
        assert (counted["blurred", "pods"], counted["dark", "pods"]) == (1, 0)

        phone.goto(str(client.base_url))
        expect(phone.locator("#question")).to_be_visible()
        phone.evaluate(DROP, ["blurred.jpg", list(blurred.getvalue())])
        expect(phone.locator(".warnings p")).to_have_text([answer["warnings"][0]["message"]])
        expect(phone.locator(".waivers")).to_contain_text(reason)
        marked = ["4-seedwaived", "Podswaived", "Seedswaived", "Seeds per podwaived"]
        expect(phone.locator("th", has=phone.locator(".waived"))).to_have_text(marked)
        assert phone.evaluate("document.documentElement.scrollWidth") == 390
