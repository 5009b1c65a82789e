import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from harness import soyops

from soyops.core.boxes import Boxes, StoredBoxes
from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.metrics import evaluate
from soyops.evaluation.significance import GroupResampler, compare
from soyops.evaluation.studies import TrialResult
from soyops.registry.connection import Connection
from soyops.registry.studies import StudyRecords
from soyops.reports.study import require_replaceable_tables
from soyops.storage.services import Services
from soyops.training.ancestry import Ancestry
from soyops.training.plan import plan_training
from soyops.training.settings import AugmentationSettings
from soyops.workflows.ablate import conclude, open_study, summarise
from soyops.workflows.trial import augment_then_split, perform_trial
from soyops.workspace.context import Context
from soyops.workspace.settings import Settings
from soyops.workspace.studies import BUILT_IN, Study, Trial

BOX = Boxes([[0, 0, 10, 10]], [0])
TOY = {"augmentation.image_size": 64, "training.budget": {"steps": 1}, "export.fast": False}


def found_in(photos):
    return [BOX if found else Boxes() for found in photos]


def reading(groups, baseline_seeds, variant_seeds):
    resampler = GroupResampler([BOX] * len(groups), groups, 1)
    baseline, variant = (
        np.array([resampler.map50(found_in(seed)) for seed in side]) for side in (baseline_seeds, variant_seeds)
    )
    return compare(variant, baseline, resampler.group_count).reading


def test_a_gain_in_one_video_is_not_a_hundred_gains():
    baseline, variant = [[0] * 100 + [1] * 100] * 3, [[1] * 200] * 3
    assert reading([f"photo {n}" for n in range(200)], baseline, variant) == "better"
    assert reading([f"photo {n}" for n in range(200)], variant, baseline) == "worse"
    assert reading([f"video {n // 100}" for n in range(200)], baseline, variant) == "no difference shown"
    assert reading(["one video"] * 200, baseline, variant) == "no difference shown"


def test_a_gain_within_the_seeds_spread_or_from_one_seed_is_not_shown():
    def seeds(*counts):
        return [[1] * count + [0] * (200 - count) for count in counts]

    photos = [str(n) for n in range(200)]
    assert reading(photos, seeds(100, 101, 99), seeds(130, 131, 129)) == "better"
    assert reading(photos, seeds(60, 100, 140), seeds(90, 130, 170)) == "no difference shown"
    assert reading(photos, seeds(100), seeds(190)) == "no difference shown"


def test_equal_variants_are_seldom_called_different():
    random = np.random.default_rng(0)
    groups = [str(n // 10) for n in range(60)]

    def three_seeds():
        by_group = np.repeat(random.normal(0.6, 0.1, 6), 10)
        return [random.random(60) < by_group + random.normal(0, 0.05) for _ in range(3)]

    assert sum(reading(groups, three_seeds(), three_seeds()) != "no difference shown" for _ in range(60)) <= 5


def test_the_first_draw_is_the_evaluators_map():
    detections = [Boxes([[0, 0, 10, 10], [30, 30, 40, 40]], [0, 0], scores) for scores in ([0.9, 0.8], [0.3, 0.5])]
    expected = evaluate("a", [BOX] * 2, detections, [0.5]).metrics.map50
    assert GroupResampler([BOX] * 2, ["x", "y"], 1).map50(detections)[0] == pytest.approx(expected)
    assert expected == pytest.approx((51 + 50 * 0.5) / 101)


def test_the_winner_is_picked_on_validation_not_on_test():
    photo = Photo("p", "p", Path(), (20, 20), BOX, "g", "test")

    def outcome(variant, seed, on_validation, on_test):
        trial = Trial(key="", variant=variant, settings=Settings().changed({"training.seed": seed}, ""))
        test = {"p": StoredBoxes.of(on_test)}
        return trial, TrialResult(parameters=1, gflops=1, latency_ms=1, validation_map50=on_validation, test=test)

    outcomes = [
        outcome("a", 0, 0.9, BOX),
        outcome("a", 1, 0.1, BOX),
        outcome("b", 0, 0.6, Boxes()),
        outcome("b", 1, 0.7, Boxes()),
    ]
    summary = summarise("s", outcomes, {}, Dataset(("x",), (photo,)), Roles())
    assert [row.map50 for row in summary.rows] == [1, 0]
    assert summary.winner.title == "b, seed 1"


def test_the_leaking_split_shares_photos_between_sides_but_not_with_test(tray_dataset, tmp_path):
    plan = plan_training(tray_dataset, AugmentationSettings(image_size=64, dataaug=5))
    leaky, _ = augment_then_split(tray_dataset, plan, 0, tmp_path)
    train, validation, test = (
        {p.sha256.split()[0] for p in leaky.subset(side).photos} for side in ("train", "validation", "test")
    )
    assert validation <= train
    assert test == {photo.sha256 for photo in tray_dataset.subset("test").photos}
    assert not test & train


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    return Connection.open(Services(), tmp_path_factory.mktemp("studies"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_study_runs_at_toy_size(name, connection, tray_dataset, first_run, tmp_path):
    study = Study.find(name).model_copy(update={"seeds": (0,)})
    planned = [(trial, "code") for trial in study.trials(Settings(), TOY)]
    study_run, trials = open_study(
        connection, "toy", study, planned, tray_dataset, (first_run[0] / "data.dvc").read_text()
    )
    assert len({trial.key for trial in trials}) == len(study.variants)
    records = StudyRecords(connection, "toy")
    for trial in trials:
        if not records.finished_run(trial):
            assert (
                records.record(trial, study_run, partial(perform_trial, trial, tray_dataset, "data", Ancestry()))
                is None
            )
    summary = conclude(records, name, study_run, trials, tray_dataset, Roles(), tmp_path)
    assert [(row.variant, row.seeds) for row in summary.rows] == [(one, 1) for one in study.variants]
    assert [row.variant for row in summary.rows if not row.latency_ms] in ([], ["augment, then split"])
    assert (summary.winner is None) == (name == "eswim-table-5")
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", "table.md", "table.html"}
    require_replaceable_tables(tmp_path)
    (tmp_path / "table.csv").write_text("plot,yield")
    with pytest.raises(InputError, match="not replaced"):
        require_replaceable_tables(tmp_path)


def test_a_study_outlives_a_failed_variant_goes_on_where_it_stopped_and_gates_its_winner(workspace, trays):
    labels = json.loads((trays / "annotations.json").read_text())
    (workspace / "perfect.json").write_text(json.dumps([row | {"score": 1} for row in labels["annotations"]]))
    study = {
        "seeds": [0],
        "variants": {
            "=tuned": {"training.init_from": "pods:1"},
            "diverges": {"training": {"learning_rate": 1e30, "arch": "swim"}},
        },
        "outside": {"<other>": {"results": "perfect.json", "annotations": str(trays / "annotations.json")}},
    }
    (workspace / "mine.yaml").write_text(json.dumps(study))
    answer = soyops(workspace, "ablate", "mine.yaml", "--steps", 5, "--json", expect=1).json
    tuned, diverged, other = answer["rows"]
    assert (tuned["map50"] > 0.7, "diverged" in diverged["errors"][0], other["map50"]) == (True, True, 1)
    assert (answer["winner"], answer["version"], answer["gate"]["passed"]) == ("=tuned", 2, True)
    rows = list(csv.DictReader((workspace / "reports" / "mine" / "table.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["Variant"], float(rows[0]["mAP50"])) == ("'=tuned", tuned["map50"])
    assert "&lt;other&gt;" in (workspace / "reports" / "mine" / "table.html").read_text("utf-8")

    study["variants"]["diverges"] = {"training.arch": "swim", "augment_before_split": True, **TOY}
    (workspace / "mine.yaml").write_text(json.dumps(study))
    again = soyops(workspace, "ablate", "mine.yaml", "--steps", 5, "--json")
    assert "=tuned, seed 0 was done before" in again.stderr
    assert (again.json["version"], again.json["rows"][0]["map50"]) == (None, tuned["map50"])
    client = Context.open(workspace).registry.connection.client
    (run,) = client.search_runs(["1"], "run_name = '=tuned, seed 0'")
    assert client.get_run(run.data.tags["mlflow.parentRunId"]).info.run_name == "mine"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("variants: {}", "variants"),
        ("variants: {a: {training.arch: oak}}", "variant a: training.arch"),
        ("variants: {a: {data.split.seed: 2}}", "can change only"),
        ("variants: [", "study.yaml"),
    ],
)
def test_a_bad_study_is_refused_with_its_cause(text, words, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        Study.find(str(tmp_path / "study.yaml")).trials(Settings(), {})
