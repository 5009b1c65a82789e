"""The servers that SoyOps starts: their addresses, and ending their workers when they are killed."""

import contextlib
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator, Mapping
from typing import NoReturn

from soyops.core.errors import InputError
from soyops.core.signals import wait_until_orphaned

_VARIABLE = "SOYOPS_SERVER"
_GRACE_SECONDS = 5


def resolve_host(host: str) -> str:
    try:
        return host if ":" in host else socket.gethostbyname(host)
    except OSError:
        raise InputError(f"{host} is not an address of this machine. Give one, such as 127.0.0.1.") from None


def require_free_port(address: str, port: int) -> int:
    """Port 0 finds any free one."""
    try:
        with socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        ) as held:
            return held.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"Cannot listen on {address} port {port} ({cause}). Choose another with --port.") from None


def web_address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextlib.contextmanager
def watchdog(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Gives the environment a mark. If this process dies within the block, every process with that mark is ended."""
    mark, silent = uuid.uuid4().hex, subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), mark]
    with subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, start_new_session=True) as process:
        try:
            yield {**environment, _VARIABLE: mark}
        finally:
            process.kill()


def become_server(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process with the command."""
    with watchdog(environment) as marked:
        os.execve(command[0], command, marked)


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
