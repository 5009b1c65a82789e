import os
import shutil
from pathlib import Path

import pytest
from harness import TRAINED_STEPS, add_settings
from harness import soyops as soyops_command
from hypothesis import settings

import soyops  # noqa: F401  (turns the libraries' telemetry off before any test imports them)

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_photos():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real photos are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def trays(tmp_path_factory):
    """A few rendered trays, as COCO."""
    from soyops.sample.export import write_sample

    folder = tmp_path_factory.mktemp("trays")
    write_sample(folder, count=20)
    return folder


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, trays):
    """A workspace after one real run, at a path that trips up shells and kfp. Tests change only copies of it."""
    root = tmp_path_factory.mktemp("first") / "python3 大豆 50%" / "pods"
    soyops_command(trays, "init", root)
    add_settings(root, "export: {int8: false}")  # whether INT8 is kept turns on a timing
    return root, soyops_command(root, "run", trays, "--steps", TRAINED_STEPS, "--json").json


@pytest.fixture
def workspace(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "copy", symlinks=True)


@pytest.fixture(scope="session")
def bundle(first_run):
    from soyops.registry.store import Registry

    registry = Registry.open(first_run[0])
    return registry.bundle(registry.version("pods", 1))


@pytest.fixture(scope="session")
def tray_dataset(first_run):
    from soyops.data.store import load_dataset

    return load_dataset(first_run[0] / "data")


@pytest.fixture
def add_version(workspace, bundle, tray_dataset, tmp_path):
    """Gates and registers the trained network again with another threshold, which makes it another bundle."""
    from soyops.evaluation.assessment import assess
    from soyops.evaluation.roles import Roles
    from soyops.evaluation.verdict import GateSettings
    from soyops.inference.bundle import Bundle
    from soyops.registry.gating import run_gate
    from soyops.registry.publishing import Judged, publish_verdict, register
    from soyops.registry.store import Registry

    def add(threshold):
        registry = Registry.open(workspace)
        first = registry.version("pods", 1)
        folder = shutil.copytree(bundle.folder, tmp_path / f"bundle-{threshold}")
        manifest = bundle.manifest.model_copy(update={"thresholds": dict.fromkeys(tray_dataset.classes, threshold)})
        (folder / "manifest.json").write_text(manifest.model_dump_json())
        other = Bundle.open(folder)
        assessment = assess(other, tray_dataset)
        verdict = run_gate(registry, "pods", other, assessment, tray_dataset, "data", GateSettings(), Roles())
        judged = Judged(other, tray_dataset, assessment, verdict)
        version, _ = register(registry, "pods", judged, registry.download(first, "training"), first.data_pin)
        publish_verdict(registry, version, judged)
        return version

    return add
