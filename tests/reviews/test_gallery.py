"""Going back to earlier reviews."""

from playwright.sync_api import expect
from reviews.builders import BOX, add

from soyops.reviews.gallery import PAGE_SIZE
from soyops.reviews.records import Decision, Labelled

WEED = Labelled(label="<i>weed", xyxy=[60, 20, 90, 50])


def test_the_history_outlasts_a_reload_and_a_save_in_its_middle(field, reviewer):
    for seed in range(4):
        add(field, seed)
    ann = reviewer()
    for seed in range(3):
        ann.sees(f"{seed}.jpg")
        ann.press("Enter")
    ann.sees("3.jpg")
    ann.page.reload()
    for seed in (3, 2, 1):
        ann.sees(f"{seed}.jpg")
        ann.press("p")
    ann.sees("0.jpg")
    ann.drag()
    ann.press("Enter")
    for seed in (1, 2):
        ann.sees(f"{seed}.jpg")
        ann.button("Next").click()
    ann.sees("3.jpg")


def test_the_gallery_filters_by_state_class_and_reviewer(field, reviewer):
    ids = [add(field, seed) for seed in range(PAGE_SIZE + 2)]
    add(field, 99, split="gap")
    field.decide(ids[0], Decision(decision="accept", reviewer="Ann"))
    field.decide(ids[1], Decision(decision="correct", detections=[BOX, WEED], reviewer="Ann"))
    field.decide(ids[2], Decision(decision="correct", detections=[WEED]))
    field.decide(ids[3], Decision(decision="discard", reviewer="Bo"))
    ann = reviewer()
    page, files = ann.page, ann.page.locator("#cards b")
    ann.button("Gallery").click()
    expect(page.locator("#cards img")).to_have_count(PAGE_SIZE)
    ann.button("Next page").click()
    expect(files).to_have_text(["24.jpg", "25.jpg", "99.jpg"])
    for name, value, expected in (
        ("state", "left out", [99]),
        ("state", "corrected", [2, 1]),
        ("reviewer", "Ann", [1]),
        ("state", "any", [1, 0]),
        ("label", "<i>weed", [1]),
        ("reviewer", "(no name)", [2]),
    ):
        page.locator(f"#filter-{name}").select_option(value)
        expect(files).to_have_text([f"{seed}.jpg" for seed in expected])
    page.reload()
    ann.button("2.jpg").click()
    ann.sees("2.jpg")
    page.go_back()
    expect(files).to_have_text(["2.jpg"])


def test_from_the_gallery_a_review_is_reset_or_reopened(field, reviewer):
    first = add(field, 0)
    field.decide(first, Decision(decision="correct", detections=[BOX, WEED]))
    ann = reviewer(part=f"gallery={field.key}")
    ann.button("Reset").click()
    ann.sees("0.jpg")
    expect(ann.boxes).to_have_count(1)
    assert field.latest_review(first).revision == 1  # the model's boxes are no labels until they are accepted
    ann.page.clock.pause_at(ann.page.evaluate("Date.now() / 1000 + 10"))
    ann.button("Accept").click()
    expect(ann.page.locator("#cards .state")).to_have_text("accepted")
    expect(ann.button("Reopen")).to_be_disabled()  # for the second tap of a double one
    ann.page.clock.resume()
    ann.button("Reopen").click()
    expect(ann.page.locator("#cards .state")).to_have_text("waiting")
    ann.button("Review").click()
    ann.sees("0.jpg")
    assert [field.review(first, revision).decision for revision in (1, 2, 3)] == ["correct", "accept", "reopen"]
