"""Several reviewers in one queue."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect
from reviews.builders import KEY, add, review_server

from soyops.reviews.queue import Queue
from soyops.reviews.quota import trim
from soyops.storage.services import store_at


def photos_given_at_once(addresses, queue):
    def ask(tab):
        url, headers = (
            f"{addresses[tab % len(addresses)]}/v1/queues/{queue.key}/next",
            {"Authorization": f"Bearer {KEY}"},
        )
        return httpx.post(url, json={"tab": f"{tab:08}"}, headers=headers, timeout=60, trust_env=False).json()["photo"]

    with ThreadPoolExecutor(6) as pool:
        return sorted(photo["file"] for photo in pool.map(ask, range(6)) if photo)


def age_claims(queue, seconds):
    for key, entry in queue.contents().files.items():
        os.utime(f"{queue.store.url}/{queue.folder}/{key}", (time.time(), entry.modified - seconds))


def test_people_who_ask_at_once_get_different_photos(served, field):
    for seed in range(5):
        add(field, seed)
    assert photos_given_at_once([served[1]], field) == [f"{seed}.jpg" for seed in range(5)]


def test_a_claim_lasts_while_its_photo_is_open_and_no_longer(field, reviewer):
    for seed in range(3):
        add(field, seed)
    ann = reviewer()
    ann.sees("0.jpg")
    age_claims(field, 1000)
    with ann.page.expect_response("**/claim"):
        ann.page.clock.fast_forward("00:31")
    bo = reviewer()
    bo.sees("1.jpg")
    assert trim([field], 0) == 1  # the one that nobody has open
    ann.page.close()
    age_claims(field, 1000)
    bo.press("Enter")
    bo.sees("0.jpg")


def test_two_replicas_share_claims_classes_and_reviews_through_s3(bucket, reviewer, tmp_path):
    queue = Queue.of(store_at(bucket), "beans", "north")
    queue.declare()
    ids = [add(queue, seed) for seed in range(8)]
    with review_server(bucket, tmp_path / "a") as one, review_server(bucket, tmp_path / "b") as other:
        ann = reviewer(one)
        ann.sees("0.jpg")
        bo = reviewer(other)
        bo.sees("1.jpg")
        for person, name in ((ann, "zucchini"), (bo, "amaranth")):
            person.add_class(name)
            person.drag()
        ann.lose_next_reply()
        ann.press("Enter")
        expect(ann.notice).to_be_visible()
        assert queue.latest_review(ids[0]).revision == 1
        ann.drag((60, 5), (90, 25))
        for person in (ann, bo):
            person.press("Enter")
        for person in (ann, bo):
            expect(person.page.locator("#file")).to_contain_text(re.compile("[23]"))
            expect(person.page.locator("#classes .name")).to_have_text(["soy", "zucchini", "amaranth"])
        assert {person.page.inner_text("#file") for person in (ann, bo)} == {"2.jpg", "3.jpg"}
        assert photos_given_at_once([one, other], queue) == [f"{seed}.jpg" for seed in range(4, 8)]
        bo.button("Gallery").click()
        expect(bo.page.locator("#cards img")).to_have_count(8)
    assert [len(queue.latest_review(one).detections) for one in ids[:2]] == [3, 2]
