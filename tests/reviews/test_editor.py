"""Classes, the selection and the layout of the review page."""

import pytest
from playwright.sync_api import expect
from reviews.builders import BOX, DESKTOP, PHONE, TABLET, add

from soyops.core.drawing import class_colour
from soyops.reviews.records import Decision, Labelled

ROW = [Labelled(label="soy", score=0.9, xyxy=[left, 2, left + 8, 8]) for left in range(5, 90, 10)]


def labels(queue, review_id):
    return [box.label for box in queue.latest_review(review_id).detections]


def legend(reviewer):
    """Each class's name, key and colour."""
    return reviewer.page.locator("#classes button:has(.swatch)").evaluate_all(
        "all => all.map(one => [one.title, one.querySelector('kbd')?.textContent, one.firstChild.style.background])"
    )


def test_a_class_keeps_its_key_and_colour(field, reviewer):
    _, second = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    for name, top in (("zucchini", 5), ("amaranth", 45)):
        ann.add_class(name)
        ann.drag((60, top), (90, top + 20))
    before = legend(ann)
    ann.press("Enter")
    ann.sees("1.jpg")
    ann.press("2")
    ann.drag()
    add(field, 2, classes=("amaranth", "bindweed", "soy"), boxes=[])  # from a newer model
    ann.press("Enter")
    ann.sees("2.jpg")
    assert labels(field, second) == ["soy", "zucchini"]
    bo = reviewer(part=f"photo={second}")
    bo.sees("1.jpg")
    assert legend(ann)[:3] == legend(bo)[:3] == before


def test_a_mistyped_class_can_be_removed_and_the_others_keep_their_keys(field, reviewer):
    first, second = add(field, 0), add(field, 1)
    ann = reviewer()
    ann.sees("0.jpg")
    ann.add_class("weeed")
    ann.drag()
    ann.add_class("weed")
    soy, _, weed = legend(ann)
    expect(ann.button("Remove the class soy")).to_have_count(0)
    field.decide(second, Decision(decision="correct", detections=[Labelled(label="weeed", xyxy=BOX.xyxy)]))
    ann.button("Remove the class weeed").click()
    ann.page.get_by_label("Class to use instead").select_option("weed")
    ann.page.locator("#removal").get_by_role("button", name="Remove").click()
    expect(ann.notice).to_contain_text("still used in 1 saved photo")
    field.decide(second, Decision(decision="accept", revision=1))
    ann.button("Remove the class weeed").click()
    expect(ann.page.locator("#classes .name")).to_have_text(["soy", "weed"])
    ann.page.reload()
    ann.sees("0.jpg")
    assert legend(ann) == [soy, weed]
    ann.press("Enter")
    expect(ann.page.locator("#empty")).to_be_visible()
    assert labels(field, first) == ["soy", "weed"]


def test_a_tap_inside_one_box_never_picks_its_neighbour(field, reviewer):
    large, small = (Labelled(label="soy", xyxy=xyxy) for xyxy in ([10, 10, 50, 40], [50, 20, 60, 30]))
    add(field, 0, boxes=[large, small])
    ann = reviewer(viewport=PHONE, has_touch=True, is_mobile=True)
    ann.sees("0.jpg")
    for point, left in (((49.6, 25), 10), ((60.5, 25), 50), ((49.6, 25), 10)):
        ann.page.touchscreen.tap(*ann.on_screen(*point))
        assert ann.selected() == left


def test_the_keyboard_keeps_its_place_through_delete_undo_and_zoom(field, reviewer):
    add(field, 0, boxes=ROW)
    ann = reviewer(viewport=PHONE)
    ann.sees("0.jpg")
    for keys, left in (
        (["]"] * 4, 35),
        (["Delete", "]"], 45),
        (["Delete", "["], 25),
        (["Control+z"], 45),
        (["ArrowRight", "Control+z", "]"], 55),
        (["]"] * 3 + ["+"] * 4, 85),
    ):
        ann.press(*keys)
        assert ann.selected() == left
    expect(ann.page.locator(".selected")).to_be_in_viewport(ratio=1)


def test_with_many_classes_and_long_names_every_count_and_save_can_be_seen(field, reviewer):
    classes = ("soy", "very long name " * 12 + "end", *(f"weed {number}" for number in range(11)))
    first = add(field, 0, classes=classes)
    for viewport in (PHONE, {"width": 844, "height": 390}, TABLET, DESKTOP):
        ann = reviewer(part=f"photo={first}", viewport=viewport)
        ann.sees("0.jpg")
        for name in ("Accept", "Discard photo", "Undo"):
            expect(ann.button(name)).to_be_in_viewport(ratio=0.99)
        assert ann.page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        assert ann.page.locator("#stage").bounding_box()["height"] > 0.45 * viewport["height"]
        rights = ann.page.locator("#classes b").evaluate_all("all => all.map(b => b.getBoundingClientRect().right)")
        assert (len(rights), max(rights)) == (13, pytest.approx(0, abs=viewport["width"]))
        assert len({colour for _, _, colour in legend(ann)}) == 13


def test_no_two_classes_share_a_colour():
    assert len(set(map(class_colour, range(500)))) == 500


def test_a_pan_does_no_work_for_each_box(field, reviewer):
    add(field, 0, boxes=ROW)
    ann = reviewer(viewport=PHONE)
    ann.sees("0.jpg")
    ann.press("+", "+")
    before = ann.boxes.first.element_handle()
    place = before.bounding_box()
    ann.press("ArrowRight")
    assert before.bounding_box() == pytest.approx(place | {"x": place["x"] - 60}, abs=0.1)
