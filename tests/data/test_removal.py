"""Removing photos, with real DVC."""

import pytest
from data.builders import TRUTH, coco_source
from harness import snapshot, soyops

from soyops import InputError, Workspace
from soyops.versioning.versions import current_pin

PLOTS = {f"p{plot}_{shot}.jpg": TRUTH["a"] for plot in range(6) for shot in range(2)}


@pytest.fixture
def source(tmp_path):
    return coco_source(tmp_path / "plots", PLOTS, first_seed=100)


@pytest.fixture
def space(tmp_path, source):
    space = Workspace.create(tmp_path / "workspace", quiet=True)
    space.data.add(source, group_by=r"^(p\d)_")
    return space


def splits(space):
    return {photo.name.rpartition("/")[2]: photo.split for photo in space.data.load().photos}


def test_removal_is_a_version_that_outlasts_the_source_and_can_be_undone(space, source):
    before, files = splits(space), snapshot(source)
    result = soyops(space.root, "data", "remove", "p0_0.jpg", "p1_*", "--group", "p2", "--json").json
    left = {name: split for name, split in before.items() if name == "p0_1.jpg" or name >= "p3"}
    assert (result["removed"], splits(space), len(space.data.diff().photos_removed)) == (5, left, 5)
    assert len(list(space.root.glob("data/photos/*/*"))) == 7
    assert result["version"] in current_pin(space.root)

    assert not space.data.add(source).changed
    assert space.data.add(source, restore_old_labels=True, group_by=r"^(p\d)_").added == 5
    assert b'"removed"' not in (space.root / "data" / "dataset.jsonl").read_bytes()
    space.data.checkout(1)
    assert (splits(space), snapshot(source)) == (before, files)


def test_a_mistaken_removal_changes_nothing(space, tmp_path):
    space.data.add(coco_source(tmp_path / "more", {"p0_0.jpg": TRUTH["a"]}, first_seed=900))
    before = snapshot(space.root / "data"), len(space.data.log().versions)
    for names, groups, message in [
        ((), (), "Name the photos"),
        (("p1_0.jpg", "p9.jpg"), (), "no photo called p9.jpg"),
        ((), "p77", "no group called p77"),
        (("*",), (), "without a labelled photo"),
        (("p0_0.jpg",), (), "could mean 2 photos"),
    ]:
        with pytest.raises(InputError, match=message):
            space.data.remove(*names, groups=groups)
    assert (snapshot(space.root / "data"), len(space.data.log().versions)) == before
    assert space.data.remove(space.data.load().photos[0].sha256[:12]).removed == 1
