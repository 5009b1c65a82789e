from dataclasses import replace

import pytest
import safetensors.torch
import torch
from harness import soyops

from soyops.core.errors import InputError
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import unseen_test_photos
from soyops.inference.bundle import Bundle
from soyops.models.catalogue import build_network
from soyops.models.network import DecodingNetwork
from soyops.training.ancestry import Ancestry, without_validation_groups
from soyops.training.weights import copy_weights, load_matching_weights
from soyops.workspace.context import Context


def as_parent(bundle, folder, arch, classes):
    network = build_network(arch, len(classes))
    for name, parameter in network.head.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    safetensors.torch.save_file(copy_weights(network), folder / "weights.safetensors")
    return network, Bundle(folder, bundle.manifest.model_copy(update={"arch": arch, "classes": classes}), "")


@pytest.mark.parametrize("arch", ["sprout", "yolov5nu", "swim"])
def test_classes_are_matched_by_label(arch, bundle, tmp_path):
    parent, stored = as_parent(bundle, tmp_path, arch, ("a", "b", "c"))
    child = build_network(arch, 4)
    said = load_matching_weights(child, ("c", "new", "other", "a"), stored)
    assert (
        said == f"Loaded 100% of the weights from a {arch}. Classes kept: c, a. Classes that start afresh: new, other."
    )
    pixels = torch.randint(0, 255, (1, 64, 64, 3), dtype=torch.uint8)
    (their_boxes, their_scores), (boxes, scores) = (DecodingNetwork(one).eval()(pixels) for one in (parent, child))
    assert torch.allclose(boxes, their_boxes, atol=1e-4)
    assert torch.allclose(scores[..., [0, 3]], their_scores[..., [2, 0]], atol=1e-6)


def test_a_relative_lends_the_layers_that_fit_and_a_stranger_is_refused(bundle, tmp_path):
    parent, stored = as_parent(bundle, tmp_path, "yolov5n", ("a",))
    child = build_network("swim", 1)
    assert "100%" not in load_matching_weights(child, ("a",), stored)
    assert torch.equal(child.body.pyramid.join.conv.weight, parent.body.pyramid.join.conv.weight)
    with pytest.raises(InputError, match="arch to sprout"):
        load_matching_weights(child, ("a",), bundle)


def test_what_a_teacher_saw_is_not_validated_or_tested_on(bundle, tray_dataset):
    known, fresh = tray_dataset.subset("train").photos, tray_dataset.subset("test").photos
    photos = (replace(known[0], split="validation"), replace(known[1], split="test"), replace(fresh[0], split="train"))
    resplit = Dataset(tray_dataset.classes, (*photos, replace(fresh[1], split="validation")))
    learned = Ancestry(teacher=bundle).learned_after(resplit)
    assert [p.name for p in without_validation_groups(resplit, learned.train).subset("validation").photos] == [
        fresh[1].name
    ]
    assert known[1].sha256 in learned.train.photos
    assert unseen_test_photos(resplit, [bundle]).photos == ()
    with pytest.raises(InputError, match="all the validation photos"):
        without_validation_groups(Dataset(tray_dataset.classes, photos), learned.train)


def test_a_run_starts_from_a_version_and_learns_from_a_teacher(workspace, bundle):
    outcome = soyops(workspace, "run", "--init-from", "pods:1", "--teacher", bundle.folder, "--steps", 40, "--json")
    assert "Loaded 100% of the weights" in outcome.stderr
    assert outcome.json["metrics"]["map50"] > 0.7
    registry = Context.open(workspace).registry
    version = registry.version("pods", 2)
    lineage = registry.bundle(version).manifest.lineage
    assert (lineage.parent, lineage.teacher) == (bundle.sha256, bundle.sha256)
    first, last = (point.value for point in registry.client.get_metric_history(version.run_id, "loss/teacher"))
    assert last < first
