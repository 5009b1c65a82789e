"""How many photos each step of a cluster's run downloads, and how quickly, from an S3 server that is far away.

python benchmarks/pod_data.py WORKSPACE

It starts SeaweedFS, so `weed` must be on the PATH, and its usual ports free. It then runs the training pipeline for one
step outside any workspace, as pods do.
"""

import argparse
import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import kfp.local

from soyops.core.images import find_photos
from soyops.core.servers import require_free_port
from soyops.core.text import table
from soyops.pipelines import kfp_internals
from soyops.pipelines.arguments import training_arguments
from soyops.pipelines.training import training_pipeline
from soyops.storage.services import store_at
from soyops.versioning.history import push
from soyops.versioning.remote_photos import RemotePhotos, lay_out_index
from soyops.versioning.versions import require_pin
from soyops.workspace.context import Context

_STORAGE, _PORT = "s3://soyops/benchmark", 8333


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[None]:
    require_free_port("127.0.0.1", _PORT)
    os.environ.update({name: secrets.token_hex(8) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")})
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_ENDPOINT_URL=f"http://127.0.0.1:{_PORT}")
    command = ["sh", str(Path(__file__).parents[1] / "infra/seaweedfs/start.sh"), str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True) as one:
        try:
            for _ in range(60):
                with contextlib.suppress(OSError):
                    store_at(_STORAGE).write("ready", b"1")
                    break
                time.sleep(1)
            yield
        finally:
            os.killpg(one.pid, signal.SIGKILL)


def delayed_endpoint(seconds: float) -> str:
    """A relay to the server, which holds each request back for that long."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while part := await reader.read(2**20):
                await asyncio.sleep(delay)
                writer.write(part)
                await writer.drain()

    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", _PORT)
        await asyncio.gather(copy(from_client, to_server, seconds), copy(from_server, to_client, 0))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def downloads_by_step(context: Context, scratch: Path) -> list[list[str]]:
    rows = []

    def run_task(full_command: list[str], env_vars: object) -> int:
        with tempfile.TemporaryDirectory(dir=scratch) as pod:
            tempfile.tempdir = pod
            exit_code = kfp_internals.execute(full_command)
            step = full_command[full_command.index("--function_to_execute") + 1].replace("_", "-")
            rows.append([step, str(len(find_photos(Path(pod))))])
        tempfile.tempdir = None
        return exit_code

    arguments = training_arguments(context.settings.changed({"training.budget": {"steps": 1}}, ""))
    os.environ.update(SOYOPS_STORAGE=_STORAGE, MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
    os.environ.update(SOYOPS_STATE=str(scratch / "state"))
    kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(scratch / "artifacts"))
    with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr), kfp_internals.local_tasks_run_by(run_task):
        training_pipeline(**arguments, data_pin=require_pin(context.folder), fingerprint="")
    return rows


def download_rates(pin: str, scratch: Path) -> list[list[str]]:
    lay_out_index(pin, f"{_STORAGE}/data", scratch / "index")
    rows = []
    for way in ("one at a time", "as a task does"):
        (folder := scratch / way).mkdir()
        remote, started = RemotePhotos(scratch / "index", folder), time.perf_counter()
        photos = remote.dataset.photos
        for part in [photos] if way == "as a task does" else ([photo] for photo in photos):
            remote.fetch_all(part)
        rows.append([way, str(len(photos)), f"{len(photos) / (time.perf_counter() - started):.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--latency-ms", type=float, default=30)
    parser.add_argument("--only-rates", action="store_true")
    options = parser.parse_args()
    context = Context.open(options.workspace)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as stored, seaweedfs(Path(stored)):
        push(context.folder, f"{_STORAGE}/data")
        if not options.only_rates:
            print(table(["Step", "Photos downloaded"], downloads_by_step(context, Path(scratch))))
        os.environ["AWS_ENDPOINT_URL"] = delayed_endpoint(options.latency_ms / 1000)
        print(table(["Fetched", "Photos", "A second"], download_rates(require_pin(context.folder), Path(scratch))))


if __name__ == "__main__":
    main()
