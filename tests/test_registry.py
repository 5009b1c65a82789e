import contextlib
import re
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import pytest
from harness import add_settings, soyops

from soyops import Detector, Workspace
from soyops.core.errors import GateError, InputError
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import unseen_test_photos
from soyops.registry import approval
from soyops.registry.database import find_quickly
from soyops.workflows.export import export_version
from soyops.workspace.context import Context

PASSES, ALSO_PASSES, FAILS = 0.36, 0.37, 0.999  # thresholds; the last counts nothing


@pytest.fixture
def registry(workspace):
    return Context.open(workspace).registry


def champion(registry):
    version = registry.champion("pods")
    return version and version.number


def test_a_bare_name_needs_a_champion(registry):
    with pytest.raises(InputError, match="soyops models approve pods:1"):
        registry.resolve("pods")
    for reference, words in [("pods:7", "no version"), ("beans", "no model"), ("x' or '1", "does not name")]:
        with pytest.raises(InputError, match=words):
            registry.resolve(reference)


def test_reviewing_from_the_command_line(workspace, add_version):
    assert not soyops(workspace, "models", "approve", "pods:1", "--override", "needless", "--json").json["overridden"]
    add_version(FAILS)
    add_version(PASSES)
    soyops(workspace, "models", "approve", "pods:2", "--override", "a field trial")
    assert "Override: a field trial" in soyops(workspace, "models", "show", "pods").stdout
    soyops(workspace, "models", "reject", "pods:3", "--reason", "no gain")
    assert soyops(workspace, "models", "rollback", "--json").json["version"] == 1
    listed = soyops(workspace, "models", "list", "--json").json
    assert [one["status"] for one in listed] == [["champion"], ["former champion", "overridden"], ["rejected"]]
    assert "no earlier champion" in soyops(workspace, "models", "rollback", expect=2).stderr


def test_a_verdict_against_an_old_champion_must_be_renewed(workspace, registry, add_version):
    second = add_version(PASSES)
    approval.approve(registry, registry.version("pods", 1))
    with pytest.raises(GateError, match="soyops models gate pods:2"):
        approval.approve(registry, second)
    assert soyops(workspace, "models", "gate", "pods:2", "--json").json["gate"]["champion"] == 1
    approval.approve(registry, second)
    assert champion(registry) == 2
    add_settings(workspace, "gate: {min_map50: 1}")
    soyops(workspace, "models", "gate", "pods", expect=3)
    assert champion(registry) == 2


def test_moving_the_alias_by_hand_does_not_get_round_the_gate(registry, add_version):
    def move_alias(number):
        registry.client.set_registered_model_alias("pods", "champion", str(number))

    stale = add_version(PASSES)
    move_alias(1)
    assert champion(registry) == 1
    failed = add_version(FAILS)
    for version, words in [(stale, "no verdict against"), (failed, "did not pass")]:
        move_alias(version.number)
        assert champion(registry) == 1
        assert words in registry.model("pods").summary(version.number)["refused"]
        approval.synchronise(registry, registry.model("pods"))
        assert words in registry.version("pods", version.number).tags["soyops.refused"]
    registry.set_tag(failed, "soyops.override", "a field trial")
    assert champion(registry) == 3
    approval.synchronise(registry, registry.model("pods"))
    assert "soyops.refused" not in registry.version("pods", 3).tags
    assert approval.rollback(registry, "pods").number == 1


def test_the_shortcut_finds_what_the_registry_does_or_nothing(workspace, registry, add_version, monkeypatch):
    def found(reference):
        if not (quick := find_quickly(Path.cwd() / ".soyops", reference)):
            return None
        version = registry.resolve(reference)
        assert quick == (registry.bundle(version), version.identity)
        return version.number

    monkeypatch.chdir(workspace)
    assert [found("pods"), found("pods:1"), found("pods:2"), found("beans")] == [None, 1, None, None]
    approval.approve(registry, registry.version("pods", 1))
    assert found("pods") == 1
    registry.set_tag(registry.version("pods", 1), "soyops.rejected", "by hand")
    assert [found("pods"), found("pods:1")] == [None, 1]
    registry.delete_tag(registry.version("pods", 1), "soyops.rejected")
    registry.client.set_registered_model_alias("pods", "champion", str(add_version(FAILS).number))
    assert [found("pods"), found("pods:2"), Detector.load("pods").version] == [None, 2, 1]
    registry.client.delete_model_version("pods", "2")
    assert found("pods:2") is None
    monkeypatch.chdir(shutil.copytree(workspace, workspace.with_name("another copy")))
    assert found("pods:1") is None


def test_a_verdict_on_another_bundle_counts_for_nothing(registry, add_version):
    failed = add_version(FAILS)
    registry.set_tag(failed, "soyops.verdict", registry.version("pods", 1).tags["soyops.verdict"])
    with pytest.raises(GateError):
        approval.approve(registry, failed)
    with pytest.raises(InputError, match="needs a reason"):
        approval.approve(registry, failed, " ")


def test_a_champion_that_can_be_rolled_back_cannot_be_rejected_and_a_deleted_one_is_forgotten(registry, add_version):
    first = registry.version("pods", 1)
    approval.approve(registry, first)
    approval.approve(registry, second := add_version(PASSES))
    with pytest.raises(InputError, match="is the champion"):
        approval.reject(registry, second, "no")
    registry.client.delete_model_version("pods", "2")
    assert champion(registry) is None
    assert add_version(ALSO_PASSES).verdict.champion == 1


def test_a_fields_champion_can_be_rejected_once_there_is_no_base_to_go_back_to(registry, add_version):
    approval.approve(registry, base := registry.version("pods", 1))
    registry.set_tag(add_version(PASSES), "soyops.field", "north")
    approval.approve(registry, own := registry.version("pods", 2), "a test")
    with pytest.raises(InputError, match="is the champion"):
        approval.reject(registry, own, "no")
    for version in (base, own):
        approval.reject(registry, version, "no")
    assert not [alias for alias in registry.model("pods").aliases if alias.startswith("champion")]


def test_a_moved_workspace_keeps_its_models(workspace, registry, tmp_path, bundle):
    moved = shutil.move(workspace, tmp_path / "moved 50%")
    registry = Context.open(moved).registry
    found = registry.bundle(registry.version("pods", 1))
    assert found.folder.is_relative_to(moved)
    assert found.sha256 == bundle.sha256
    with contextlib.closing(sqlite3.connect(moved / ".soyops" / "mlflow.db")) as database:
        assert workspace.as_uri() not in "".join(database.iterdump())  # in no table that a later MLflow has added


def test_mlflow_runs_the_registered_model(registry, bundle, trays, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.connection.uri)
    photo = trays / "images" / "tray_0001.jpg"
    answers = mlflow.pyfunc.load_model("models:/pods@candidate").predict([str(photo), photo.read_bytes()])
    expected = Detector(bundle)(photo).detections
    assert len(expected) > 20
    assert [answer["detections"] for answer in answers] == [expected, expected]


def test_no_model_is_scored_on_a_group_that_it_learned_from(bundle, tray_dataset):
    held_out, trained = tray_dataset.subset("test").photos, tray_dataset.subset("train").photos
    assert unseen_test_photos(tray_dataset, [bundle]).photos == held_out
    resplit = (
        replace(trained[0], split="test", group="renamed"),
        replace(held_out[0], group="renamed"),
        held_out[2],
    )
    assert unseen_test_photos(Dataset(tray_dataset.classes, resplit), [bundle]).photos == (held_out[2],)


def test_reading_never_writes(workspace, registry):
    registry.client.set_registered_model_alias("pods", "champion", "1")
    before = (workspace / ".soyops" / "mlflow.db").read_bytes()
    assert (registry.resolve("pods").number, registry.model("pods").summary(1)["status"]) == (1, ["champion"])
    assert (workspace / ".soyops" / "mlflow.db").read_bytes() == before


def test_a_rejected_version_is_served_by_no_route_until_an_override_lifts_that(registry, add_version, tmp_path):
    approval.approve(registry, first := registry.version("pods", 1))
    approval.approve(registry, add_version(PASSES))
    approval.reject(registry, first, "counts shadows")
    registry.set_tag(first, "soyops.override", "from before")
    with pytest.raises(InputError, match="rejected"):
        approval.rollback(registry, "pods")
    with pytest.raises(GateError, match="counts shadows"):
        approval.approve(registry, first)
    with pytest.raises(GateError, match="counts shadows"):
        export_version(registry, registry.version("pods", 1), tmp_path / "bento", as_bento=True)
    for alias in ("champion", "candidate", "champion-north"):
        registry.client.set_registered_model_alias("pods", alias, "1")
    model = registry.model("pods")
    assert (model.champion().number, model.candidate(), registry.resolve("pods", "north").number) == (2, None, 2)
    model = approval.synchronise(registry, model)
    assert (model.aliases, model.versions[1].rejection) == ({"champion": 2}, "counts shadows")

    assert approval.approve(registry, first, "the shadows were pods")
    summary = registry.model("pods").summary(1)
    assert (summary["status"], summary["rejection_lifted"]) == (["champion", "overridden"], "counts shadows")
    registry.set_tag(first, "soyops.rejected", "")  # in MLflow's UI
    assert champion(registry) == 2


def test_a_rollback_passes_over_rejected_versions_also_in_a_field(registry, add_version):
    approval.approve(registry, registry.version("pods", 1))
    for version in map(add_version, (PASSES, ALSO_PASSES, FAILS)):
        registry.set_tag(version, "soyops.field", "north")
        approval.approve(registry, version, "a test")
    approval.reject(registry, registry.version("pods", 3), "no")
    registry.client.set_registered_model_alias("pods", "champion-north", "3")
    assert registry.resolve("pods", "north").number == 4
    assert [approval.rollback(registry, "pods", "north").number for _ in range(2)] == [2, 1]
    assert registry.version("pods", 3).is_rejected


def test_a_champion_that_fails_a_later_gate_loses_its_green_banner(workspace):
    def banners():
        return re.findall(r'class="banner (\w+)"', space.gate("pods").report.read_text("utf-8"))

    space = Workspace(workspace)
    space.approve("pods:1")
    assert banners() == ["good", "good"]
    add_settings(workspace, "gate: {max_megabytes: 0.001}")
    assert banners() == ["caution", "bad"]
    assert "did not pass its latest gate, and is served until" in space.show("pods").report.read_text("utf-8")


def test_a_versions_page_and_reports_open_with_its_present_state(workspace, registry, add_version):
    def state():
        version = registry.version("pods", 1)
        word = re.match(r"\*\*State: (.*?)\.\*\*", version.description)[1]
        assert (version.description.count("State:"), "Passed the gate" in version.description) == (1, True)
        for report in (registry.download(version, "report.html"), workspace / "reports" / "pods-1.html"):
            page = report.read_text("utf-8")
            assert re.findall(r"<strong>State: (.*?)\.<", page) == [word]
            assert page.index("State:") < page.index("<h1>")
            assert "<b>" not in page + version.description
        return word

    second = add_version(PASSES)
    assert state() == "waiting for approval"
    approval.approve(registry, registry.version("pods", 1))
    assert state() == "champion"
    assert registry.version("pods", 2).description.startswith("**State: not approved.**")
    approval.approve(registry, second, "a test")
    assert state() == "former champion"
    approval.reject(registry, registry.version("pods", 1), "<b>no</b>\n\\1")
    assert state() == "rejected"
