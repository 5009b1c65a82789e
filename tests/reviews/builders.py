"""Queues to review, and a person at the review page."""

import contextlib
import os
import sys

import httpx
import numpy as np
from harness import eventually, free_ports, server
from playwright.sync_api import expect

from soyops.core.images import decode_image, encode_jpeg
from soyops.reviews.capture import describe
from soyops.reviews.records import Labelled

KEY = "a-test-key"
BOX = Labelled(label="soy", score=0.8, xyxy=[10, 10, 50, 40])
PHONE, TABLET, DESKTOP = ({"width": w, "height": h} for w, h in ((390, 740), (820, 1180), (1366, 768)))
_SERVE = """import sys
from soyops.reviews.service import ReviewService
from soyops.reviews.settings import EvolutionSettings
from soyops.serving.label_server import serve_reviews
from soyops.storage.services import store_at
serve_reviews(ReviewService(store_at(sys.argv[1]), EvolutionSettings()), "127.0.0.1", int(sys.argv[2]), print)"""


def scene(seed, quality=90):
    """96 × 72 pixels."""
    cells = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8)
    return encode_jpeg(cells.repeat(12, 0).repeat(12, 1), quality)


def add(queue, seed, score=0.5, split="train", quality=90, boxes=(BOX,), classes=("soy",)):
    """The photo SEED.jpg. Those of one score wait in the order in which they were added."""
    content, review_id = scene(seed, quality), queue.new_id()
    known = {"version": 1, "classes": classes, "detections": list(boxes), "group": str(seed), "split": split}
    capture = describe(content, decode_image(content), f"{seed}.jpg", informativeness={"a": score}, **known)
    queue.add(review_id, capture, content)
    return review_id


def queues_at(address):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{address}/v1/queues", headers={"Authorization": f"Bearer {KEY}"}, trust_env=False)


@contextlib.contextmanager
def review_server(store_url, log):
    """The service's review routes and page, without the models that make it slow to start."""
    (port,) = free_ports(1)
    with server([sys.executable, "-c", _SERVE, store_url, port], log, env=os.environ | {"SOYOPS_API_KEY": KEY}) as one:
        eventually(lambda: one.alive() and queues_at(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"


class Reviewer:
    """Places are in the photo's pixels."""

    def __init__(self, page):
        self.page, self.boxes, self.notice = page, page.locator(".box"), page.locator("#notice")
        page.clock.install()  # it runs as usual, and can be wound on

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def sees(self, file):
        """Until the photo has been in view for long enough to decide."""
        expect(self.page.locator("#file")).to_have_text(file)
        self.page.clock.fast_forward(1000)
        expect(self.button("Discard photo")).to_be_enabled()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def on_screen(self, x, y):
        photo = self.page.locator("#photo")
        place, width = photo.bounding_box(), int(photo.get_attribute("width"))
        return place["x"] + x * place["width"] / width, place["y"] + y * place["width"] / width

    def click(self, x, y):
        self.page.mouse.click(*self.on_screen(x, y))

    def drag(self, start=(60, 45), end=(90, 65)):
        self.page.mouse.move(*self.on_screen(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*end), steps=3)
        self.page.mouse.up()

    def stroke(self, *points, touch=False):
        """Through these points, with the mouse or a finger."""
        first, *rest = (self.on_screen(*point) for point in points)
        if touch:
            fingers = self.page.context.new_cdp_session(self.page)
            for kind, (x, y) in [("touchStart", first), *(("touchMove", point) for point in rest)]:
                fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
            fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            return
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def add_class(self, name):
        self.page.get_by_label("New class").fill(name)
        self.button("Add").click()
        expect(self.page.locator("#classes [aria-pressed=true]")).to_contain_text(name)

    def lose_next_reply(self):
        """The next save reaches the server, and then the connection is cut."""
        self.page.route("**/v1/reviews/*", lambda route: (route.fetch(), route.abort()), times=1)

    def selected(self):
        """The selected box's left edge."""
        handle = self.page.locator(".handle").first.bounding_box()
        origin, one_pixel = (self.on_screen(x, 0)[0] for x in (0, 1))
        return round((handle["x"] + handle["width"] / 2 - origin) / (one_pixel - origin))
