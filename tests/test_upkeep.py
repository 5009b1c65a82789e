"""Deleting versions, cleaning up and renaming, on real MLflow and DVC."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from harness import program, snapshot, soyops
from reviews.builders import add

from soyops import InputError, Workspace
from soyops.core.boxes import Boxes
from soyops.core.files import file_sha256
from soyops.data.dataset import Dataset, Photo
from soyops.inference.bundle import Bundle
from soyops.reviews.queue import Queue
from soyops.reviews.records import Batch, Decision
from soyops.workflows.add_data import add_labelled
from soyops.workflows.register import register
from soyops.workspace.context import Context


@pytest.fixture
def space(workspace):
    return Workspace(workspace)


@pytest.fixture
def add_descendant(workspace, judged_version):
    def add_version(threshold, name="pods", **ancestors):
        registry, judged = Context.open(workspace).registry, judged_version(threshold)
        manifest, first = judged.bundle.manifest, registry.version("pods", 1)
        manifest = manifest.model_copy(update={"lineage": manifest.lineage.model_copy(update=ancestors)})
        judged = replace(judged, bundle=Bundle.seal(judged.bundle.folder, manifest))
        return register(registry, name, judged, registry.download(first, "training"), first.data_pin)[0]

    return add_version


def size_of(folder):
    """Hard links count once."""
    return sum({(one := path.stat()).st_ino: one.st_size for path in folder.rglob("*") if path.is_file()}.values())


def test_delete_shows_first_and_spares_what_is_needed(space, add_descendant, photo):
    second = add_descendant(0.31)
    add_descendant(0.32, parent=second.bundle_hash)
    add_descendant(0.33, "pupil", teacher=second.bundle_hash)
    add_descendant(0.34)
    space.approve("pods:1")
    space.approve("pods:4", override="a test")
    artifacts = space.root / ".soyops" / "artifacts"
    files, size = snapshot(artifacts), size_of(artifacts)
    for models, message in [
        (["pods:3", "pods:4"], "pods:4 is the champion"),
        (["pods:1"], "pods:1 was a champion"),
        (["pods:2", "pupil:1"], "pods:3 started from pods:2"),
        (["pods:2", "pods:3"], "pupil:1 was taught by pods:2"),
        (["pods:3", "pods:9"], "no version pods:9"),
        (["pods"], "Say which version"),
    ]:
        with pytest.raises(InputError, match=message):
            space.delete(*models, yes=True)
    shown = soyops(space.root, "models", "delete", "pods:2", "pods:3", "pupil:1", "--json").json
    assert (shown["deleted"], snapshot(artifacts)) == (False, files)

    assert (
        space.delete("pods:2", "pods:3", "pupil:1", yes=True).bytes == shown["bytes"] == size - size_of(artifacts) > 0
    )
    assert [one.reference for one in space.versions()] == ["pods:1", "pods:4"]
    assert space.rollback().version == 1
    assert space.detector()(photo).counts
    assert add_descendant(0.35, "pupil").number == 2


def test_clean_frees_what_it_showed_and_leaves_every_model_its_data(space, field_trays, tmp_path):
    path, trained_on = next(iter(field_trays)), space.data.load().subset("train").photos[0].name
    stray = Photo(file_sha256(path), "stray.jpg", path, (768, 576), Boxes([[9, 9, 40, 40]], [0]), "")
    add_labelled(space.root, Dataset(("1-seed",), (stray,)), space.settings.data)
    space.data.remove("stray.jpg", trained_on)
    for name in ("old.state", "fresh.state"):
        (space.root / ".soyops" / "checkpoints" / name).write_bytes(b"weights")
    os.utime(space.root / ".soyops" / "checkpoints" / "old.state", (0, 0))

    with Context.open(space.root).pipelines_lock().read_lock():
        assert "A pipeline is running" in soyops(space.root, "clean", "--yes", expect=2).stderr
        for call, argument in ((space.delete, "pods:1"), (space.rename, "pods")):
            with pytest.raises(InputError, match="A pipeline is running"):
                call(argument)
    assert "old data" not in [one.kind for one in space.clean().items]
    shown, size = space.clean(old_data=True), size_of(space.root)
    freed = {one.kind: one.bytes for one in shown.items}
    assert (freed["checkpoints"], freed["old data"]) == (7, path.stat().st_size)
    assert space.clean(old_data=True, yes=True).items == shown.items
    assert size - size_of(space.root) == pytest.approx(shown.bytes, rel=0.01)
    assert space.clean(old_data=True).items == []

    assert [path.name for path in (space.root / ".soyops" / "checkpoints").iterdir()] == ["fresh.state"]
    assert "stray.jpg" in space.data.diff().photos_removed
    assert len(list(space.data.checkout("pods:1", to=tmp_path / "rebuilt").folder.glob("photos/*/*"))) == 20
    assert space.gate("pods:1").passed


def test_photos_are_stored_once_where_they_cannot_be_edited(tmp_path, trays):
    script = """if True:
        import json, shutil, sys, soyops
        links = lambda folder: sorted({path.stat().st_nlink for path in folder.rglob("*.jpg")})
        space = soyops.Workspace.create("added", quiet=True)
        space.data.add(sys.argv[1])
        found = [links(space.root / "data")]
        copy = soyops.Workspace(shutil.copytree("added", "copied"))
        data = copy.root / "data"
        found += [links(data), [one.kind for one in copy.clean(yes=True).items], links(data)]
        copy.data.remove("tray_0001.jpg")
        copy.data.checkout(1)
        try:
            next(space.root.glob("data/photos/*/*")).write_bytes(b"")
        except PermissionError:
            print(json.dumps([*found, len(list(copy.root.glob("data/photos/*/*")))]))
    """
    as_anyone = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if os.getuid() == 0 else []
    printed = subprocess.check_output([*as_anyone, sys.executable, "-c", script, trays], cwd=tmp_path)
    assert json.loads(printed) == [[2], [1], ["copies"], [2], 20]
    assert {path.stat().st_nlink for path in trays.rglob("*.jpg")} == {1}


def test_a_changed_name_keeps_the_champion_the_lineage_and_the_reviews(space, add_descendant, bundle, photo, capsys):
    add_descendant(0.31, parent=bundle.sha256)
    space.approve("pods:1")
    store = Context.open(space.root).store
    (queue := Queue.of(store, "pods", "North")).declare()
    reviewed, _ = add(queue, 0), add(queue, 1)
    queue.decide(reviewed, Decision(decision="accept"))
    queue.note_batch(Batch(version=2, revisions={reviewed: 1}))
    with pytest.raises(InputError, match="Write the new name there first"):
        space.rename("pods")
    (file := space.root / "soyops.yaml").write_text(
        file.read_text("utf-8").replace("name: pods", "name: beans"), "utf-8"
    )

    counts = space.detector()(photo).counts
    assert "`soyops models rename pods`" in capsys.readouterr().err
    assert soyops(space.root, "models", "rename", "pods", "--json").json == {"model": "beans", "versions": 2}
    assert [(one.reference, one.status) for one in space.versions()] == [("beans:1", ["champion"]), ("beans:2", [])]
    assert (space.detector()(photo).counts, space.show("beans:2").parent) == (counts, "beans:1")
    assert capsys.readouterr().err == ""
    (moved,) = Queue.every(store)
    contents = moved.contents()
    assert (moved.subject.model, moved.split_key, sorted(contents.revisions.values())) == ("beans", queue.key, [0, 1])
    assert (moved.untaken(contents), store.list(queue.folder)) == ({}, {})
    assert all(moved.photo(one) for one in contents.revisions)
