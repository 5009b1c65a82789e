"""Adding, validating and versioning, with real DVC and Great Expectations."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from data.builders import EXAMPLES, TRUTH, YOLO, boxes_of, coco_source, picture, voc, write
from harness import snapshot

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.data import inspection
from soyops.data.classes import labels_digest
from soyops.data.dataset import Dataset
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset
from soyops.data.store import load_dataset, read_stored, render_index
from soyops.data.validation import validate_dataset
from soyops.versioning import history
from soyops.versioning.versions import current_pin, init_versioning, restore_version
from soyops.workflows.add_data import add_source, update_dataset

DEFAULTS = DataSettings()
PLOTS = {f"p{plot}_{shot}.jpg": TRUTH["a"] for plot in range(6) for shot in range(2)}


def new_root(folder):
    init_versioning(folder)
    return folder


@pytest.fixture
def root(tmp_path):
    return new_root(tmp_path / "workspace")


@pytest.fixture
def plots(tmp_path):
    return coco_source(tmp_path / "plots", PLOTS, first_seed=100)


@pytest.fixture
def filled(root, plots):
    add_source(root, plots, DEFAULTS, group_by=r"^(p\d)_")
    return root


def stored(root):
    return load_dataset(root / "data")


def test_the_same_labels_give_the_same_version_in_any_format_and_place(tmp_path):
    roots = [new_root(tmp_path / name) for name in ("first", "second")]
    for root, name in zip(roots, ("voc", "label-studio"), strict=True):
        add_source(root, write(tmp_path / name, EXAMPLES[name]), DEFAULTS)
    assert current_pin(roots[0]) == current_pin(roots[1])
    assert boxes_of(stored(roots[0])) == TRUTH


def test_adding_again_changes_nothing_and_sources_are_untouched(root, plots):
    source_before = snapshot(plots)
    assert add_source(root, plots, DEFAULTS, group_by=r"^(p\d)_").changed
    before = snapshot(root)
    assert not add_source(root, plots, DEFAULTS).changed
    assert (snapshot(root), snapshot(plots)) == (before, source_before)
    assert {path.stat().st_nlink for path in source_before} == {1}


def test_adding_to_a_set_reads_only_the_new_photos(filled, plots, monkeypatch):
    opened, inspect_photo = [], inspection.inspect_photo
    monkeypatch.setattr(inspection, "inspect_photo", lambda path: opened.append(path) or inspect_photo(path))
    write(plots, {"p0_new.jpg": 7, "p0_new.xml": voc(TRUTH["b"])})
    assert add_source(filled, plots, DEFAULTS).added == 1
    assert opened == [str(plots / "p0_new.jpg")]
    # The pattern is remembered, so the new photo joins its plot on that plot's side.
    assert len({(photo.group, photo.split) for photo in stored(filled).photos if photo.name.startswith("p0")}) == 1


def test_sources_merge_by_class_name(root, tmp_path):
    add_source(root, write(tmp_path / "one", YOLO), DEFAULTS)
    second = {"c.jpg": 3, "c.txt": "0 0.15 0.5 0.2 0.4\n1 0.2 0.3 0.2 0.4", "classes.txt": "weed\nbug"}
    add_source(root, write(tmp_path / "two", second), DEFAULTS)
    assert boxes_of(stored(root)) == TRUTH | {"c": [*TRUTH["b"], ("bug", 20, 10, 60, 50)]}
    with pytest.raises(InputError, match="'Weed' differs from 'weed'"):
        add_source(root, coco_source(tmp_path / "three", {"d.jpg": [("Weed", 1, 1, 9, 9)]}, 9), DEFAULTS)


def test_a_correction_replaces_labels_and_the_old_source_never_undoes_it(root, tmp_path):
    old = write(tmp_path / "old", YOLO)
    add_source(root, old, DEFAULTS)
    result = add_source(root, write(tmp_path / "new", {"renamed.jpg": 2, "renamed.xml": voc(TRUTH["a"])}), DEFAULTS)
    assert "Replaced the labels of 1 photo: images/b.jpg." in result.messages
    again = add_source(root, old, DEFAULTS)
    assert (again.changed, boxes_of(stored(root))["b"]) == (False, TRUTH["a"])
    assert "Kept the later corrections of 1 photo" in again.messages[0]
    add_source(root, old, DEFAULTS, restore_old_labels=True)
    assert boxes_of(stored(root)) == TRUTH


def test_dropping_a_class_can_be_undone(filled):
    pin = current_pin(filled)
    update_dataset(filled, DataSettings(classes={"drop": ["weed"], "rename": {"pod": "bean"}}))
    assert boxes_of(stored(filled))["p0_0"] == [("bean", 20, 10, 60, 50)]
    assert update_dataset(filled, DEFAULTS).pin == pin


def test_a_copy_of_a_test_photo_in_a_training_group_retires_its_plot(filled, tmp_path):
    trained, held_out = (stored(filled).subset(side).photos[0] for side in ("train", "test"))
    name = f"{trained.group}_copy"
    copy = picture(100 + list(PLOTS).index(held_out.name)).resize((150, 75))
    source = write(tmp_path / "more", {f"{name}.jpg": copy, f"{name}.xml": voc(TRUTH["b"], size_wh=(0, 0))})
    assert any("Retired 2 held-out photos" in message for message in add_source(filled, source, DEFAULTS).messages)
    assert {photo.name[:2] for photo in stored(filled).photos if photo.retired} == {held_out.group}
    assert all(photo.split for photo in update_dataset(filled, DEFAULTS, new_split=True).dataset.photos)


@pytest.mark.parametrize(("group_by", "said"), [(None, "Kept the source's own split"), ("(v[01])", "split leaks")])
def test_a_sources_own_split_is_kept_unless_it_leaks(root, tmp_path, group_by, said):
    sides = ["train"] * 3 + ["validation"] * 3 + ["test"] * 3
    names = {f"{side}/v{place % 2}_{place}.jpg": TRUTH["a"] * 4 for place, side in enumerate(sides)}
    result = add_source(root, coco_source(tmp_path / "own", names), DEFAULTS, group_by=group_by)
    assert any(said in message for message in result.messages)
    assert all(photo.name.startswith(str(photo.split)) for photo in stored(root).photos) == (group_by is None)


@pytest.mark.parametrize(
    ("files", "settings", "options", "cause"),
    [
        ({"labels/b.txt": "9 0.5 0.5 0.1 0.1"}, {}, {}, "class id 9"),
        ({}, {}, {"group_by": "("}, "not a regular expression"),
        ({}, {}, {"group_by": "^(a)"}, "such as images/b.jpg"),
        ({}, {}, {"require_split": True}, "cannot be split soundly"),
        (
            {},
            {
                "expectations": [
                    {"type": "expect_column_values_to_be_between", "kwargs": {"column": "width", "max_value": 50}}
                ]
            },
            {},
            r"1 row, in images/a\.jpg",
        ),
        ({}, {"expectations": [{"type": "expect_nothing"}]}, {}, "expect_nothing under data.expectations"),
        ({}, {"expectations": [{"type": "expect_column_to_exist", "kwargs": {"column": "w"}}]}, {}, "has photo, label"),
    ],
)
def test_a_refusal_leaves_the_workspace_as_it_was(root, tmp_path, files, settings, options, cause):
    before = snapshot(root)
    with pytest.raises(InputError, match=cause):
        add_source(root, write(tmp_path / "source", YOLO | files), DataSettings(**settings), **options)
    assert snapshot(root) == before


def test_a_users_own_data_folder_is_never_touched(root):
    write(root / "data", YOLO)
    with pytest.raises(InputError, match="Rename it"):
        add_source(root, root / "data", DEFAULTS)


def test_skip_bad_records_what_it_left_out_until_it_is_mended(root, tmp_path):
    source = write(tmp_path / "source", YOLO | {"labels/b.txt": "9 0.5 0.5 0.1 0.1"})
    add_source(root, source, DataSettings(skip_bad=True))
    assert [(each.file, each.line) for each in read_stored(root / "data").left_out] == [("labels/b.txt", 1)]
    add_source(root, write(source, YOLO), DEFAULTS)
    assert (read_stored(root / "data").left_out, boxes_of(stored(root))) == ((), TRUTH)


def test_expectations_name_the_photo_and_never_pass_on_nothing(tmp_path):
    dataset = read_dataset(write(tmp_path, YOLO))
    record = json.loads(json.dumps(validate_dataset(dataset, DEFAULTS)))
    assert (record["success"], record["boxes"], len(record["expectations"])) == (True, 3, 11)
    good, other = dataset.photos
    for corners, class_id, cause in [
        ([float("nan")] * 4, 0, "is a number"),
        ([5, 5, 5, 9], 0, "has width"),
        ([5, 5, 900, 9], 0, "inside its photo"),
        ([5, 5, 9, 9], 2, "listed class"),
    ]:
        with pytest.raises(InputError, match=rf"{cause}.* in images/b\.jpg"):
            validate_dataset(
                replace(dataset, photos=(good, replace(other, boxes=Boxes(corners, [class_id])))), DEFAULTS
            )
    with pytest.raises(InputError, match="there are photos"):
        validate_dataset(Dataset(("pod",), ()), DEFAULTS)


def test_plain_dvc_agrees_and_works_on_its_own(tmp_path, plots):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    root = new_root(tmp_path / "inside git")
    pin = add_source(root, plots, DEFAULTS).pin
    history.push(root, str(tmp_path / "remote"))
    shutil.rmtree(root / "data")
    shutil.rmtree(root / ".dvc/cache")
    script = "import sys; from dvc.cli import main\nfor line in sys.argv[1:]: assert main(line.split()) == 0"
    commands = ["remote add -d store ../remote", "pull", "status -q", "add data"]
    subprocess.run([sys.executable, "-c", script, *commands], cwd=root, check=True)
    assert current_pin(root) == pin
    listed = subprocess.run(["git", "status", "--short", "-uall", "."], cwd=root, capture_output=True, text=True).stdout
    assert "data.dvc" in listed
    assert "photos" not in listed


@pytest.mark.parametrize("file", ["dataset.jsonl", "photos/*/*"])
def test_a_change_by_hand_is_never_passed_off_as_the_pinned_version(filled, file):
    pin, before = current_pin(filled), snapshot(filled / "data")
    path = next((filled / "data").glob(file))
    content = path.read_bytes().replace(b"20.0", b"21.0") if path.suffix == ".jsonl" else b""
    write_atomically(path, content)  # a photo may be read-only
    with pytest.raises(InputError, match="no longer matches"):
        current_pin(filled)
    with pytest.raises(InputError, match="would be lost"):
        history.check_out(filled, pin)
    history.check_out(filled, pin, force=True)
    assert snapshot(filled / "data") == before


def test_log_diff_and_checkout(filled, tmp_path):
    first = snapshot(filled / "data")
    changed = {"p0_0.jpg": [TRUTH["a"][0], ("bug", 1, 1, 9, 9)]}
    source = write(coco_source(tmp_path / "more", changed, 100), {"new.jpg": 7, "new.xml": voc(TRUTH["b"])})
    add_source(filled, source, DEFAULTS)
    log = history.read_history(filled)
    assert [(entry["photos"], entry["boxes"]) for entry in log] == [(12, 24), (13, 25)]
    old, new = (history.find_pin(filled, reference) for reference in ("1", log[1]["hash"][:8]))
    change = history.compare(history.read_version(filled, old), history.read_version(filled, new))
    assert (change.photos_added, change.photos_relabelled, change.classes_added) == (["new.jpg"], ["p0_0.jpg"], ["bug"])
    assert (change.boxes_added, change.boxes_removed, change.class_counts["weed"]) == (2, 1, (12, 12))
    history.check_out(filled, old)
    assert (snapshot(filled / "data"), current_pin(filled)) == (first, old)


def test_a_remote_alone_restores_any_version_and_corruption_is_caught(filled, tmp_path):
    old, remote = current_pin(filled), tmp_path / "remote"
    expected = stored(filled)
    add_source(filled, write(tmp_path / "more", YOLO), DEFAULTS)
    assert history.push(filled, str(remote)) == (2, 14 + 2 + 2)
    restore_version(old, tmp_path / "restored", remote=str(remote))
    restored = load_dataset(tmp_path / "restored")
    assert boxes_of(restored) == boxes_of(expected)
    assert restored.photos[0].path.read_bytes() == expected.photos[0].path.read_bytes()

    victim = next(path for path in remote.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\xff\xd8"))
    victim.chmod(0o644)
    victim.write_bytes(victim.read_bytes()[::-1])
    clone = new_root(tmp_path / "clone")
    with pytest.raises(InputError, match="1 file corrupt"):
        history.check_out(clone, current_pin(filled), remote=str(remote))
    assert not (clone / "data").exists()
    victim.unlink()
    assert history.push(filled, str(remote))[1] == 1
    history.check_out(clone, current_pin(filled), remote=str(remote))
    assert not update_dataset(clone, DEFAULTS).changed


def test_restoring_from_the_workspace_verifies_the_cache(filled, tmp_path):
    pin = current_pin(filled)
    for path in filled.glob("data/photos/*/*"):  # a link could not mend the cache
        write_atomically(path, path.read_bytes())
    restore_version(pin, tmp_path / "linked", root=filled)
    photo = load_dataset(tmp_path / "linked").photos[0].path
    photo.chmod(0o644)
    photo.write_bytes(b"rot")  # a hard link, so this reaches the cache
    restore_version(pin, tmp_path / "mended", root=filled)
    photo = load_dataset(tmp_path / "mended").photos[0].path
    assert photo.read_bytes() == stored(filled).photos[0].path.read_bytes()
    shutil.rmtree(filled / "data")
    photo.chmod(0o644)
    photo.write_bytes(b"rot")
    with pytest.raises(InputError, match=r"corrupt .* in DVC's cache"):
        restore_version(pin, tmp_path / "again", root=filled)


def test_an_emptied_cache_is_filled_again_from_the_workspace(filled, tmp_path):
    shutil.rmtree(filled / ".dvc/cache")
    restore_version(current_pin(filled), tmp_path / "restored", root=filled)
    assert boxes_of(load_dataset(tmp_path / "restored")) == boxes_of(stored(filled))


def test_unlabelled_photos_taken_as_background_never_erase_labels(root, tmp_path):
    add_source(root, write(tmp_path / "labelled", YOLO), DEFAULTS)
    add_source(root, write(tmp_path / "bare", {"a.jpg": 1, "c.jpg": 3}), DataSettings(unlabelled="background"))
    assert boxes_of(stored(root)) == TRUTH | {"c": []}


KILLER = """
import os, sys
from pathlib import Path
from soyops.data.settings import DataSettings
from soyops.versioning import dvc_internals, versions
from soyops.workflows import add_data
add_data.validate_dataset = lambda *arguments: None  # only to start faster
module, name = sys.argv[3].split(".")
setattr(globals()[module], name, lambda *arguments: os.kill(os.getpid(), 9))
add_data.add_source(Path(sys.argv[1]), Path(sys.argv[2]), DataSettings())
"""


@pytest.mark.skipif(os.name == "nt", reason="there is no SIGKILL")
@pytest.mark.parametrize("moment", ["dvc_internals.store_listing", "versions.write_atomically"])
def test_a_kill_during_an_import_leaves_the_old_version_whole(filled, tmp_path, moment):
    pin, before, source = current_pin(filled), snapshot(filled / "data"), write(tmp_path / "more", YOLO)
    assert subprocess.run([sys.executable, "-c", KILLER, filled, source, moment]).returncode == -9
    assert all(photo.path.exists() for photo in stored(filled).photos)
    assert (current_pin(filled), snapshot(filled / "data")) == (pin, before)
    assert add_source(filled, source, DEFAULTS).added == 2


def test_two_imports_at_once_both_land(root, plots, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda source: add_source(root, source, DEFAULTS), [plots, write(tmp_path / "more", YOLO)]))
    assert len(stored(root).photos) == 14
    assert current_pin(root) == history.read_history(root)[-1]["pin"]


SHA256 = "ab" * 32
FORMAT_1 = (
    '{"format_version":1,"photos":2,"labels":[{"label":"Pod","class":"豆荚"},{"label":"junk","class":null}],'
    '"left_out":[{"kind":"unknown class","file":"c.txt","message":"Mend it.","line":3}]}\n'
    f'{{"sha256":"{SHA256}","suffix":".png","name":"p1/a.JPG","width":200,"height":100,"group":"p1","split":"test",'
    '"boxes":[[0,1.5,2.0,30.0,40.0],[1,0.0,0.0,9.0,9.0],[0,50.0,50.0,90.0,90.0]],"ignore":[2],"group_by":"(p1)",'
    '"past_labels":["0123456789abcdef"]}\n'
    f'{{"sha256":"{"cd" * 32}","suffix":".jpg","name":"z.jpg","width":9,"height":9,"group":"z","split":"retired",'
    '"boxes":[]}\n'
)


def test_format_1_stays_readable(tmp_path):
    """Never edit FORMAT_1: it stands for data that users have stored."""
    dataset = load_dataset(write(tmp_path, {"dataset.jsonl": FORMAT_1}))
    assert boxes_of(dataset) == {"a": [("豆荚", 1.5, 2, 30, 40), ("豆荚", 50, 50, 90, 90, "ignore")], "z": []}
    assert [(p.group, p.split, p.retired) for p in dataset.photos] == [("p1", "test", False), ("z", None, True)]
    assert dataset.photos[0].path == tmp_path / f"photos/ab/{SHA256}.png"
    assert render_index(read_stored(tmp_path)) == FORMAT_1.encode()
    assert labels_digest(dataset.photos[0].boxes, dataset.classes) == "a02d9a4010fd9647"


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version":3}\n', "format version 3.*Upgrade"), (FORMAT_1.rsplit("\n", 2)[0], "lists 1 of 2 photos")],
)
def test_a_newer_or_cut_data_set_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(write(tmp_path, {"dataset.jsonl": text}))
