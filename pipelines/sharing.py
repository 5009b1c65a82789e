"""Putting a run's data where other machines find it."""

from pathlib import Path
from typing import Any

from soyops.workspace import find_services


def shared_data_arguments(root: Path, arguments: dict[str, Any]) -> dict[str, str]:
    """With shared storage the data is pushed first, so that no model names a version that others cannot have."""
    from soyops.data.history import push
    from soyops.data.versions import read_pin

    if not (remote := find_services(root).data_remote) or "fingerprint" not in arguments:
        return {}
    if read_pin(root):
        push(root, remote)
    return {"data_remote": remote}
