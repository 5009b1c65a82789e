import gc
import json
import os
import shutil
from pathlib import Path

import pillow_heif
import pytest
from filelock import FileLock
from harness import POD_ROLES, TRAINED_STEPS, add_settings, program
from harness import soyops as soyops_command
from hypothesis import settings

import soyops  # noqa: F401  (turns the libraries' telemetry off before any test imports them)

gc.set_threshold(100_000)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("MLFLOW_TRACKING_", "SOYOPS_STORAGE", "AWS_PROFILE"))]:
    del os.environ[name]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if {"made_once", "browser", "real_photos"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


pillow_heif.register_heif_opener()  # so that tests can write such photos


@pytest.fixture
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture(scope="session")
def field_trays(made_once):
    """Trays as another camera sees them, with red and blue swapped: each file's true boxes."""
    from PIL import Image

    from soyops.sample.trays import CLASSES, render_tray

    def render(folder):
        folder.mkdir()
        truths = {}
        for number in range(16):
            pixels, boxes = render_tray(7, number)
            Image.fromarray(pixels[..., ::-1].copy()).save(folder / f"{number}.jpg", quality=90)
            rows = zip(boxes.class_ids.tolist(), boxes.xyxy.tolist(), strict=True)
            truths[f"{number}.jpg"] = [{"label": CLASSES[class_id], "xyxy": xyxy} for class_id, xyxy in rows]
        (folder / ".truths.json").write_text(json.dumps(truths))

    folder = made_once("field", render)
    return {folder / name: boxes for name, boxes in json.loads((folder / ".truths.json").read_text()).items()}


@pytest.fixture(scope="session")
def real_photos():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real photos are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Calls `make(folder)` in whichever of pytest's workers asks first."""
    base = tmp_path_factory.getbasetemp()
    # Windows runs no pipeline, so its tests are handed the workspace that Linux trained.
    shared = Path(os.environ.get("SOYOPS_TEST_FIXTURES") or (base if worker_id == "master" else base.parent))

    def folder_of(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                shutil.rmtree(shared / name, ignore_errors=True)
                make(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return folder_of


@pytest.fixture(scope="session")
def trays(made_once):
    """A few rendered trays, as COCO."""
    from soyops.sample.export import write_sample

    return made_once("trays", lambda folder: write_sample(folder, count=20))


@pytest.fixture(scope="session")
def first_run(made_once, trays):
    """A workspace after one real run, at a path that trips up shells and kfp. Tests change only copies of it."""

    def run(folder):
        soyops_command(trays, "init", folder / inside)
        add_settings(folder / inside, "export: {int8: false}")  # quantising is slow, and has its own tests
        add_settings(folder / inside, f"roles: {json.dumps(POD_ROLES)}")
        outcome = soyops_command(folder / inside, "run", trays, "--steps", TRAINED_STEPS, "--json")
        (folder / "summary.json").write_text(outcome.stdout)

    inside = "python3 大豆 50%/pods"
    folder = made_once("first", run)
    return folder / inside, json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="session")
def photo(trays):
    return trays / "images" / "tray_0002.jpg"


@pytest.fixture
def workspace(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "copy", symlinks=True)


@pytest.fixture(scope="session")
def bundle(first_run):
    from soyops.workspace.context import Context

    registry = Context.open(first_run[0]).registry
    return registry.bundle(registry.version("pods", 1))


@pytest.fixture(scope="session")
def tray_dataset(first_run):
    from soyops.data.store import load_dataset

    return load_dataset(first_run[0] / "data")


@pytest.fixture
def judged_version(workspace, bundle, tray_dataset, tmp_path):
    """Gates the trained network again with another threshold, which makes it another bundle."""
    from soyops.core.roles import Roles
    from soyops.evaluation.assessment import assess
    from soyops.gate.verdict import GateSettings
    from soyops.inference.bundle import Bundle
    from soyops.workflows.gate import gate_base_model
    from soyops.workflows.register import Judged
    from soyops.workspace.context import Context

    def judge(threshold):
        registry = Context.open(workspace).registry
        folder = shutil.copytree(bundle.folder, tmp_path / f"bundle-{threshold}")
        manifest = bundle.manifest.model_copy(update={"thresholds": dict.fromkeys(tray_dataset.classes, threshold)})
        (folder / "manifest.json").write_text(manifest.model_dump_json())
        other = Bundle.open(folder)
        assessment = assess(other, tray_dataset)
        verdict = gate_base_model(
            registry, "pods", other, assessment, tray_dataset, "data", GateSettings(), Roles(**POD_ROLES)
        )
        return Judged(other, tray_dataset, assessment, verdict)

    return judge


@pytest.fixture
def add_version(workspace, judged_version):
    from soyops.workflows.register import publish_verdict, register
    from soyops.workspace.context import Context

    def add(threshold):
        registry, judged = Context.open(workspace).registry, judged_version(threshold)
        first = registry.version("pods", 1)
        version, _ = register(registry, "pods", judged, registry.download(first, "training"), first.data_pin)
        publish_verdict(registry, version, judged)
        return version

    return add
