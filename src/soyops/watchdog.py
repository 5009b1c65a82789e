"""Ending a server's workers when the server itself is killed, so that none of them keeps its port."""

import contextlib
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping
from typing import NoReturn

from soyops.signals import wait_until_orphaned

_VARIABLE = "SOYOPS_SERVER"
_GRACE_SECONDS = 5


def become_server(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process with the command. Its workers are known by a mark in the environment that they inherit."""
    mark, silent = uuid.uuid4().hex, subprocess.DEVNULL
    watchdog = [sys.executable, "-P", "-m", __name__, str(os.getpid()), mark]
    subprocess.Popen(watchdog, stdin=silent, stdout=silent, stderr=silent, start_new_session=True)
    os.execve(command[0], command, {**environment, _VARIABLE: mark})


def _end_workers(mark: str) -> None:
    import psutil

    workers = [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(_VARIABLE) == mark]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                end(worker)
        workers = psutil.wait_procs(workers, _GRACE_SECONDS)[1]


if __name__ == "__main__":
    wait_until_orphaned(int(sys.argv[1]))
    _end_workers(sys.argv[2])
