import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal

import httpx
import psutil
import pytest
from harness import QUICK_TRAINING, add_settings, eventually, free_ports, in_forks, started, unbroken_weights
from mlflow import MlflowClient

from soyops.cli.options import parse_assignments
from soyops.core.errors import GateError, InputError, explain
from soyops.core.servers import require_free_port
from soyops.data.settings import DataSettings
from soyops.registry import approval
from soyops.registry.connection import Connection
from soyops.storage.base import FolderStore
from soyops.training.checkpoints import CheckpointStore
from soyops.versioning.versions import current_pin
from soyops.workflows.add_data import add_source
from soyops.workflows.register import publish_verdict, register
from soyops.workspace.context import Context
from soyops.workspace.studies import Study


def test_stopped_and_killed_again_and_again_a_run_ends_as_an_unbroken_one(trays, tmp_path):
    root = Context.create(tmp_path / "pods").root
    add_settings(root, QUICK_TRAINING)
    add_source(root, trays, DataSettings())
    (log := root / ".soyops" / "pipeline.log").touch()

    def run_until(sign, stop):
        log.write_text("")
        with started(root, "run") as process:
            eventually(lambda: sign in log.read_text() or not process.alive(), pause=0.02)
            stop(process)
            return process.wait(), process.log()

    def kill(process):
        os.killpg(process.pid, signal.SIGKILL)

    code, said = run_until('"step": 20,', lambda process: process.terminate())
    assert (code, "The same command goes on" in said) == (1, True), said
    assert "Going on from the checkpoint of step" in run_until('"step": 40,', kill)[1]
    assert "Going on from the checkpoint of step" in run_until('"started", "step": "export-model"', kill)[1]
    registry = Context.open(root).registry
    assert registry.versions("pods") == []

    with started(root, "run") as one, started(root, "run") as other:
        assert (one.wait(), other.wait()) == (3, 3), one.log() + other.log()
    (version,) = registry.versions("pods")
    (run,) = registry.client.search_runs([registry.connection.experiment_id("pods")])
    assert (run.info.run_id, run.info.status) == (version.run_id, "FINISHED")
    steps = [point.step for point in registry.client.get_metric_history(version.run_id, "loss/box")]
    assert (len(steps), {20, 40, 60} - set(steps)) == (len(set(steps)), set())
    assert (registry.bundle(version).folder / "weights.safetensors").read_bytes() == unbroken_weights(root, tmp_path)
    assert not list((root / ".soyops" / "checkpoints").iterdir())


def killed_at_write(number):
    """In a forked process: it dies just before its Nth change to the registry."""
    count = itertools.count()

    def dying(write):
        def written(*arguments, **options):
            if next(count) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments, **options)

        return written

    Connection.upload = dying(Connection.upload)
    for name in dir(MlflowClient):
        if name.startswith(("create_", "set_", "update_", "delete_")):
            setattr(MlflowClient, name, dying(getattr(MlflowClient, name)))


def test_a_kill_at_any_change_to_the_registry_leaves_nothing_half_made(workspace, judged_version, tmp_path):
    registry = Context.open(workspace).registry
    first, judged = registry.version("pods", 1), judged_version(0.3)
    checkpoint, database = registry.download(first, "training"), workspace / ".soyops" / "mlflow.db"
    before = database.read_bytes()

    def register_and_approve():
        registry = Context.open(workspace).registry
        version, _ = register(registry, "pods", judged, checkpoint, first.data_pin)
        approval.approve(registry, version, "a test")
        return version

    for number in itertools.count():
        database.write_bytes(before)
        (code,) = in_forks(lambda _: (killed_at_write(number), register_and_approve()), 1)  # noqa: B023
        for version in registry.versions("pods"):
            assert (registry.bundle(version).sha256, bool(version.data_pin)) == (version.verdict.bundle_hash, True)
        assert registry.state("pods").history in ([], [2])
        assert (register_and_approve().number, registry.state("pods").history) == (2, [2])
        if code != -signal.SIGKILL:
            break
    assert (code, number > 4) == (0, True)
    assert "pods:2" in publish_verdict(registry, registry.version("pods", 2), judged)


def test_of_two_approvals_at_once_the_later_must_be_gated_again(workspace, add_version):
    assert add_version(0.3).verdict.passed

    def approve(number):
        registry = Context.open(workspace).registry
        try:
            approval.approve(registry, registry.version("pods", number + 1))
        except GateError as error:
            os._exit(3 if "soyops models gate" in str(error) else 1)

    codes, registry = in_forks(approve, 2), Context.open(workspace).registry
    assert sorted(codes) == [0, 3]
    assert registry.state("pods").history == [registry.champion("pods").number] == [codes.index(0) + 1]


def test_a_full_disk_damages_neither_the_data_nor_the_registry(workspace, judged_version, field_trays, trays, tmp_path):
    more = shutil.copytree(trays, tmp_path / "more")
    (more / "images" / "tray_0001.jpg").write_bytes(next(iter(field_trays)).read_bytes() + bytes(4_000_000))
    pin, judged, registry = current_pin(workspace), judged_version(0.3), Context.open(workspace).registry
    checkpoint = registry.download(registry.version("pods", 1), "training")

    def with_no_room(registers):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000,) * 2)
        os.environ["DVC_SITE_CACHE_DIR"] = str(tmp_path / "dvc")
        try:
            if registers:
                register(Context.open(workspace).registry, "pods", judged, checkpoint, pin)
            else:
                add_source(workspace, more, DataSettings())
        except Exception as error:
            print(explain(error)[0], flush=True)
            os._exit(7 if "The disk is full" in explain(error)[0] else 1)

    assert in_forks(with_no_room, 2) == [7, 7]
    assert (current_pin(workspace), len(registry.versions("pods"))) == (pin, 1)
    assert add_source(workspace, more, DataSettings()).added == 1


def test_a_corrupt_checkpoint_is_passed_over_for_a_whole_one(tmp_path):
    notices, local, shared = [], FolderStore(tmp_path / "local"), FolderStore(tmp_path / "shared")
    checkpoints = CheckpointStore("key", local, shared, notices.append)
    checkpoints.write(20, b"older")
    checkpoints.flush()
    CheckpointStore("key", local, None, notices.append).write(300, b"newer")
    assert checkpoints.read() == b"newer"
    local.write("checkpoints/key.state", local.read("checkpoints/key.state")[:-1] + b"!")
    assert (checkpoints.read(), "does not match its hash" in notices[0]) == (b"older", True)


@pytest.mark.parametrize(("command", "path"), [("serve", "/livez"), ("ui", "/health")])
def test_a_killed_server_takes_its_workers_with_it_and_frees_its_port(command, path, workspace):
    (port,) = free_ports(1)

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False).is_success

    with started(workspace, command, "--port", port) as process:
        eventually(lambda: process.alive() and answers())
        workers = psutil.Process(process.pid).children(recursive=True)
        assert any(one.laddr and one.laddr.port == port for worker in workers for one in worker.net_connections("tcp"))
        process.kill()
        eventually(lambda: not any(map(is_running, workers)))
        assert require_free_port("127.0.0.1", port) == port


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "text",
    [
        "name: " + "[" * 5000 + "]" * 5000,
        "data: {expectations: [{type: t, kwargs: " + "{a: " * 200 + "1" + "}" * 200 + "}]}",
        "data: &again {expectations: [*again]}",
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)),
    ],
    ids=["past the parser's depth", "deep", "endless", "vast"],
)
def test_yaml_past_the_limits_is_refused_wherever_it_is_read(text, tmp_path):
    (path := tmp_path / "soyops.yaml").write_text(text)
    for read in (
        lambda: Context.open(tmp_path),
        lambda: Study.find(str(path)),
        lambda: parse_assignments([f"data={text}"]),
    ):
        with pytest.raises(InputError, match="nests over 32 levels"):
            read()


def test_a_link_to_itself_and_a_read_only_disk_get_a_cause_and_a_remedy(tmp_path):
    (link := tmp_path / "link").symlink_to(link)
    with pytest.raises(OSError, match="levels") as caught:
        link.read_bytes()
    message, exit_code = explain(caught.value)
    assert (message.startswith(f"{link}: "), "points back to itself" in message, exit_code) == (True, True, 2)
    assert "work in a copy" in explain(OSError(errno.EROFS, os.strerror(errno.EROFS), "data.dvc"))[0]
