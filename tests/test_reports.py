"""The reports, as Chromium shows them."""

import re
from dataclasses import replace

import pytest
from data.builders import coco, coco_source, picture, write
from playwright.sync_api import expect

from soyops import Workspace
from soyops.data.store import load_dataset
from soyops.evaluation.significance import Difference
from soyops.evaluation.studies import Row, Summary
from soyops.gate.verdict import Rule
from soyops.reports.run import render_run_report
from soyops.reports.study import write_study_tables
from soyops.training.plan import plan_training
from soyops.workspace.context import Context

WIDTHS = (390, 514, 820, 1440)  # a phone, MLflow's pane, a tablet, a desktop
SIZE_WH = (1200, 900)
LONG = "Amaranthus_retroflexus_seedling_with_two_true_leaves"
CLASSES = [LONG, *(f"weed {number}" for number in range(12))]
# A confusion matrix may be of any width, so only its first two columns must show.
OFF_SCREEN = """() => [...document.querySelectorAll("h1, p, li, img, svg, th, td")]
    .filter((part) => !part.matches(".confusion :nth-child(n + 3)"))
    .filter((part) => part.getBoundingClientRect().right > innerWidth || part.scrollWidth > part.clientWidth + 1)
    .map((part) => part.textContent)"""


@pytest.fixture
def page(browser):
    return browser.new_page()


@pytest.fixture
def judged(judged_version):
    return judged_version(0.2)


@pytest.fixture
def show_run(page, workspace):
    registry = Context.open(workspace).registry
    training = registry.download(registry.version("pods", 1), "training")

    def show(one):
        page.set_content(render_run_report("pods:1", one.bundle, one.dataset, one.assessment, one.verdict, training))

    return show


def assert_fits_every_screen(page):
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        assert (page.evaluate(OFF_SCREEN), page.evaluate("document.documentElement.scrollWidth")) == ([], width)


def test_a_run_report_fits_every_screen_with_the_failed_rule_and_its_advice_first(page, show_run, judged):
    advice = f"Label more {LONG}, or waive it with a reason. " * 3
    failed = Rule(id="class_ap50", name=f"AP50 of {LONG}", value=0.1, limit=0.3, outcome="failed", note=advice)
    passed = [rule for rule in judged.verdict.rules if not rule.blocks]
    show_run(replace(judged, verdict=judged.verdict.model_copy(update={"rules": [*passed, failed], "passed": False})))
    assert_fits_every_screen(page)
    page.set_viewport_size({"width": 390, "height": 664})
    for text in ("Outcome", "failed", advice):
        expect(page.get_by_text(text, exact=True)).to_be_in_viewport(ratio=0.99)
    missed = [str(row[-1]) for row in judged.assessment.evaluation.metrics.confusion[:-1]]
    expect(page.locator(".confusion tr > :nth-child(2)")).to_have_text(["missed", *missed, ""])


def test_missed_and_false_boxes_stand_out_and_no_test_photo_is_captioned_train(page, show_run, judged):
    photos = {one.sha256: replace(one, name=f"train/plot 7/{one.path.name}") for one in judged.dataset.photos}
    show_run(replace(judged, dataset=replace(judged.dataset, photos=tuple(photos.values()))))
    for worst, shown in zip(judged.assessment.worst_photos, page.locator(".photos figure").all(), strict=True):
        for kind, key in {"right": "tp", "missed": "fn", "false": "fp"}.items():
            assert shown.locator(f"path.{kind}").count() == sum(tally[key] for tally in worst.tallies.values())
        expect(shown.locator("figcaption b")).to_have_text(f"plot 7/{photos[worst.sha256].path.name}")
    look = "(box) => [getComputedStyle(box).strokeWidth, getComputedStyle(box).strokeDasharray].join()"
    assert len({page.locator(f".photos .{kind}").first.evaluate(look) for kind in ("right", "missed", "false")}) == 3


def test_a_data_report_of_many_classes_fits_every_screen(page, tmp_path):
    boxes = [(name, 10 * place, 10, 10 * place + 9, 50) for place, name in enumerate(CLASSES)]
    source = coco_source(tmp_path / LONG, {f"{split}/{LONG}.jpg": boxes for split in ("train", "valid", "test")})
    (source / "test" / f"{LONG}.jpg").write_bytes(b"")
    Workspace.create(tmp_path / "space").data.check(source, report=tmp_path / "check.html")
    page.goto((tmp_path / "check.html").as_uri())
    expect(page.locator("h1")).to_contain_text("1 problem to fix")
    assert_fits_every_screen(page)


def test_a_study_of_many_classes_fits_every_screen(page, tmp_path):
    figures = {"map50": 0.5, "latency_ms": 20, "ap50": dict.fromkeys(CLASSES, 0.5)}
    better = Difference(mean=0.05, interval=(0.01, 0.09))
    rows = [Row(variant=name, seeds=3, errors=[], against_baseline=better, **figures) for name in ("plain", LONG)]
    write_study_tables(Summary(study="s", test_photos=9, test_groups=3, rows=rows, leaks=False, winner=None), tmp_path)
    page.goto((tmp_path / "table.html").as_uri())
    assert_fits_every_screen(page)


def test_the_data_report_names_the_size_that_training_then_uses(page, tmp_path):
    space, sizes = Workspace.create(tmp_path / "space"), []
    for number, side in enumerate((90, 50)):  # alone, the second source would be given another size
        boxes = {f"{letter}.jpg": [("pod", 0, 0, side + 4 * n, side + 4 * n)] for n, letter in enumerate("abcdefgh")}
        photos = {name: picture(100 * number + n, SIZE_WH) for n, name in enumerate(boxes)}
        source = write(tmp_path / str(number), photos | {"labels.json": coco(boxes, SIZE_WH)})
        space.data.check(source, report=tmp_path / "check.html")
        page.goto((tmp_path / "check.html").as_uri())
        named = re.search(r"training size of (\d+)", page.get_by_text("Each box's shorter side").inner_text())[1]
        space.data.add(source)
        plan = plan_training(load_dataset(space.root / "data"), Context.open(space.root).settings.augmentation)
        sizes.append((int(named), plan.image_size))
    assert [named for named, _ in sizes] == [used for _, used in sizes]
