"""Comparing two registered versions."""

from dataclasses import replace

import pytest
from harness import soyops

from soyops import InputError, Workspace
from soyops.inference.bundle import Bundle
from soyops.versioning.versions import current_pin
from soyops.workflows.register import register
from soyops.workspace.context import Context


def test_a_stricter_threshold_shows_in_the_photos_and_not_in_map(workspace, add_version, first_run):
    add_version(0.999)
    found = soyops(workspace, "models", "compare", "pods:1", "pods:2", "--top", "2", "--json").json
    assert found["map50"] == pytest.approx([first_run[1]["metrics"]["map50"]] * 2)
    assert (found["difference"], found["settings"]) == ({"mean": 0, "interval": [0, 0]}, {})
    most, next_most = found["disagreements"]
    assert most["found_alone"][0] >= next_most["found_alone"][0] > most["found_alone"][1] == 0
    assert most["mistakes"][0] < most["mistakes"][1] == most["labelled"]


def test_a_worse_version_is_shown_with_what_changed(workspace, judged_version):
    space, registry, judged = Workspace(workspace), Context.open(workspace).registry, judged_version(0.3)
    removed = space.data.load().subset("train").photos[0].name
    space.data.remove(removed)
    manifest = judged.bundle.manifest
    lineage = manifest.lineage.model_copy(deep=True)
    lineage.settings["training"]["batch_size"] = 6
    mixed_up = manifest.model_copy(update={"classes": manifest.classes[::-1], "lineage": lineage})
    judged = replace(judged, bundle=Bundle.seal(judged.bundle.folder, mixed_up))
    register(
        registry, "pods", judged, registry.download(registry.version("pods", 1), "training"), current_pin(workspace)
    )

    found = space.compare("pods:1", "pods:2")
    assert found.difference.mean == pytest.approx(found.map50[1] - found.map50[0])
    assert found.difference.reading == "worse"
    assert (found.settings, found.data.photos_removed) == ({"training.batch_size": (16, 6)}, [removed])
    assert removed in str(found)
    assert list(found.to_pandas()["class"]) == list(manifest.classes)
    print(found)


def test_no_version_is_compared_with_itself_or_on_what_it_learned(workspace, add_version):
    add_version(0.3)
    space = Workspace(workspace)
    with pytest.raises(InputError, match="Both are pods:1"):
        space.compare("pods:1", "pods:1")
    space.data.remove(*(photo.name for photo in space.data.load().subset("test").photos))
    space.data.split(new=True)
    with pytest.raises(InputError, match="No test photo is new to both"):
        space.compare("pods:1", "pods:2")
