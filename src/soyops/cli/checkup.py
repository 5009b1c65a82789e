"""The checks of `soyops doctor`. Each really uses what it checks."""

import importlib.metadata
import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from soyops.credentials import without_secrets
from soyops.errors import SoyOpsError, explain
from soyops.workspace import find_services, find_settings, find_store, nearest_root

_LEAST_FREE_BYTES = 1e9
_BAD_KEY = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may list, read, write and delete there."
_NO_ANSWER = "Check AWS_ENDPOINT_URL, and that the S3 server is running."
_S3_REMEDIES = {
    "NoSuchBucket": "Make the bucket, or mend its name in services.storage.",
    "NoCredentialsError": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied", "ExpiredToken"), _BAD_KEY),
    **dict.fromkeys(("EndpointConnectionError", "ConnectTimeoutError", "ReadTimeoutError"), _NO_ANSWER),
}


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    remedy: str = ""


class _Fault(Exception):
    """What was found, and the remedy."""


def examine(host: str | None) -> list[Finding]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    if not (settings := _finding("Settings", _settings)).ok:
        return [settings]
    findings = [settings, _finding("Storage", _storage), _finding("MLflow", _mlflow)]
    if findings[1].ok:  # otherwise it fails for the same cause
        findings.append(_finding("Data", _data))
    checks = {"Disk": _disk, "GPU": _gpu, "Backbone": _backbone, "Runtimes": _runtimes}
    checks |= {"Kubeflow": lambda: _kubeflow(host)} if host else {}
    return findings + [_finding(name, check) for name, check in checks.items()]


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, without_secrets(check()))
    except _Fault as fault:
        return Finding(name, False, *map(without_secrets, fault.args))
    except Exception as error:
        return Finding(
            name, False, "see below" if isinstance(error, SoyOpsError) else type(error).__name__, explain(error)[0]
        )


def _settings() -> str:
    find_services()
    return f"the workspace {root}" if (root := nearest_root()) else "no workspace here, so the defaults"


def _storage() -> str:
    if not (url := find_services().storage):
        if find_services().mlflow:
            return "not shared, so approvals on two machines are not kept apart; set services.storage"
        return "the workspace's own folder"
    key = f"doctor/{uuid.uuid4().hex}"
    try:
        store = find_store()
        outcomes = (
            store.create(key, b"first"),
            store.create(key, b"second"),
            store.read(key),
            len(store.list("doctor")) > 0,
        )
        store.delete(key)
    except OSError as error:
        code = str(getattr(error, "code", error.strerror))
        raise _Fault(f"{url}: {code}", _S3_REMEDIES.get(code, f"{_NO_ANSWER} {_BAD_KEY}")) from None
    if outcomes != (True, False, b"first", True):
        raise _Fault(
            f"{url} ignores If-None-Match", "Locks and reviews need conditional writes. Upgrade the S3 server."
        )
    return f"{url} can be listed, read and written, also conditionally"


def _mlflow() -> str:
    from mlflow.exceptions import MlflowException

    from soyops.registry.store import Registry

    if not (uri := find_services().mlflow) and not nearest_root():
        return "none; `soyops init` makes a workspace with its own"
    try:
        return f"{uri or 'the workspace’s own'}, with the models: {', '.join(Registry.open().names()) or 'none yet'}"
    except MlflowException as error:
        if "Invalid Host header" in str(error):
            raise _Fault(f"{uri} refuses that name", "Add it to the server's MLFLOW_SERVER_ALLOWED_HOSTS.") from None
        if error.error_code in ("UNAUTHENTICATED", "PERMISSION_DENIED") or "code 401" in str(error):
            raise _Fault(
                f"{uri} refuses the login", "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            ) from None
        remedy = "Check services.mlflow or MLFLOW_TRACKING_URI, and that the server and its database are running."
        raise _Fault(f"{uri} does not answer", remedy) from None


def _data() -> str:
    from soyops.data import objects, versions

    if not (root := nearest_root()) or not versions.read_pin(root):
        return "none yet"
    version = versions.pin_hash(versions.current_pin(root))
    with objects.open_repo(root) as repo:
        if not objects.has_remote(repo):
            return f"version {version[:8]}, with no DVC remote"
        pushed = repo.cloud.get_remote_odb().exists(version)
    return f"version {version[:8]}, {'on the DVC remote' if pushed else 'not yet on the DVC remote'}"


def _disk() -> str:
    free = shutil.disk_usage(nearest_root() or ".").free
    if free < _LEAST_FREE_BYTES:
        raise _Fault(f"{free / 1e9:.1f} GB free", "Make room. .soyops/pipeline is safe to delete.")
    return f"{free / 1e9:.0f} GB free"


def _gpu() -> str:
    if not any(importlib.metadata.distributions(name="torch")):
        return "PyTorch is not installed, so this machine only predicts and serves"
    import torch

    from soyops.training.hardware import choose_device, gpu_fault

    if fault := gpu_fault():
        raise _Fault("it cannot be used", fault)
    if choose_device(find_settings().training).type == "cuda":
        return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
    return "none is used, so training runs on the CPU"


def _backbone() -> str:
    import contextlib

    from soyops.training.pretrained import find_backbone_weights

    if not (root := nearest_root()):
        return "none is needed outside a workspace"
    with contextlib.chdir(root):
        training = find_settings().training
        return (
            f"the weights of {training.chosen_backbone} are here"
            if find_backbone_weights(training)
            else "none is needed"
        )


def _runtimes() -> str:
    from soyops.inference.runtimes import default_engine, supported_precisions

    engine = default_engine()
    importlib.import_module(engine)
    return f"{engine}, in {', '.join(supported_precisions(engine))}"


def _kubeflow(host: str) -> str:
    from soyops.pipelines.remote import ClusterRunner
    from soyops.workspace import Workspace

    ClusterRunner(Workspace.find(), host)
    return f"{host} takes the login"
