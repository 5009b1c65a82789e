"""Outlines on the review page, which has no SAM."""

import numpy as np
import pytest
from playwright.sync_api import expect
from reviews.builders import DESKTOP, PHONE, add

from soyops.core.outlines import Outlines
from soyops.reviews.records import Labelled

DIAMOND = [[30, 10], [50, 25], [30, 40], [10, 25]]
PLANT = Labelled(label="soy", score=0.8, xyxy=[10, 10, 50, 40], outline=[DIAMOND], outlined_by="beans:1")


def saved(ann, field, review_id):
    ann.press("Enter")
    expect(ann.page.locator("#empty")).to_be_visible()
    return field.latest_review(review_id).detections


def covers(box, *points):
    mask = Outlines.of([box.outline]).masks([0, 0, 96, 72], (96, 72))[0]
    return [bool(mask[y, x]) for x, y in points]


def test_an_outline_follows_its_box_and_outlasts_a_reload(field, reviewer):
    review_id = add(field, 0, boxes=[PLANT])
    ann = reviewer()
    ann.sees("0.jpg")
    expect(ann.button("Find similar")).to_be_hidden()
    ann.click(30, 25)
    ann.drag((30, 25), (40, 35))
    ann.drag((60, 50), (80, 65))
    ann.press("ArrowRight", "ArrowLeft")
    ann.add_class("weed")
    ann.page.reload()
    ann.sees("0.jpg")
    (box,) = saved(ann, field, review_id)
    assert (box.label, box.outlined_by, box.xyxy) == ("weed", "beans:1", pytest.approx([20, 20, 80, 65], abs=0.3))
    assert np.allclose(box.outline, [[[50, 20], [80, 42.5], [50, 65], [20, 42.5]]], atol=0.3)


@pytest.mark.parametrize("touch", [False, True])
def test_a_stroke_redraws_a_stretch_and_a_loop_is_a_new_object(field, reviewer, touch):
    review_id = add(field, 0, boxes=[PLANT])
    ann = reviewer(viewport=PHONE if touch else DESKTOP, has_touch=touch, is_mobile=touch)
    ann.sees("0.jpg")
    ann.button("Outline").click()
    ann.stroke((60, 60), (75, 62), (90, 60), touch=touch)
    expect(ann.page.locator("#status")).to_contain_text("on an outline")
    expect(ann.button("Undo")).to_be_disabled()
    ann.stroke((40, 17), (58, 15), (58, 35), (40, 33), touch=touch)  # adds
    ann.stroke((20, 33), (24, 25), (20, 17), touch=touch)  # cuts
    ann.stroke((70, 45), (90, 45), (90, 65), (70, 65), (70, 47), touch=touch)
    plant, drawn = saved(ann, field, review_id)
    assert covers(plant, (55, 18), (30, 25), (30, 12), (30, 37), (15, 25), (21, 25)) == [True] * 4 + [False] * 2
    assert (plant.outlined_by, plant.xyxy) == ("beans:1", pytest.approx([20, 10, 58, 40], abs=0.6))
    assert (drawn.outlined_by, drawn.xyxy) == (None, pytest.approx([70, 45, 90, 65], abs=0.6))


def test_a_loop_replaces_the_selected_outline_and_with_shift_cuts_a_hole(field, reviewer):
    review_id = add(field, 0, boxes=[PLANT])
    ann = reviewer()
    ann.sees("0.jpg")
    ann.press("o", "]")
    ann.stroke((5, 5), (60, 5), (60, 50), (5, 50), (5, 7))
    ann.page.keyboard.down("Shift")
    ann.stroke((20, 20), (40, 20), (40, 30), (20, 30), (20, 21))
    ann.page.keyboard.up("Shift")
    (box,) = saved(ann, field, review_id)
    assert (box.outlined_by, covers(box, (8, 8), (30, 25))) == (None, [True, False])
