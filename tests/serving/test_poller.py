import io
import shutil
import time

import pytest
from harness import eventually, soyops
from PIL import Image, ImageEnhance

from soyops import Detector
from soyops.evaluation.disagreement import sum_by_champion
from soyops.inference.drift import MIN_PHOTOS
from soyops.registry import approval
from soyops.serving.launch import running_service
from soyops.serving.models import Models
from soyops.serving.options import ServiceOptions
from soyops.serving.poller import RegistryPoller
from soyops.workspace.context import Context

DETECT = "/v1/models/pods/detect"


def test_a_service_follows_reviews_and_outlives_its_registry(workspace, add_version, photo, jpeg, samples):
    def version():
        return client.post(DETECT, content=jpeg, params={"min_score": 0.5}).raise_for_status().json()["version"]

    registry, dark = Context.open(workspace).registry, io.BytesIO()
    ImageEnhance.Brightness(Image.open(photo)).enhance(0.1).save(dark, "JPEG")
    with running_service(workspace, shadow_share=1) as client:
        assert client.post(DETECT, content=jpeg).status_code == 404
        approval.approve(registry, registry.version("pods", 1))
        eventually(lambda: client.post(DETECT, content=jpeg).is_success)

        second = add_version(0.5)
        registry.client.set_registered_model_alias("pods", "candidate", "2")
        candidate = Detector(registry.bundle(second), parallel=True)(jpeg).counts
        review_of = lambda: sum_by_champion(registry.version("pods", 2).shadow_records)  # noqa: E731
        (tally,) = eventually(lambda: client.post(DETECT, content=jpeg).json()["version"] == 1 and review_of())
        assert tally.candidate_found == tally.both_found == {k: n * tally.photos for k, n in candidate.items() if n}
        assert "In shadow of version 1: other counts in" in soyops(workspace, "models", "show", "pods:2").stdout

        registry.set_tag(second, "soyops.override", "a field trial")
        registry.client.set_registered_model_alias("pods", "champion", "2")  # as MLflow's UI does
        eventually(lambda: version() == 2)
        for _ in range(MIN_PHOTOS):
            client.post(DETECT, content=dark.getvalue()).raise_for_status()
        drift = samples(client, "soyops_drift")
        assert drift["pods", "brightness"] > 1

        network = registry.bundle(registry.version("pods", 1)).folder / "model.onnx"
        sound = network.read_bytes()
        network.write_bytes(b"damaged")
        registry.client.set_registered_model_alias("pods", "champion", "1")
        eventually(lambda: samples(client, "soyops_champion_unloadable")["pods",])
        assert version() == 2

    database = workspace / ".soyops" / "mlflow.db"
    database.rename(workspace / "away")
    with running_service(workspace) as client:
        assert (version(), samples(client, "soyops_drift")) == (2, drift)
        assert samples(client, "soyops_registry_read_timestamp_seconds") == {("mlflow",): 0}
        network.write_bytes(sound)
        (workspace / "away").rename(database)
        eventually(lambda: version() == 1)
        eventually(lambda: samples(client, "soyops_registry_read_timestamp_seconds")["mlflow",] > time.time() - 60)
        assert samples(client, "soyops_champion_unloadable") == {("pods",): 0}


@pytest.fixture
def following(workspace):
    registry, models = Context.open(workspace).registry, Models()
    approval.approve(registry, registry.version("pods", 1))
    poller = RegistryPoller(models, ServiceOptions(workspace=workspace))
    poller.refresh()
    return registry, poller, models


def test_a_deleted_model_stops_being_served_also_after_a_restart(following, workspace):
    registry, poller, models = following
    assert list(models.served) == ["pods"]
    registry.client.delete_registered_model("pods")
    poller.refresh()
    assert models.served == {}
    assert not list((workspace / ".soyops" / "serving" / "bundles").iterdir())


def test_a_registry_that_was_lost_and_made_anew_takes_no_model_away(following, workspace, tmp_path, caplog):
    Context.create(tmp_path / "other", {}).registry.names()
    shutil.copytree(workspace / ".soyops" / "serving", tmp_path / "other" / ".soyops" / "serving")
    models = Models()
    poller = RegistryPoller(models, ServiceOptions(workspace=tmp_path / "other"))
    poller.start()
    poller.stop()
    assert list(models.served) == ["pods"]
    assert "no trace of pods" in caplog.text


def test_mended_roles_go_live_once_they_are_gated(following, workspace, jpeg):
    _, poller, models = following
    before = models.served["pods"](jpeg)
    settings = workspace / "soyops.yaml"
    settings.write_text(settings.read_text().replace('"4-seed": 4', '"4-seed": 5'))
    soyops(workspace, "models", "gate", "pods")
    poller.refresh()
    assert models.served["pods"](jpeg).totals["seeds"] == before.totals["seeds"] + before.counts["4-seed"] != 0


@pytest.mark.parametrize("fault", ["mlflow.db", "model.onnx"])
def test_a_rejected_version_is_not_served_from_the_cache_when_nothing_can_replace_it(
    following, workspace, add_version, fault
):
    registry, poller, models = following
    approval.approve(registry, second := add_version(0.36))
    approval.reject(registry, registry.version("pods", 1), "counts shadows")
    ((workspace / ".soyops" if fault == "mlflow.db" else registry.bundle(second).folder) / fault).write_bytes(
        b"damaged"
    )
    cache = shutil.copytree(workspace / ".soyops" / "serving", workspace / "cache")
    for _ in range(2):
        poller.refresh()
    assert models.served == {}

    shutil.copytree(cache, workspace / ".soyops" / "serving", dirs_exist_ok=True)
    restarted = RegistryPoller(models := Models(), ServiceOptions(workspace=workspace))
    restarted.start()
    restarted.stop()
    assert models.served == {}


def test_a_rejected_version_does_not_run_in_shadow(following, workspace, add_version):
    registry, _, models = following
    poller = RegistryPoller(models, ServiceOptions(workspace=workspace, shadow_share=1))
    second = add_version(0.36)
    poller.refresh()
    assert models.shadows["pods"].versions == (1, 2)
    approval.reject(registry, second, "no")
    registry.client.set_registered_model_alias("pods", "candidate", "2")
    poller.refresh()
    assert models.shadows == {}
