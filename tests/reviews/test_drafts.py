"""Nothing that a reviewer has drawn is lost, and nothing is saved twice or unseen."""

import signal

import pytest
from harness import eventually, free_ports, soyops, started
from playwright.sync_api import expect
from reviews.builders import KEY, TABLET, add, queues_at, scene

from soyops.data.store import load_dataset
from soyops.reviews.records import Decision, Labelled

REVIEW = "**/v1/reviews/*"
THEIRS = Decision(decision="correct", detections=[Labelled(label="soy", xyxy=[1, 1, 9, 9])] * 3, reviewer="<u>Mei")


def saved(queue, review_id):
    """The latest review's revision, decision and number of boxes."""
    review = queue.latest_review(review_id)
    return review and (review.revision, review.decision, len(review.detections))


def test_labelling_goes_on_after_a_restart_and_beside_a_second_command(tmp_path, reviewer):
    root, folder, (port, other_port) = tmp_path / "new", tmp_path / "trays", free_ports(2)
    address = f"http://127.0.0.1:{port}"
    soyops(tmp_path, "init", root)
    folder.mkdir()
    for seed, content in enumerate([scene(0), b"damaged", scene(2), scene(3)]):
        (folder / f"{seed}.jpg").write_bytes(content)

    with started(
        root, "label", folder, "--sam", "none", "--port", port, "--class", "weed", "--class", "soy"
    ) as process:
        eventually(lambda: queues_at(address))
        ann = reviewer(address)
        ann.sees("trays/0.jpg")
        ann.drag()
        soyops(root, "label", folder, "--port", port, expect=2)
        with started(root, "label", folder, "--sam", "none", "--port", other_port):
            eventually(lambda: queues_at(f"http://127.0.0.1:{other_port}"))
            reviewer(f"http://127.0.0.1:{other_port}").sees("trays/2.jpg")
            ann.press("Enter")
            ann.sees("trays/3.jpg")
        ann.press("2")
        ann.drag()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.log()
    ann.press("Enter")
    expect(ann.notice).to_contain_text("Not saved yet")

    with started(root, "label", folder, "--sam", "none", "--port", port) as process:
        eventually(lambda: queues_at(address))
        ann.press("Enter")
        expect(ann.page.locator("#empty-text")).to_contain_text("open in another tab")
        ann.button("Gallery").click()
        expect(ann.page.locator("#cards .state")).to_have_text(["corrected", "corrected", "waiting"])
        expect(ann.page.locator("#cards img")).to_have_count(3)
        ann.button("0.jpg").click()  # which is in the data set by now
        ann.sees("trays/0.jpg")
        ann.press("1")
        ann.drag((5, 5), (30, 30))
        ann.press("Enter")
        expect(ann.page.locator("#cards li").first).to_contain_text("2 × weed")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.log()
    dataset = load_dataset(root / "data")
    labels = {photo.name: [dataset.classes[one] for one in photo.boxes.class_ids] for photo in dataset.photos}
    assert labels == {"trays/0.jpg": ["weed", "weed"], "trays/3.jpg": ["soy"]}


def test_a_draft_outlives_a_reload_a_closed_tab_and_a_skip(field, reviewer):
    first, _ = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.drag()
    ann.page.reload()
    ann.sees("0.jpg")
    expect(ann.boxes).to_have_count(2)
    ann.drag((60, 5), (90, 25))
    ann.page.close()
    ann = reviewer(beside=ann)
    ann.sees("0.jpg")
    ann.press("s")
    ann.sees("1.jpg")
    expect(ann.page.locator("#unsaved")).to_contain_text("Unsaved changes in 1 other photo")
    ann.button("Open").click()
    ann.sees("0.jpg")
    ann.press("Enter")
    ann.sees("1.jpg")
    assert saved(field, first) == (1, "correct", 3)
    assert ann.page.evaluate("localStorage.length") == 0


def test_two_tabs_share_one_draft(field, reviewer):
    first = add(field, 0)
    one = reviewer()
    one.sees("0.jpg")
    other = reviewer(part=f"photo={first}", beside=one)
    other.sees("0.jpg")
    other.drag()
    expect(one.boxes).to_have_count(2)
    one.drag((60, 5), (90, 25))
    expect(other.boxes).to_have_count(3)


def test_a_full_browser_says_so_and_keeps_the_draft_while_the_page_is_open(field, reviewer):
    add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.page.evaluate("for (let n = 2 ** 23; n >= 1; n /= 2) try { localStorage[n] = 'x'.repeat(n) } catch {}")
    ann.drag()
    expect(ann.notice).to_contain_text("no room")
    ann.press("s")
    ann.sees("1.jpg")
    ann.press("p")
    expect(ann.boxes).to_have_count(2)


def test_a_draft_outlives_unlocking_and_discarding(field, reviewer):
    first, _ = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.drag()
    ann.page.evaluate("sessionStorage.setItem('key', 'outdated')")
    ann.press("Enter")
    ann.page.get_by_label("The service's key").fill(KEY)
    ann.button("Unlock").click()
    expect(ann.page.locator("#unlock")).to_be_hidden()
    ann.sees("0.jpg")
    expect(ann.boxes).to_have_count(2)
    ann.press("x")
    ann.sees("1.jpg")
    expect(ann.page.locator("#unsaved")).to_be_hidden()
    ann.press("p")
    ann.sees("0.jpg")
    expect(ann.boxes).to_have_count(2)
    ann.press("Enter")
    ann.sees("1.jpg")
    assert saved(field, first) == (2, "correct", 2)


@pytest.mark.parametrize("choice", ["Look at theirs", "Keep theirs"])
def test_a_draft_outlives_a_conflict(field, reviewer, choice):
    first, _ = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.drag()
    field.decide(first, THEIRS)
    ann.press("Enter")
    expect(ann.page.locator("#conflict-text")).to_contain_text("<u>Mei")
    ann.button(choice).click()
    if choice == "Keep theirs":
        ann.sees("1.jpg")
        ann.press("p")
    expect(ann.boxes).to_have_count(3)
    ann.page.reload()
    ann.button("Restore mine").click()
    ann.press("Enter")
    ann.sees("1.jpg")
    assert saved(field, first) == (2, "correct", 2)


def test_a_draft_that_is_older_than_somebodys_review_does_not_replace_it_unasked(field, reviewer):
    first = add(field, 0)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.drag()
    field.decide(first, THEIRS)
    ann.page.reload()
    ann.sees("0.jpg")
    ann.press("Enter")
    expect(ann.page.locator("#conflict")).to_be_visible()
    assert saved(field, first) == (1, "correct", 3)
    ann.button("Replace with mine").click()
    expect(ann.page.locator("#empty")).to_be_visible()
    assert saved(field, first) == (2, "correct", 2)


@pytest.mark.parametrize(("then", "expected"), [("again", (1, 2)), ("edit", (2, 3)), ("edit and reload", (2, 3))])
def test_a_save_whose_reply_was_lost_can_be_repeated(field, reviewer, then, expected):
    first, _ = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.page.get_by_label("Your name").fill("Ann")
    ann.sees("0.jpg")
    ann.drag()
    ann.lose_next_reply()
    ann.press("Enter")
    expect(ann.notice).to_contain_text("cannot be reached")
    if "edit" in then:
        ann.drag((60, 5), (90, 25))
    if "reload" in then:
        ann.page.reload()
        ann.sees("0.jpg")
    ann.press("Enter")
    ann.sees("1.jpg")
    assert saved(field, first) == (expected[0], "correct", expected[1])


def test_a_stalled_save_times_out_and_its_late_arrival_replaces_nothing(field, reviewer):
    first, _, held = add(field, 0), add(field, 1), []
    ann = reviewer()
    ann.sees("0.jpg")
    ann.page.route(REVIEW, lambda route: held.append(route), times=1)
    with ann.page.expect_request(REVIEW) as stalled:
        ann.press("Enter")
    headers = stalled.value.headers
    ann.page.clock.fast_forward("01:00")
    expect(ann.notice).to_contain_text("took too long")
    ann.drag()
    ann.press("Enter")
    ann.sees("1.jpg")
    assert ann.page.request.put(stalled.value.url, data=stalled.value.post_data, headers=headers).status == 409
    assert saved(field, first) == (1, "correct", 2)


def test_a_photo_stays_until_the_next_has_arrived(field, reviewer):
    first, second = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.page.route("**/photo", lambda route: route.abort(), times=2)
    for _ in range(2):
        with ann.page.expect_event("requestfailed"):
            ann.press("Enter")
        expect(ann.notice).to_contain_text("cannot be reached")
        ann.sees("0.jpg")
    ann.button("Try again").click()
    ann.sees("1.jpg")
    assert (saved(field, first), saved(field, second)) == ((1, "accept", 1), None)


def test_a_damaged_photo_can_be_discarded_but_not_accepted(field, reviewer):
    first = add(field, 0)
    field.store.write(f"{field.folder}/{first}.photo", b"damaged")
    ann = reviewer()
    ann.sees("0.jpg")
    expect(ann.button("Accept")).to_be_disabled()
    ann.press("Enter", "x")
    expect(ann.page.locator("#empty")).to_be_visible()
    assert saved(field, first) == (1, "discard", 0)


@pytest.mark.parametrize("how", ["taps", "held Enter", "held Enter on the button"])
def test_no_photo_is_accepted_unseen(field, reviewer, how):
    ids = [add(field, seed) for seed in range(4)]
    ann = reviewer(viewport=TABLET, has_touch=True)
    ann.sees("0.jpg")
    page, place = ann.page, ann.button("Accept").bounding_box()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 10"))
    if how == "held Enter on the button":
        ann.button("Accept").focus()
    for _ in range(6):
        if how == "taps":
            page.touchscreen.tap(place["x"] + 20, place["y"] + 20)
        else:
            page.keyboard.down("Enter")
        expect(page.locator("#file")).not_to_have_text("0.jpg")
        page.clock.run_for(300 if how == "taps" else 1000)
    page.keyboard.up("Enter")
    page.clock.resume()
    ann.sees("1.jpg")
    assert [saved(field, one) for one in ids] == [(1, "accept", 1), None, None, None]
