"""The checks of `soyops doctor`. Each really uses what it checks."""

import importlib.metadata
import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from soyops.core.credentials import without_secrets
from soyops.core.errors import SoyOpsError, explain
from soyops.workspace.context import Context

_LEAST_FREE_BYTES = 1e9
_BAD_KEY = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may list, read, write and delete there."
_NO_ANSWER = "Check AWS_ENDPOINT_URL, and that the S3 server is running."
_S3_REMEDIES = {
    "NoSuchBucket": "Make the bucket, or fix its name in services.storage.",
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


def examine(open_context: Callable[[], Context], more: dict[str, Callable[[Context], str]]) -> list[Finding]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    if not (settings := _finding("Settings", lambda: _settings(open_context()))).ok:
        return [settings]
    context, findings = open_context(), [settings]
    checks = {"Storage": _storage, "MLflow": _mlflow, "Data": _data, "Disk": _disk, "GPU": _gpu}
    for name, check in (checks | {"Backbone": _backbone, "Runtimes": _runtimes} | more).items():
        if name != "Data" or findings[1].ok:  # without the storage, the data fails for the same cause
            findings.append(_finding(name, partial(check, context)))
    return findings


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, without_secrets(check()))
    except _Fault as fault:
        return Finding(name, False, *map(without_secrets, fault.args))
    except Exception as error:
        return Finding(
            name, False, "see below" if isinstance(error, SoyOpsError) else type(error).__name__, explain(error)[0]
        )


def _settings(context: Context) -> str:
    place = f"the workspace {context.root}" if context.root else "no workspace here, so the defaults"
    return f"{place}, with shared storage" if context.services.storage else place


def _storage(context: Context) -> str:
    if not (url := context.services.storage):
        if context.services.mlflow:
            return "not shared, so approvals on two machines are not kept apart; set services.storage"
        return "the workspace's own folder"
    key = f"doctor/{uuid.uuid4().hex}"
    try:
        store = context.store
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


def _mlflow(context: Context) -> str:
    from soyops.registry.connection import diagnose

    if not (uri := context.services.mlflow) and not context.root:
        return "none; `soyops init` makes a workspace with its own"
    try:
        return f"{uri or 'the workspace’s own'}, with the models: {', '.join(context.registry.names()) or 'none yet'}"
    except Exception as error:
        if fault := diagnose(error):
            raise _Fault(f"{uri} {fault[0]}", fault[1]) from None
        raise


def _data(context: Context) -> str:
    from soyops.versioning import dvc_internals, versions

    if not (root := context.root) or not versions.read_pin(root):
        return "none yet"
    version = versions.pin_hash(versions.current_pin(root))
    with dvc_internals.open_repo(root, context.services.data_remote) as repo:
        if not dvc_internals.has_remote(repo):
            return f"version {version[:8]}, with no DVC remote"
        pushed = dvc_internals.remote_has(repo, version)
    return f"version {version[:8]}, {'on the DVC remote' if pushed else 'not yet on the DVC remote'}"


def _disk(context: Context) -> str:
    free = shutil.disk_usage(context.root or ".").free
    if free < _LEAST_FREE_BYTES:
        raise _Fault(f"{free / 1e9:.1f} GB free", "Make room. .soyops/pipeline is safe to delete.")
    return f"{free / 1e9:.0f} GB free"


def _gpu(context: Context) -> str:
    if not any(importlib.metadata.distributions(name="torch")):
        return "PyTorch is not installed, so this machine only predicts and serves"
    import torch

    from soyops.training.hardware import choose_device, gpu_fault

    if fault := gpu_fault():
        raise _Fault("it cannot be used", fault)
    if choose_device(context.settings.training).type == "cuda":
        return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
    return "none is used, so training runs on the CPU"


def _backbone(context: Context) -> str:
    if not context.root:
        return "none is needed outside a workspace"
    training = context.settings.training
    return (
        f"the weights of {training.chosen_backbone} are here"
        if context.backbone_weights(training)
        else "none is needed"
    )


def _runtimes(context: Context) -> str:
    from soyops.inference.runtimes import default_engine, supported_precisions

    engine = default_engine()
    importlib.import_module(engine)
    return f"{engine}, in {', '.join(supported_precisions(engine))}"
