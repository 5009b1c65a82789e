import json

import numpy as np
import pytest
from harness import soyops

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.data.coco_scoring import read_scoring_pair
from soyops.evaluation.mismatches import find_mismatches

CLASSES = ("a", "b", "c", "d")


def labels_and_detections(per_photo, wrong_share=0.25):
    """A middling detector: loose boxes, some in the wrong class, and weak ones on nothing."""
    random, truths, detections = np.random.default_rng(per_photo), [], []
    for _ in range(40):
        corners = random.uniform(0, 900, (2 * per_photo, 2))
        xyxy = np.hstack([corners, corners + random.uniform(40, 90, corners.shape)])
        class_ids = random.integers(0, 3, len(xyxy))
        truths.append(Boxes(xyxy[:per_photo], class_ids[:per_photo]))
        said = np.where(random.random(len(xyxy)) < wrong_share, random.integers(0, 3, len(xyxy)), class_ids)
        scores = random.uniform(np.repeat([0.3, 0], per_photo), np.repeat([1, 0.4], per_photo))
        detections.append(Boxes(xyxy + random.normal(0, 3, xyxy.shape), said, scores))
    return truths, detections


def renumbered(detections, class_ids):
    return [Boxes(one.xyxy, np.array(class_ids)[one.class_ids], one.scores) for one in detections]


@pytest.mark.parametrize("per_photo", [1, 6, 80])
@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lambda found: found, []),
        (lambda found: found[1:] + found[:1], ["image_ids"]),
        (lambda found: found[:10] + found[11:] + found[10:11], ["image_ids"]),
        (lambda found: renumbered(found, [1, 2, 3]), ["class_ids"]),
        (lambda found: renumbered(found, [1, 0, 2]), ["class_ids"]),
        (lambda found: [one.scaled(1e-3, 1e-3) for one in found], ["no_overlap"]),
        (lambda found: [one[one.scores > 0.3] for one in found], ["cut_results"]),
    ],
)
def test_each_slip_in_saving_results_is_told_from_the_boxes(per_photo, change, kinds):
    truths, detections = labels_and_detections(per_photo)
    assert list(find_mismatches(CLASSES, list(map(str, range(40))), truths, change(detections))) == kinds


@pytest.mark.parametrize("per_photo", [1, 6, 80])
def test_a_detector_that_guesses_its_classes_is_not_taken_for_a_slip(per_photo):
    assert not find_mismatches(CLASSES, list(map(str, range(40))), *labels_and_detections(per_photo, wrong_share=1))


BOXES = [[10, 10, 30, 30], [100, 50, 40, 20]]
TRUTH = {
    "images": [{"id": 1, "file_name": "north/7.jpg"}, {"id": 2, "file_name": "south/7.jpg"}],
    "categories": [{"id": 1, "name": "pod"}, {"id": 2, "name": "leaf"}],
    "annotations": [{"image_id": one, "category_id": one, "bbox": box} for one, box in enumerate(BOXES, 1)],
}
RESULT = {"image_id": 1, "category_id": 1, "bbox": BOXES[0], "score": 0.9}


def pair(folder, results):
    for name, document in {"truth.json": TRUTH, "results.json": results}.items():
        (folder / name).write_text(json.dumps(document))
    return folder / "truth.json", folder / "results.json"


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([RESULT | {"file_name": "/mnt/south/7.jpg"}], "image 1 is /mnt/south/7.jpg in the first and north/7.jpg"),
        ([RESULT | {"category_name": "leaf"}], "category 1 is leaf in the first and pod"),
        (TRUTH | {"categories": [{"id": 1, "name": "leaf"}], "annotations": [RESULT]}, "category 1 is leaf"),
        ([RESULT | {"image_id": 0}], "run from 1 to 2. The ids may be shifted"),
    ],
)
def test_ids_that_mean_something_else_are_refused(tmp_path, results, words):
    with pytest.raises(InputError, match=words):
        read_scoring_pair(*pair(tmp_path, results))


def test_names_that_are_only_spelled_otherwise_are_scored(tmp_path):
    results = [RESULT | {"file_name": "D:\\north\\7.png", "category_name": "Pod", "label": 0}]
    assert [len(boxes) for boxes in read_scoring_pair(*pair(tmp_path, results)).detections] == [1, 0]


def test_the_command_warns_of_swapped_photos(tmp_path):
    results = [row | {"image_id": 3 - row["image_id"], "score": 0.9} for row in TRUTH["annotations"]]
    outcome = soyops(tmp_path, "score", *pair(tmp_path, results), "--json")
    assert [warning["kind"] for warning in outcome.json["warnings"]] == ["image_ids"]
    assert "given for north/7.jpg lie on the labels of south/7.jpg" in outcome.stderr
