"""A pipeline's steps on stderr as they happen, with a progress bar for training."""

import sys
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from soyops.core.text import harmless

_LOG_SECONDS = 30


class PipelineDisplay:
    """Outside a terminal, the bar becomes a line now and then."""

    def __init__(self, quiet: bool = False) -> None:
        # The bar needs escape codes, so in a terminal it goes past the command line's guard on them.
        is_terminal = sys.__stderr__ and sys.__stderr__.isatty() and "ipykernel" not in sys.modules
        stream = sys.__stderr__ if is_terminal else sys.stderr
        self._console = Console(
            file=stream, quiet=quiet, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, status="", visible=False)
        self._started = self._logged = 0.0
        self._validation = ""
        self.reused: list[str] = []

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def __call__(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "started":
                self._started = self._logged = time.monotonic()
                self._validation = ""
                self._bar.remove_task(self._task)
                self._task = self._bar.add_task(harmless(event["step"]), total=None, status="")
            case "finished":
                self._bar.update(self._task, visible=False)
                self._console.print(harmless(f"{event['step']:<18} {time.monotonic() - self._started:.1f} s"))
            case "reused":
                self.reused.append(event["step"])
                self._console.print(harmless(f"{event['step']:<18} reused"))
            case "notice":
                self._console.print(harmless(f"  {event['message']}"))
            case "progress":
                self._show_training(event)

    def _show_training(self, event: dict[str, Any]) -> None:
        done, figures = event["share_done"], event["figures"]
        if "validation/map50" in figures:
            self._validation = f", validation mAP50 {figures['validation/map50']:.3f}"
        minutes, seconds = divmod(round(event["seconds"] * (1 - done) / max(done, 1e-9)), 60)
        status = f"{minutes}:{seconds:02} left, step {event['step']}{self._validation}"
        self._bar.update(self._task, total=1, completed=done, status=status)
        if self._bar.disable and (done == 1 or time.monotonic() - self._logged >= _LOG_SECONDS):
            self._logged = time.monotonic()
            self._console.print(f"  training {done:.0%}, {status}")
