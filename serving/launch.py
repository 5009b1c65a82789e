"""Starting the service."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from soyops.core.errors import SoyOpsError
from soyops.core.files import STATE_FOLDER
from soyops.core.servers import require_free_port, resolve_host, watchdog, web_address
from soyops.serving.access import KEY_VARIABLE, require_key_beyond_loopback
from soyops.serving.options import ServiceOptions

_START_SECONDS = 120
_KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so none closes under a request
_GRACE_SECONDS = 20


def serve_command(host: str, port: int, options: ServiceOptions) -> tuple[list[str], dict[str, str]]:
    """The command and its environment."""
    require_key_beyond_loopback(resolve_host(host))
    require_free_port(resolve_host(host), port)
    # BentoML empties its folder of metrics as it starts, so two services must not share a home.
    environment = os.environ | options.as_environment() | {"BENTOML_HOME": str(options.state / f"bentoml-{port}")}
    arguments = {
        "--host": resolve_host(host),
        "--port": port,
        "--timeout-keep-alive": _KEEP_ALIVE_SECONDS,
        "--timeout-graceful-shutdown": _GRACE_SECONDS,
        "--working-dir": Path(__file__).parent / "page",  # it imports from here, so not from among users' files
    }
    command = [sys.executable, "-P", "-m", "bentoml", "serve", "soyops.serving.service:SoyOps"]
    return [*command, *(f"{key}={value}" for key, value in arguments.items())], environment


@contextlib.contextmanager
def running_service(root: Path, **options: Any) -> Iterator[httpx.Client]:
    """The service on a free loopback port until the block ends, and a client for it."""
    port = require_free_port("127.0.0.1", 0)
    command, environment = serve_command("127.0.0.1", port, ServiceOptions(workspace=root, **options))
    try:
        with running_server(command, environment, port, root / STATE_FOLDER / "service.log") as client:
            yield client
    finally:
        shutil.rmtree(environment["BENTOML_HOME"], ignore_errors=True)


@contextlib.contextmanager
def running_server(
    command: list[Any],
    environment: dict[str, str],
    port: int,
    log_path: Path,
    ready_path: str = "/readyz",
    host: str = "127.0.0.1",
) -> Iterator[httpx.Client]:
    headers = {b"Authorization": f"Bearer {key}".encode()} if (key := environment.get(KEY_VARIABLE)) else {}
    with (
        log_path.open("wb") as log,
        watchdog(environment) as marked,
        subprocess.Popen(command, env=marked, stdout=log, stderr=log) as process,
        httpx.Client(base_url=web_address(host, port), headers=headers, timeout=60, trust_env=False) as client,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(client, ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SoyOpsError(f"The service did not start. Its log is {log_path}")
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def _is_ready(client: httpx.Client, path: str) -> bool:
    try:
        return client.get(path).is_success
    except httpx.TransportError:
        return False
