"""What the benchmarks share."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soyops.registry import approval
from soyops.registry.client import Registry
from soyops.registry.version import Version
from soyops.workspace.context import Context

SOYOPS = [sys.executable, "-P", "-m", "soyops"]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)

# A process's peak memory starts from its parent's, so a small one starts the command.
_LAUNCHER = """
import os, sys, time
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
print(time.monotonic() - started, usage.ru_maxrss, file=open(sys.argv[1], "w"), flush=True)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # the peak of its largest process
    stdout: str

    @property
    def json(self) -> Any:
        """From the last line, since other tools also log to stdout."""
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def cost(self) -> dict[str, float]:
        return {"seconds": round(self.seconds, 2), "megabytes": round(self.megabytes)}


def measure(command: list[Any], folder: Path, exit_codes: tuple[int, ...] = (0,)) -> Measured:
    """A whole process, from its start to its end."""
    with tempfile.NamedTemporaryFile("r") as usage:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *map(str, command)]
        finished = subprocess.run(launch, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
        if finished.returncode not in exit_codes:
            sys.exit(f"{finished.stdout[-2000:]}\n{' '.join(launch[5:])} ended with {finished.returncode}.")
        seconds, peak = map(float, usage.read().split())
    return Measured(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), finished.stdout)


def quickest(command: list[Any], folder: Path, exit_codes: tuple[int, ...] = (0,), runs: int = 3) -> Measured:
    return min((measure(command, folder, exit_codes) for _ in range(runs)), key=lambda run: run.seconds)


def approved_copy(workspace: Path, scratch: Path) -> tuple[Path, Registry, Version]:
    """With version 1 as its champion, whatever the gate said."""
    root = shutil.copytree(workspace, scratch / "workspace", symlinks=True)
    registry = Context.open(root).registry
    version = registry.version(Context.open(root).settings.name, 1)
    approval.approve(registry, version, "a benchmark")
    return root, registry, version
