"""Running a pipeline on this machine with `kfp.local`."""

import contextlib
import io
import re
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import kfp.local
from kfp.local import logging_utils, subprocess_task_handler

from soyops.errors import InputError, SoyOpsError
from soyops.events import read_event
from soyops.workspace import STATE_FOLDER

OnEvent = Callable[[dict[str, Any]], None]
_REUSED = re.compile(r"Task (\S+) cache hit")


def require_shell() -> None:
    if sys.platform == "win32":
        raise InputError("Kubeflow starts its tasks through sh, so on Windows pipelines need WSL2. Run this there.")


def run_locally(pipeline: Callable[..., Any], arguments: dict[str, Any], root: Path, on_event: OnEvent) -> Any:
    """The pipeline's outputs. Kubeflow's own output goes to a log in the workspace."""
    folder = root / STATE_FOLDER / "pipeline"
    folder.mkdir(parents=True, exist_ok=True)
    log_path = root / STATE_FOLDER / "pipeline.log"
    subprocess_task_handler.replace_python_executable = _name_the_interpreter
    with log_path.open("w", 1, "utf-8") as log, contextlib.chdir(root), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="kfp")
        listener = _Listener(log, on_event)
        kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(folder), enable_caching=True)
        try:
            # kfp logs a reused task outside its own logging context, so ours is around the whole run.
            with contextlib.redirect_stdout(listener), logging_utils.local_logger_context():
                return pipeline(**arguments).outputs
        except RuntimeError as error:
            raise listener.failure(error, log_path) from None


def _name_the_interpreter(full_command: list[str], new_executable: str) -> list[str]:
    """kfp replaces `python3` in every argument, users' paths too, and does not quote the interpreter's path."""
    launch = "python3 -m kfp.dsl.executor_main"
    # -P keeps the workspace's own files from shadowing installed modules.
    ours = f"{shlex.quote(new_executable)} -P -m kfp.dsl.executor_main"
    script = next(index for index, part in enumerate(full_command) if launch in part)
    return [part.replace(launch, ours) if index == script else part for index, part in enumerate(full_command)]


class _Listener(io.TextIOBase):
    def __init__(self, log: TextIO, on_event: OnEvent) -> None:
        self._log = log
        self._on_event = on_event
        self._partial_line = ""
        self._running: str | None = None
        self._failed: dict[str, Any] | None = None

    def write(self, text: str) -> int:
        self._log.write(text)
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            if event := read_event(line):
                if event["kind"] == "failed":
                    self._failed = event
                elif event["kind"] in ("started", "finished"):
                    self._running = event["step"] if event["kind"] == "started" else None
                self._on_event(event)
            elif reused := _REUSED.search(line):
                self._on_event({"kind": "reused", "step": reused[1]})
        return len(text)

    def failure(self, error: RuntimeError, log_path: Path) -> SoyOpsError:
        if self._failed and self._failed["exit_code"] == InputError.exit_code:
            return InputError(self._failed["message"])
        if self._failed:
            cause = f"The step {self._running} failed. {self._failed['message']}"
        elif self._running:
            cause = f"The step {self._running} was killed, most often for lack of memory."
        else:
            last = [line.strip() for line in log_path.read_text("utf-8").splitlines() if "Error" in line]
            cause = f"A step could not start. {last[-1] if last else error}"
        return SoyOpsError(f"{cause}\nThe whole log is in {log_path}")
