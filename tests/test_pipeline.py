import json
import os
import re
import shutil
from pathlib import Path

from harness import TRAINED_STEPS, add_settings, blocking_rules, snapshot, soyops

import soyops as package
from soyops import components, pipelines, serving
from soyops.gate.verdict import figure
from soyops.sample.export import write_sample
from soyops.workspace.context import Context

UP_TO_THE_GATE = {
    "fetch-data",
    "validate-data",
    "check-split",
    "plan-augmentation",
    "train-model",
    "export-model",
    "quantise-model",
    "evaluate-model",
}


def test_a_run_registers_a_candidate_that_can_be_traced(first_run, bundle):
    root, summary = first_run
    assert (summary["model"], summary["version"], summary["gate"]["passed"]) == ("pods", 1, True)
    assert summary["metrics"]["map50"] > 0.7
    assert summary["gate"]["bundle_hash"] == bundle.sha256
    registry = Context.open(root).registry
    assert registry.state("pods").aliases == {"candidate": 1}
    lineage = bundle.manifest.lineage
    assert lineage.steps == TRAINED_STEPS
    assert lineage.data_hash in (root / "data.dvc").read_text()
    page = registry.client.get_model_version("pods", "1")
    assert "Passed the gate" in page.description
    assert f"{page.run_id}/artifacts/{bundle.sha256[:12]}/report.html" in page.description
    logged = registry.client.get_run(page.run_id).data.metrics["gate/map50"]
    assert summary["map50"] == summary["gate"]["rules"][0]["value"] == logged
    assert f"mAP50 {logged:.3f} (" in page.description
    losses = registry.client.get_metric_history(page.run_id, "loss/box")
    assert losses[-1].step == TRAINED_STEPS
    assert losses[-1].value < 0.8 * losses[0].value
    assert not list((root / ".soyops" / "artifacts").rglob("*.pkl"))


def test_the_report_leads_with_the_verdict_and_loads_nothing(first_run):
    summary = first_run[1]
    page = Path(summary["report"]).read_text("utf-8")
    assert re.search(r"<h\d>(.*?)</", page)[1] == "pods:1 passed the gate"
    for rule in summary["gate"]["rules"]:
        assert re.search(rf"{rule['name']}<br>.*\s*.*<td>{figure(rule['value'])}<", page)
    assert f"<p>mAP50 {summary['map50']:.3f} (" in page
    sources = re.findall(r"(?:src|href)=\"(.{5})", page)
    assert len(sources) >= 6
    assert set(sources) == {"data:"}


def test_a_copy_reuses_only_its_own_steps_and_new_floors_only_regate(workspace, first_run, trays):
    original = snapshot(first_run[0] / ".soyops" / "pipeline")
    quick = ("--init-from", "pods:1", "--steps", 0, "--json")
    assert soyops(workspace, "run", trays, *quick).json["reused"] == []
    assert str(first_run[0]) not in (workspace / ".soyops" / "pipeline.log").read_text("utf-8")
    assert snapshot(first_run[0] / ".soyops" / "pipeline") == original

    again = soyops(workspace, "run", trays, *quick).json
    assert (set(again["reused"]), again["version"], again["new"]) == (UP_TO_THE_GATE, 2, False)

    add_settings(workspace, "gate: {class_ap50: {3-seed: 0.999}}")
    stricter = soyops(workspace, "run", *quick, expect=3).json
    assert set(stricter["reused"]) == UP_TO_THE_GATE - {"check-split"}
    assert (stricter["version"], blocking_rules(stricter)) == (2, {"AP50 of 3-seed": "failed"})
    assert 2 not in Context.open(workspace).registry.state("pods").aliases.values()


def test_an_untrained_model_is_registered_but_refused(workspace):
    summary = soyops(workspace, "run", "--steps", 0, "--json", expect=3).json
    assert "train-model" not in summary["reused"]
    assert (summary["version"], blocking_rules(summary)["mAP50"]) == (2, "failed")
    assert "did not pass the gate" in soyops(workspace, "models", "approve", "pods:2", expect=3).stderr
    assert Context.open(workspace).registry.state("pods").aliases == {"candidate": 1}


def test_a_model_above_every_floor_but_worse_than_the_champion_is_refused(workspace):
    soyops(workspace, "models", "approve", "pods:1")
    add_settings(workspace, "gate: {min_map50: 0.05, min_class_ap50: 0.01, max_count_error: 5}")
    at_the_wrong_scale = ("--init-from", "pods:1", "--steps", 0, "--image-size", 448)
    outcome = soyops(workspace, "run", *at_the_wrong_scale, "--set", "export.int8=true", "--json", expect=3)
    kept = re.search("INT8 is (kept|left out): it changes validation mAP50 by", outcome.stderr)[1] == "kept"
    registry = Context.open(workspace).registry
    assert ("int8" in registry.bundle(registry.version("pods", 2)).manifest.precisions) == kept
    assert blocking_rules(outcome.json) == {"mAP50 against the champion, version 1": "failed"}


def test_new_data_runs_afresh_and_a_class_with_no_test_boxes_is_foreseen(workspace, tmp_path):
    write_sample(tmp_path / "more", count=1, seed=5)
    path = tmp_path / "more" / "annotations.json"
    labels = json.loads(path.read_text())
    labels["categories"].append({"id": 9, "name": "<b>五粒</b>"})
    labels["annotations"][0]["category_id"] = 9
    path.write_text(json.dumps(labels))
    outcome = soyops(workspace, "run", tmp_path / "more", "--steps", 1, "--json", expect=3)
    assert outcome.json["reused"] == []
    assert blocking_rules(outcome.json)["AP50 of <b>五粒</b>"] == "not shown"
    assert outcome.stderr.index("The gate cannot pass: <b>五粒</b> has 0") < outcome.stderr.index("train-model")
    page = Path(outcome.json["report"]).read_text("utf-8")
    assert "&lt;b&gt;五粒" in page
    assert "<b>五" not in page + Context.open(workspace).registry.client.get_model_version("pods", "2").description


def test_changed_code_is_not_reused_and_a_failing_step_shows_its_cause(workspace, tmp_path):
    edited = tmp_path / "edited" / "soyops"
    shutil.copytree(Path(package.__file__).parent, edited)
    for part in (components, pipelines, serving):
        shutil.copytree(Path(part.__file__).parent, edited / part.__name__.split(".")[1], dirs_exist_ok=True)
    with (edited / "training" / "plan.py").open("a") as file:
        file.write("\ndef plan_training(*_):\n    raise ZeroDivisionError('the edited code ran')\n")
    environment = os.environ | {"PYTHONPATH": str(edited.parent)}
    outcome = soyops(workspace, "run", "--steps", TRAINED_STEPS, expect=1, env=environment)
    assert "The step plan-augmentation failed. ZeroDivisionError: the edited code ran" in outcome.stderr


def test_a_failed_expectation_stops_the_run_and_names_the_files(workspace):
    rule = "{type: expect_column_values_to_be_between, table: photos, kwargs: {column: width, min_value: 4000}}"
    add_settings(workspace, f"data: {{expectations: [{rule}]}}")
    outcome = soyops(workspace, "run", "--steps", 1, expect=2)
    assert "tray_0001.jpg" in outcome.stderr
    assert "train-model" not in outcome.stderr


def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, trays):
    root = tmp_path / "new"
    soyops(tmp_path, "init", root)
    broken = shutil.copytree(trays, tmp_path / "broken")
    photo = broken / "images" / "tray_0003.jpg"
    photo.write_bytes(photo.read_bytes()[:3000])
    before = snapshot(root)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-cache")}
    for arguments, words, environment in [
        ([], "no data yet", None),
        ([tmp_path / "absent"], "absent", None),
        ([broken], "tray_0003.jpg", None),
        ([trays, "--group-by", "(tray)"], "cannot be split", None),
        ([trays, "--epochs", 1, "--minutes", 1], "only one of", None),
        ([trays, "--image-size", 100], "multiple of 32", None),
        ([trays, "--arch", "oak"], "sprout", None),
        ([trays, "--name", "a/b"], "not a model name", None),
        ([trays, "--arch", "sprout-large"], "training.backbone_weights", offline),
    ]:
        assert words in soyops(root, "run", *arguments, expect=2, env=environment).stderr
        assert snapshot(root) == before
    add_settings(root, "gate: {min_map: 0.4}")
    assert "soyops.yaml: gate.min_map: no such setting" in soyops(root, "run", trays, expect=2).stderr
    assert "soyops init" in soyops(tmp_path, "run", trays, expect=2).stderr
