from pathlib import Path
from types import SimpleNamespace

import pytest

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.audit import audit_labels

PLACES = [[x, 0, x + 20, 20] for x in range(0, 200, 40)]


def audit(labels, found, model_classes=("pod", "weed")):
    dataset = Dataset(("pod", "weed"), (Photo("0", "a.jpg", Path("a.jpg"), (200, 100), labels, "a"),))
    return audit_labels(dataset, lambda path, min_score: SimpleNamespace(boxes=found, classes=model_classes))


def test_each_kind_of_mistake_is_found_and_the_surest_comes_first():
    found = Boxes(PLACES[:4], [1, 1, 1, 1], [0.9, 0.8, 0.7, 0.6])  # `pod`, in the model's own order
    labels = Boxes([PLACES[0], PLACES[2], [128, 4, 148, 24]], [0, 1, 0])
    suspects = audit(labels, found, ("weed", "pod"))
    assert [(each.kind, each.label, each.suggested_label, each.suggested_xyxy) for each in suspects] == [
        ("missed", None, "pod", PLACES[1]),
        ("wrong class", "weed", "pod", PLACES[2]),
        ("badly placed", "pod", "pod", PLACES[3]),
    ]


@pytest.mark.parametrize(
    ("labels", "found"),
    [
        (Boxes(), Boxes()),
        (Boxes(PLACES, [0] * 5), Boxes()),
        (Boxes([0, 0, 200, 100], [0], ignore=[True]), Boxes(PLACES, [0] * 5)),
        (Boxes(PLACES[:1], [0]), Boxes(PLACES[:1] * 2, [0, 1], [0.9, 0.4])),
        (Boxes([0, 0, 200, 20], [0]), Boxes(PLACES, [0] * 5)),
    ],
)
def test_sound_labels_are_left_alone(labels, found):
    assert audit(labels, found) == []


def test_a_model_of_other_classes_is_refused():
    with pytest.raises(InputError, match="The model knows cat"):
        audit(Boxes(), Boxes(), ("cat",))
