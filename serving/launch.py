"""Starting the service."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from soyops.errors import SoyOpsError
from soyops.ports import require_free_port, resolve_host
from soyops.serving.access import KEY_VARIABLE, require_key_beyond_loopback
from soyops.workspace import STATE_FOLDER, find_root

WORKSPACE_VARIABLE = "SOYOPS_WORKSPACE"
_START_SECONDS = 120


def serve_command(host: str, port: int, root: Path | None = None) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. With MLFLOW_TRACKING_URI set, no workspace is needed."""
    require_key_beyond_loopback(resolve_host(host))
    require_free_port(resolve_host(host), port)
    environment = dict(os.environ)
    if not environment.get("MLFLOW_TRACKING_URI"):
        root = root or find_root()
        environment[WORKSPACE_VARIABLE] = str(root)
        environment.setdefault("BENTOML_HOME", str(root / STATE_FOLDER / "bentoml"))
    arguments = ["soyops.serving.service:SoyOps", "--host", resolve_host(host), "--port", str(port)]
    # BentoML imports from its working folder, so that is not left to be one that holds users' files.
    return [
        sys.executable,
        "-P",
        "-m",
        "bentoml",
        "serve",
        *arguments,
        "--working-dir",
        str(Path(__file__).parent),
    ], environment


@contextlib.contextmanager
def running_service(root: Path) -> Iterator[httpx.Client]:
    """The service on a free loopback port until the block ends, and a client for it."""
    port = require_free_port("127.0.0.1", 0)
    command, environment = serve_command("127.0.0.1", port, root)
    headers = {"Authorization": f"Bearer {key}"} if (key := environment.get(KEY_VARIABLE)) else {}
    log_path = root / STATE_FOLDER / "service.log"
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False) as client,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(client):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SoyOpsError(f"The service did not start. Its log is {log_path}")
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False
