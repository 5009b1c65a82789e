"""Each cause is planted around the network that was trained on trays. It must be named, and no other."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness import soyops
from PIL import Image, ImageFilter

from soyops import Workspace
from soyops.core.boxes import Boxes
from soyops.core.roles import Roles
from soyops.evaluation.assessment import assess
from soyops.gate.diagnosis import diagnose
from soyops.gate.rules import BASE_RULES, Evidence, judge
from soyops.gate.verdict import GateSettings, Verdict
from soyops.inference.bundle import Bundle
from soyops.training.record import TRAINING_FOLDER, TrainingRecord
from soyops.workspace.context import Context


@pytest.fixture(scope="module")
def history(first_run):
    registry = Context.open(first_run[0]).registry
    return TrainingRecord.load(registry.download(registry.version("pods", 1), TRAINING_FOLDER)).history


@pytest.fixture
def diagnosed(bundle, tray_dataset, history):
    def run(change=lambda photo: photo, model=bundle, **limits):
        dataset = replace(tray_dataset, photos=tuple(map(change, tray_dataset.photos)))
        assessment, settings = assess(model, dataset), GateSettings(**{"min_class_ap50": 0.7} | limits)
        verdict = judge(Evidence(assessment, "data", settings, Roles()), BASE_RULES)
        verdict = diagnose(verdict, model, dataset, assessment, history)
        assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict
        return verdict

    return run


def the_cause(verdict, cause_id):
    assert [cause.id for cause in verdict.causes] == [cause_id], "\n".join(map(str, verdict.causes))
    assert {one for rule in verdict.rules for one in rule.causes} == {cause_id}
    assert not any(rule.causes for rule in verdict.rules if rule.outcome != "failed")
    return str(verdict.causes[0])


def test_a_pass_has_intervals_and_no_cause(diagnosed):
    verdict = diagnosed(min_class_ap50=0.3)
    assert (verdict.passed, verdict.causes, verdict.weak_classes) == (True, [], [])
    measured = [rule for rule in verdict.rules if rule.value is not None]
    assert len(measured) == 6
    assert all(rule.interval[0] < rule.value <= rule.interval[1] for rule in measured)
    assert verdict.map50_95_interval[0] < verdict.map50_95 < verdict.map50_95_interval[1]


def test_no_cause_is_made_up_for_a_sound_model_under_too_high_a_floor(diagnosed):
    verdict = diagnosed(min_map50=0.999)
    assert (verdict.passed, verdict.causes) == (False, [])
    assert verdict.rules[0].note.startswith("No one cause stands out.")


def test_missing_labels_are_named(diagnosed):
    verdict = diagnosed(lambda photo: replace(photo, boxes=photo.boxes[np.arange(len(photo.boxes)) % 5 < 3]))
    assert "soyops data audit" in the_cause(verdict, "wrong-labels")


def test_classes_that_are_swapped_in_the_test_labels_are_named(diagnosed):
    def swapped(photo):
        boxes = Boxes(photo.boxes.xyxy, np.array([0, 2, 1, 3])[photo.boxes.class_ids])
        return replace(photo, boxes=boxes) if photo.split == "test" else photo

    verdict = diagnosed(swapped)
    assert "test photos" in the_cause(verdict, "wrong-labels")
    assert sorted(verdict.causes[0].labels) == ["2-seed", "3-seed"]


def test_blurred_test_photos_are_named(diagnosed, tmp_path):
    def blurred(photo):
        if photo.split != "test":
            return photo
        Image.open(photo.path).filter(ImageFilter.GaussianBlur(4)).save(tmp_path / photo.path.name)
        return replace(photo, path=tmp_path / photo.path.name)

    assert "more blurred" in the_cause(diagnosed(blurred), "unlike-training")


def test_many_boxes_from_one_group_are_too_few_examples(diagnosed):
    """The training photos become one video, and 4-seed's boxes are moved so that it fails on held-out photos."""

    def changed(photo):
        is_it = photo.boxes.class_ids == 3
        if photo.split == "train":
            return replace(photo, group="one video")
        return replace(photo, boxes=photo.boxes.moved_to(photo.boxes.xyxy + 15 * is_it[:, None]))

    verdict = diagnosed(changed, min_class_ap50=0.5)
    assert "come from 1 group" in the_cause(verdict, "few-examples")
    assert verdict.causes[0].labels == ["4-seed"]


def test_too_small_an_image_size_is_named(diagnosed, bundle, tmp_path):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    processing = bundle.manifest.processing.model_copy(update={"image_size": 128})
    shrunk = Bundle.seal(folder, bundle.manifest.model_copy(update={"processing": processing, "format_version": 2}))
    assert "`soyops run --image-size " in the_cause(diagnosed(model=shrunk), "small-objects")


def test_a_short_run_is_named_in_the_terminal_the_json_and_the_report(workspace):
    printed = soyops(workspace, "run", "--steps", "30", expect=3).stdout
    shown = Workspace(workspace).show("pods:2")
    assert "`soyops run --steps " in the_cause(shown.gate, "little-training")
    (cause,) = shown.to_dict()["gate"]["causes"]
    for text in (printed, shown.report.read_text("utf-8")):
        assert all(line in text for line in ["Likely cause: too little training.", *cause["evidence"]])
