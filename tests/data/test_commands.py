"""`soyops data`, as a user runs it."""

import json
import re
import sys

import pytest
from data.builders import TRUTH, YOLO, coco_source, read, voc, write
from harness import add_settings

from soyops.cli.main import main
from soyops.data.store import load_dataset
from soyops.workspace.context import Context


@pytest.fixture
def data(tmp_path, monkeypatch, capsys):
    """Runs a command in the current folder, with and without --json. Returns its JSON and all its text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("soyops.cli.main.guard_terminal", lambda: None)  # its streams would close those of capsys

    def run(*arguments, expect=0, text=False):
        monkeypatch.setattr(sys, "argv", ["soyops", "data", *map(str, arguments), *["--json"] * (not text)])
        with pytest.raises(SystemExit) as ending:
            main()
        output = capsys.readouterr()
        assert ending.value.code == expect, output
        return output.out + output.err if text else json.loads(output.out)

    return run


def test_check_reports_growingsoys_leak(data, real_photos, tmp_path):
    found = data("check", real_photos / "growingsoy")
    assert (found["images"], found["boxes"], found["problems"]) == (763, 11_420, [])
    assert found["class_counts"] == {"caruru_weed": 276, "grassy_weed": 268, "soy_plant": 10_876}
    assert [len(leak["splits"]) for leak in found["leaks"]] == [3] * 9
    page = (tmp_path / "data-check.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 9 * 2 + 12
    assert not re.search(r"(src|href)=\"(?!data:)", page)


def test_check_lists_problems_and_keeps_users_text_as_text(data, tmp_path):
    files = {"data.yaml": "names: ['<script>', weed]", "labels/b.txt": "1 30 50 40 40", "labels/c.txt": "1 .5 .5 .1 .1"}
    source = write(tmp_path / "source", YOLO | files)
    found = data("check", source, "--report", "page.html", expect=2)
    assert [(each["file"], each["line"]) for each in found["problems"]] == [("labels/b.txt", 1), ("labels/c.txt", None)]
    assert "&lt;script&gt;" in (page := (tmp_path / "page.html").read_text("utf-8"))
    assert "<script>" not in page
    assert "labels/b.txt:1: 50 looks like pixels" in data("check", source, "--skip-bad", text=True)


def test_check_of_a_source_with_nothing_usable_still_reports(data, tmp_path):
    found = data("check", write(tmp_path / "source", {"a.jpg": b"", "a.xml": voc(TRUTH["a"])}), expect=2)
    assert (found["images"], found["problems"][0]["file"]) == (0, "a.jpg")


def test_check_warns_of_boxes_that_do_not_survive_the_training_size(data, tmp_path):
    source = coco_source(tmp_path / "source", {"a.jpg": [("seed", 1, 1, 11, 11), *TRUTH["a"]]})
    warnings = " ".join(data("check", source, "--image-size", 64)["warnings"])
    assert "100% of the boxes of seed are under 8 px" in warnings
    assert "--image-size 160" in warnings
    assert "boxes of pod are under" not in warnings


def test_check_runs_the_workspaces_own_expectations(data, tmp_path):
    Context.create(tmp_path)
    expectation = "{table: photos, type: expect_column_values_to_be_between, kwargs: {column: boxes, min_value: 2}}"
    add_settings(tmp_path, f"data:\n  expectations: [{expectation}]")
    assert data("check", write(tmp_path / "source", YOLO), expect=2)["problems"][0]["file"] == "images/b.jpg"


def test_run_asks_about_empty_photos_and_takes_the_answer(data, tmp_path, monkeypatch, capsys):
    Context.create(tmp_path)
    dense = [("pod", 10 * place, 1, 10 * place + 9, 9) for place in range(9)]
    source = coco_source(tmp_path / "source", {"a.jpg": dense, "b.jpg": [], "c.jpg": [], "d.jpg": []})
    # One labelled photo cannot be split, so the run ends before it trains.
    for answer, ending in [([], "--empty skip"), (["--empty", "skip"], "1 labelled group")]:
        monkeypatch.setattr(sys, "argv", ["soyops", "run", str(source), *answer])
        with pytest.raises(SystemExit):
            main()
        assert ending in capsys.readouterr().err
    assert data("add", source, "--empty", "background")["images"] == 4
    assert "already has 3 photos of those as background" in data("add", source, "--empty", "skip", text=True)


def test_the_life_of_a_data_set(data, tmp_path):
    Context.create(tmp_path)
    first = data("add", write(tmp_path / "one", YOLO))
    assert "Not ready to train" in first["messages"][-1]
    second = data("add", coco_source(tmp_path / "two", {f"{n}.jpg": TRUTH["a"] for n in range(4)}, 10))
    assert (second["added"], second["images"], second["boxes"]) == (4, 6, 11)
    assert "Split: train" in data("split", text=True)
    assert [(each["hash"], each["current"]) for each in data("log")["versions"]] == [
        (second["version"], True),
        (first["version"], False),
    ]
    assert second["version"][:8] in data("log", text=True)
    assert data("diff")["class_counts"] == {"pod": [1, 5], "weed": [2, 6]}
    assert "4 photos removed" in data("diff", 2, 1, text=True)
    assert "no remote" in data("push", expect=2)["error"]
    assert data("push", "--remote", "./remote")["versions"] == 2
    assert data("pull", "--remote", "./remote")["version"] == second["version"]
    data("checkout", 1, "--to", "old")
    data("convert", "old", "exported", "--to", "voc")
    assert read(tmp_path / "exported") == TRUTH
    assert len(load_dataset(tmp_path / "data").photos) == 6


def test_a_models_training_data_is_restored_from_its_version(data, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(workspace)
    trained_on = (workspace / "data/dataset.jsonl").read_bytes()
    data("add", write(tmp_path / "more", YOLO))
    assert len(data("diff", "pods:1")["photos_added"]) == 2
    data("checkout", "pods:1")
    assert (workspace / "data/dataset.jsonl").read_bytes() == trained_on
    scores = [suspect["score"] for suspect in data("audit", "--model", "pods:1", "--top", 5)["suspects"]]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
