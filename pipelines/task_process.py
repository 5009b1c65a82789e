"""A process that runs one Kubeflow task after another, so that they import torch and MLflow once between them."""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

from soyops.core.signals import wait_until_orphaned
from soyops.pipelines.kfp_internals import EXECUTOR, execute

_ENDED = "soyops-task-ended "
# Loaded until the first task comes, while the data is still being added. Every run needs the first three.
_SLOW_IMPORTS = (
    EXECUTOR,
    "soyops.workflows.register",
    "mlflow.store.tracking.sqlalchemy_store",
    "great_expectations",
    "torch",
    "timm",
)


class TaskProcess:
    def __init__(self, root: Path) -> None:
        # -P keeps the workspace's own files from shadowing installed modules.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            cwd=root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def run(self, command: list[str]) -> int:
        """Prints the task's output, and returns its exit code."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):  # it has died, and its output says why
            print(json.dumps(command), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith(_ENDED):
                return int(line.removeprefix(_ENDED))
            print(line, end="")
        return self._process.wait() or 1

    def stop(self) -> None:
        """Training first saves a checkpoint."""
        self._process.terminate()

    def close(self) -> None:
        self.stop()
        self._process.communicate()


def _stop_when_orphaned(parent: int) -> None:
    wait_until_orphaned(parent)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_stop_when_orphaned, args=[os.getppid()], daemon=True).start()
    gc.set_threshold(100_000)
    with os.fdopen(os.dup(0)) as commands:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a task must not read the next one's command
        for module in _SLOW_IMPORTS:
            if not select.select([commands], [], [], 0)[0]:
                importlib.import_module(module)
        for line in commands:
            print(f"\n{_ENDED}{execute(json.loads(line))}", flush=True)


if __name__ == "__main__":
    _serve()
