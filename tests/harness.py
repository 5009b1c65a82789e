"""Driving the product as a user does."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from soyops.boxes import pairwise_iou
from soyops.files import file_sha256

TRAINED_STEPS = 260
POD_ROLES = {"seeds": {"1-seed": 1, "2-seed": 2, "3-seed": 3, "4-seed": 4}}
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


def program(name):
    if found := shutil.which(name) or shutil.which(name, path=PROJECT / "build/tools/usr/bin"):
        return found
    stop = pytest.fail if os.environ.get("SOYOPS_REQUIRE_TOOLS") else pytest.skip
    return stop(f"{name} is not installed; `make tools` installs it")


def eventually(condition):
    """Its first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return value


def snapshot(folder):
    return {path: file_sha256(path) for path in folder.rglob("*") if path.is_file()}


def add_settings(workspace, text):
    with (workspace / "soyops.yaml").open("a", encoding="utf-8") as file:
        file.write(f"\n{text}\n")


def blocking_rules(summary):
    return {rule["name"]: rule["outcome"] for rule in summary["gate"]["rules"] if rule["note"]}


def assert_same_boxes(found, expected, share):
    """For runs whose arithmetic differs: a score near a threshold or a rival's may tip either way."""
    alike = (pairwise_iou(found, expected) > 0.9) & (found.class_ids[:, None] == expected.class_ids)
    assert min(alike.any(axis=0).mean(), alike.any(axis=1).mean()) >= share


@contextlib.contextmanager
def started(folder, *arguments, env=None, launcher=()):
    """A command in the background, with its stderr in `process.log`. Its whole process group ends with the block."""
    command = [sys.executable, "-P", "-m", *launcher, "soyops", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)
        process.log = Path(log.name).read_text
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
