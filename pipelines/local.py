"""Running a pipeline on this machine with `kfp.local`."""

import contextlib
import hashlib
import io
import queue
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TextIO

from soyops.core.credentials import without_secrets
from soyops.core.errors import InputError, SoyOpsError, Stopped
from soyops.core.events import read_event
from soyops.core.files import STATE_FOLDER
from soyops.core.signals import on_stop
from soyops.pipelines.kfp_internals import local_tasks_run_by
from soyops.pipelines.task_process import TaskProcess
from soyops.workspace.context import Context
from soyops.workspace.settings import Settings

OnEvent = Callable[[dict[str, Any]], None]
_REUSED = re.compile(r"Task (\S+) cache hit")


class LocalRunner:
    """Open it early: its first task process gets ready in the background."""

    def __init__(self, context: Context) -> None:
        if sys.platform == "win32":
            raise InputError("Kubeflow's local runner does not support Windows. Run pipelines in WSL2.")
        self._context, self._root, self._stopped = context, context.folder, False
        self._started = [TaskProcess(self._root)]
        self._idle = queue.SimpleQueue[TaskProcess]()
        self._idle.put(self._started[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.close()

    def shareable(self, settings: Settings, trains_afresh: bool = True) -> Settings:
        return settings

    def run(self, pipeline: Callable[..., Any], arguments: dict[str, Any], on_event: OnEvent) -> Any:
        """The pipeline's outputs. Kubeflow's own output goes to a log in the workspace."""
        import kfp.local

        from soyops.pipelines.arguments import share_data

        share_data(self._context, arguments)

        folder = self._root / STATE_FOLDER / "pipeline"
        # The cache names files by their absolute paths, so a copied workspace must not use the original's.
        cache = folder / f"cache-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]}"
        log_path = self._root / STATE_FOLDER / "pipeline.log"
        with (
            self._context.pipelines_lock().read_lock(),
            log_path.open("w", 1, "utf-8") as log,
            warnings.catch_warnings(),
        ):
            folder.mkdir(exist_ok=True)
            warnings.filterwarnings("ignore", module="kfp")
            listener = _Listener(log, on_event)
            runner = kfp.local.SubprocessRunner(use_venv=False)
            kfp.local.init(runner, pipeline_root=str(folder), enable_caching=True, cache_root=str(cache))
            try:
                with contextlib.redirect_stdout(listener), local_tasks_run_by(self._run_task), on_stop(self._stop):
                    return pipeline(**arguments).outputs
            except RuntimeError as error:
                if self._stopped:
                    raise Stopped from None
                raise listener.failure(error, log_path) from None

    def _stop(self) -> None:
        self._stopped = True
        for process in self._started:
            process.stop()

    def _run_task(self, full_command: list[str], env_vars: object = None) -> int:
        if self._stopped:
            return 1
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            self._started.append(process := TaskProcess(self._root))
        exit_code = process.run(full_command)
        if not exit_code:  # after a failure its state is unknown
            self._idle.put(process)
        return exit_code


class _Listener(io.TextIOBase):
    def __init__(self, log: TextIO, on_event: OnEvent) -> None:
        self._log = log
        self._on_event = on_event
        self._partial_line = ""
        self._running: str | None = None
        self._failed: dict[str, Any] | None = None

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):  # a full disk must not hide its own message
            self._log.write(without_secrets(text))
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            if event := read_event(line):
                if event["kind"] == "failed":
                    self._failed = self._failed or event  # the first is the cause of the others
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
