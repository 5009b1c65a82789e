import os
import shutil

import pytest
from harness import soyops
from PIL import Image

from soyops.core.errors import InputError
from soyops.core.files import list_files
from soyops.core.images import decode_image, find_photos
from soyops.core.outputs import require_empty
from soyops.core.text import table
from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset
from soyops.inference.batch import files_at
from soyops.inference.video import read_frames

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, named pipes and any character in a name")


def save_photo(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 30), (shade, 90, 20)).save(path)


@posix_only
def test_linked_folders_are_listed_once_and_links_back_up_never(tmp_path):
    root = tmp_path / "trial"
    for name in ("trial/plot/a.jpg", "trial/@eaDir/a.jpg", "drive/b.jpg", "drive/deep/c.jpg", "unrelated/d.jpg"):
        save_photo(tmp_path / name)
    links = {"alias": "plot", "far": "../drive", "far2": "../drive/deep", "up": "..", "plot/here": ".", "self": "self"}
    for name, target in (links | {"gone.jpg": "nowhere", "far/home": "../trial"}).items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")
    photos = ["far/b.jpg", "far/deep/c.jpg", "plot/a.jpg"]
    assert list_files(root) == sorted([*photos, "gone.jpg", "pipe.jpg", "self"])
    assert find_photos(root) == [root / name for name in photos]
    assert files_at(root)[0] == [root / name for name in sorted([*photos, "gone.jpg", "pipe.jpg"])]


@posix_only
def test_a_label_finds_its_photo_through_either_link_to_one_folder(tmp_path):
    for shade, side in enumerate(("train", "valid")):
        save_photo(tmp_path / "pool" / f"{side[0]}.png", 200 * shade)
        (tmp_path / "set" / side / "labels").mkdir(parents=True)
        (tmp_path / "set" / side / "labels" / f"{side[0]}.txt").write_text("0 0.5 0.5 0.5 0.5")
        (tmp_path / "set" / side / "images").symlink_to(tmp_path / "pool")
    (tmp_path / "set" / "classes.txt").write_text("pod")
    assert [len(photo.boxes) for photo in read_dataset(tmp_path / "set", DataSettings()).photos] == [1, 1]


@posix_only
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (getattr(os, "mkfifo", None), "named pipe"),
        (lambda path: path.symlink_to(path.name), "points back to itself"),
        (lambda path: path.symlink_to("nowhere"), "link to nowhere"),
    ],
)
def test_what_is_no_file_is_named_and_never_opened(tmp_path, make, words):
    save_photo(tmp_path / "a.jpg")
    make(odd := tmp_path / "labels.json")
    for read in (
        decode_image,
        files_at,
        lambda path: next(read_frames(path)),
        lambda path: read_scoring_pair(path, path),
        lambda path: read_dataset(path, DataSettings()),
        lambda path: read_dataset(path.parent, DataSettings()),
    ):
        with pytest.raises(InputError, match=words):
            read(odd)


def test_a_report_replaces_only_a_report(trays, tmp_path):
    source = shutil.copytree(trays, tmp_path / "trays")
    for victim in (source / "annotations.json", source / "images" / "tray_0001.jpg"):
        before = victim.read_bytes()
        assert "not replaced" in soyops(tmp_path, "data", "check", source, "--report", victim, expect=2).stderr
        assert victim.read_bytes() == before
    for _ in range(2):
        soyops(tmp_path, "data", "check", source, "--report", "check.html")


def test_compiled_pipelines_replace_no_other_yaml(tmp_path):
    soyops(tmp_path, "pipelines", "compile", "--out", ".")
    (tmp_path / "prediction.yaml").write_text("our: own")  # the last, so that the other three must pass
    assert "prediction.yaml already" in soyops(tmp_path, "pipelines", "compile", "--out", ".", expect=2).stderr
    assert (tmp_path / "prediction.yaml").read_text() == "our: own"


def test_a_folder_below_a_file_is_refused_before_the_work(tmp_path):
    (tmp_path / "labels.csv").write_text("file,xmin")
    with pytest.raises(InputError, match=r"labels\.csv is not a folder"):
        require_empty(tmp_path / "labels.csv" / "new" / "deeper")


def test_escape_codes_are_spelled_out_in_errors_and_tables(tmp_path):
    name = "a\x1b]0;title\x07\x9b2J\u202e.json"
    assert r"a\x1b]0;title\x07\x9b2J\u202e.json" in soyops(tmp_path, "score", name, name, expect=2).stderr
    assert "\x07" not in soyops(tmp_path, "score", "a", "b", name, expect=2).stderr  # typer's own message
    assert table(["file", "n"], [["\x1b[2J\nb", "1"]]).splitlines() == ["file        n", r"\x1b[2J\nb  1"]
