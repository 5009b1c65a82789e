import csv
import io
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import QUICK_TRAINING, add_settings, eventually, in_forks, snapshot, soyops, started, unbroken_weights
from kubeflow import TOKEN, kubeflow

from soyops.core.errors import InputError
from soyops.pipelines.remote import ClusterRunner
from soyops.registry import approval
from soyops.serving.launch import running_service
from soyops.storage import s3 as s3_module
from soyops.storage.services import store_at
from soyops.workspace.context import Context

CLUSTER = "cluster: {image: 'team/soyops:7', namespace: lab, login: token, training_cpus: 1}"


def test_a_team_trains_on_a_cluster_and_serves_from_elsewhere(
    bucket, s3, postgres, mlflow, trays, field_trays, photo, tmp_path, monkeypatch
):
    for name, value in (
        mlflow.variables | {"SOYOPS_KUBEFLOW_TOKEN": TOKEN, "SOYOPS_STATE": str(tmp_path / "state")}
    ).items():
        monkeypatch.setenv(name, value)
    first, second = (Context.create(tmp_path / name, {"name": "pods"}).root for name in ("first", "second"))
    for root in (first, second):
        add_settings(root, f"services: {{mlflow: '{mlflow.url}', storage: '{bucket}'}}\n{CLUSTER}\n{QUICK_TRAINING}")
    said, store, registry = [], store_at(bucket), Context.open(first).registry

    def command(root, *arguments, **options):
        outcome = soyops(root, *arguments, "--json", **options)
        said.append(outcome.stdout + outcome.stderr)
        return outcome.json

    wrong = os.environ | dict.fromkeys(("MLFLOW_TRACKING_PASSWORD", "AWS_SECRET_ACCESS_KEY"), "a-wrong-password")
    checks = command(first, "doctor", env=wrong, expect=1)["checks"]
    remedies = {one["check"]: one["remedy"] for one in checks if not one["ok"]}
    assert list(remedies) == ["Storage", "MLflow"]
    assert ("AWS_SECRET_ACCESS_KEY" in remedies["Storage"], "MLFLOW_TRACKING_PASSWORD" in remedies["MLflow"]) == (
        True,
        True,
    )

    with kubeflow(tmp_path / "nodes", s3.variables | mlflow.variables) as cluster:
        try:
            trained = command(first, "run", trays, "--host", cluster.url, expect=3)
        finally:
            print(cluster.log.read_text()[-4000:])
        assert f"{cluster.url}/#/runs/details/r" in said[-1]
        assert not list((tmp_path / "nodes/artifacts").rglob("photos"))
        for module, is_there in {"torch": True, "pytest": False, "pycocotools": False, "psycopg2": False}.items():
            probe = f"import importlib.util; assert bool(importlib.util.find_spec({module!r})) is {is_there}"
            subprocess.run([cluster.python, "-c", probe], check=True)
        assert "Going on from the checkpoint of step" in cluster.log.read_text()
        version = registry.version("pods", trained["version"])
        assert version.source.startswith(f"{bucket}/artifacts/")
        assert (registry.bundle(version).folder / "weights.safetensors").read_bytes() == unbroken_weights(
            first, tmp_path
        )
        (run,) = registry.client.search_runs([registry.connection.experiment_id("pods")])
        assert (run.info.run_id, run.info.status, store.list("checkpoints")) == (version.run_id, "FINISHED", {})
        approval.approve(registry, version, "a test")

        command(second, "data", "checkout", "pods:1")
        assert set(snapshot(second / "data").values()) == set(snapshot(first / "data").values()) != set()
        with running_service(second) as client:
            expected = client.post(
                "/v1/models/pods/detect", content=photo.read_bytes(), params={"min_score": 0.02}
            ).json()
            assert (expected["version"], bool(expected["detections"])) == (1, True)
            for path, boxes in field_trays.items():
                answer = client.post(
                    "/v1/models/pods/detect", params={"field": "north", "file": path.name}, content=path.read_bytes()
                )
                client.put(
                    f"/v1/reviews/{answer.json()['review_id']}", json={"decision": "correct", "detections": boxes}
                ).raise_for_status()

        on_cluster = ("--host", cluster.url)
        evolved = command(
            first,
            "evolve",
            "--field",
            "north",
            "--steps",
            1,
            "--set",
            "evolution.min_reviews=16",
            *on_cluster,
            expect=3,
        )
        assert (evolved["version"], evolved["field"]) == (2, "north")
        for schedule, cluster.takes_policy in (("0 1 * * *", False), ("0 2 * * *", True)):
            runner, events = ClusterRunner(Context.open(first), cluster.url), []
            runner.schedule(*evolution_of(first), "nightly", schedule, events.append)
            assert ("POLICY_ALWAYS" in json.dumps(cluster.submitted[-1])) == cluster.takes_policy
            assert ("takes no retry policy" in str(events)) != cluster.takes_policy
        assert [one["trigger"]["cron_schedule"]["cron"] for one in cluster.recurring.values()] == ["0 0 2 * * *"]

        for name, content in {"a/1.jpg": photo.read_bytes(), "b.jpg": b"cut", "c.jpg": photo.read_bytes()}.items():
            store.write(f"new/{name}", content)
        options = ("--out", f"{bucket}/counts.csv", "--shards", 2, "--min-score", 0.02, *on_cluster)
        command(second, "pipelines", "predict", f"{bucket}/new", *options, expect=2)
        rows = [
            (row["file"], row["total"])
            for row in csv.DictReader(io.StringIO(store.read("counts.csv").decode("utf-8-sig")))
        ]
        assert rows == [("a/1.jpg", total := str(len(expected["detections"]))), ("c.jpg", total), ("b.jpg", "")]

        monkeypatch.setenv("SOYOPS_KUBEFLOW_TOKEN", "another")
        with pytest.raises(InputError, match="refused the login"):
            ClusterRunner(Context.open(first), cluster.url)

    written = [
        path.read_bytes() for root in (first, second, tmp_path / "state") for path in root.rglob("*") if path.is_file()
    ]
    written += [store.read(key) for key in store.list("")]
    written += [
        text.encode() for text in (*said, postgres.dump(), json.dumps(cluster.submitted), cluster.log.read_text())
    ]
    assert version.bundle_hash in postgres.dump()
    for secret in (
        s3.variables["AWS_SECRET_ACCESS_KEY"],
        mlflow.variables["MLFLOW_TRACKING_PASSWORD"],
        TOKEN,
        "a-wrong-password",
    ):
        assert not any(secret.encode() in content for content in written)

    def approve(number):
        own = Context.open([first, second][number % 2]).registry
        with own.connection.lock:
            count = int(own.version("pods", 1).tags.get("count", 0))
            own.set_tag(version, "count", str(count + 1))

    assert (in_forks(approve, 4), registry.version("pods", 1).tags["count"]) == ([0] * 4, "4")

    # Both services stand still for the whole of a training.
    with started(second, "run", "--seed", 1) as process:
        log = second / ".soyops" / "pipeline.log"
        eventually(lambda: log.exists() and '"step": 20,' in log.read_text(), pause=0.02)
        try:
            for service in (s3, mlflow):
                os.killpg(service.process.pid, signal.SIGSTOP)
            eventually(lambda: '"step": 60,' in log.read_text())
        finally:
            for service in (s3, mlflow):
                os.killpg(service.process.pid, signal.SIGCONT)
        assert process.wait() == 3, process.log()
    curve = registry.client.get_metric_history(registry.version("pods", 3).run_id, "loss/box")
    assert sorted(point.step for point in curve) == [20, 40, 60]


def evolution_of(root):
    from soyops.pipelines.arguments import evolution_arguments
    from soyops.pipelines.evolution import evolution_pipeline

    return evolution_pipeline, evolution_arguments(Context.open(root).settings, "north")


@pytest.mark.parametrize(
    ("services", "words"),
    [
        ({}, "services.mlflow"),
        ({"mlflow": "http://127.0.0.1:1"}, "services.storage"),
        ({"mlflow": "http://127.0.0.1:1", "storage": "/disk"}, "services.storage"),
    ],
)
def test_local_stores_are_refused_before_anything_is_submitted(tmp_path, services, words):
    with pytest.raises(InputError, match=words):
        ClusterRunner(Context.create(tmp_path, {"services": services}), "http://127.0.0.1:1")


def test_in_s3_one_writer_wins_and_a_dead_holders_lock_lapses(bucket, monkeypatch):
    store = store_at(bucket)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda n: store.create("a", bytes([n])), range(8))) == 1
    monkeypatch.setattr(s3_module, "LEASE_SECONDS", 0.6)

    def die_holding(_):
        with store_at(bucket).lock("a"):
            os.kill(os.getpid(), signal.SIGKILL)

    def count(_):
        own = store_at(bucket)
        with own.lock("a"):
            before = own.read("count") or b""
            time.sleep(1)  # longer than a lease, which a living holder renews
            own.write("count", before + b"+")

    assert in_forks(die_holding, 1) == [-signal.SIGKILL]
    assert (in_forks(count, 2), store.read("count")) == ([0, 0], b"++")
