"""Driving the product as a user does."""

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from soyops.core.boxes import pairwise_iou
from soyops.core.files import file_sha256

TRAINED_STEPS = 400
POD_ROLES = {"seeds": {"1-seed": 1, "2-seed": 2, "3-seed": 3, "4-seed": 4}}
QUICK_TRAINING = """training: {budget: {steps: 60}, batch_size: 4, checkpoint_seconds: 0.001}
augmentation: {image_size: 256, crop_size: 96}
export: {fast: false}"""
PROJECT = Path(__file__).resolve().parents[1]


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def soyops(folder, *arguments, expect=0, env=None):
    command = [sys.executable, "-P", "-m", "soyops", *map(str, arguments)]
    finished = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert finished.returncode == expect, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr
    return Outcome(finished.returncode, finished.stdout, finished.stderr)


def program(name, only_in=None):
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    places = [str(PROJECT / "build/tools/usr/bin"), str(PROJECT / "build/conda/bin"), *postgres, os.environ["PATH"]]
    if found := shutil.which(name, path=only_in or os.pathsep.join(places)):
        return found
    stop = pytest.fail if os.environ.get("SOYOPS_REQUIRE_TOOLS") else pytest.skip
    return stop(f"{only_in or name} is not installed; `make tools` installs it")


def install_for_devices(venv, *requirements):
    """In a clean environment with the Python of GPU boxes and field terminals. Returns its interpreter."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    python = path if (path := PROJECT / "build/conda/bin/python3.12").exists() else "3.12"  # uv finds or fetches it
    subprocess.run([*uv, "venv", "--no-project", "--allow-existing", "--python", python, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--no-config", "--python", venv, *requirements], check=True)
    return venv / "bin" / "python"


def eventually(condition, pause=0.2, limit=90):
    """Its first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def snapshot(folder):
    return {path: file_sha256(path) for path in folder.rglob("*") if path.is_file()}


def add_settings(workspace, text):
    with (workspace / "soyops.yaml").open("a", encoding="utf-8") as file:
        file.write(f"\n{text}\n")


def blocking_rules(summary):
    return {rule["name"]: rule["outcome"] for rule in summary["gate"]["rules"] if rule["note"]}


def assert_same_boxes(found, expected, share, iou=0.9):
    """For runs whose arithmetic differs: a score near a threshold or a rival's may tip either way."""
    alike = (pairwise_iou(found, expected) > iou) & (found.class_ids[:, None] == expected.class_ids)
    assert min(alike.any(axis=0).mean(), alike.any(axis=1).mean()) >= share


@contextlib.contextmanager
def server(command, log, stop=None, **options):
    """In the background. Its whole process group ends with the block."""
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **options)

    def alive():
        assert process.poll() is None, log.read_text()[-3000:]
        return True

    process.log, process.alive = log.read_text, alive
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, stop or signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def started(folder, *arguments):
    command = [sys.executable, "-P", "-m", "soyops", *arguments]
    with tempfile.TemporaryDirectory() as scratch, server(command, Path(scratch, "log"), cwd=folder) as process:
        yield process


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def in_forks(work, count):
    """The exit codes of that many processes at once, each given its number."""
    processes = [multiprocessing.get_context("fork").Process(target=work, args=[number]) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(90)
        process.kill()
    return [process.exitcode for process in processes]


def unbroken_weights(root, folder):
    """What the workspace's settings give in one go."""
    from soyops.data.store import load_dataset
    from soyops.training.plan import plan_training
    from soyops.training.trainer import train
    from soyops.workspace.context import Context

    settings, dataset = Context.open(root).settings, load_dataset(root / "data")
    train(dataset, plan_training(dataset, settings.augmentation), settings.training, settings.suppression, folder)
    return (folder / "weights.safetensors").read_bytes()
