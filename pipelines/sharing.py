"""Putting a run's data where other machines find it."""

from pathlib import Path
from typing import Any

from soyops.workspace import find_services


def share_data(root: Path, arguments: dict[str, Any]) -> None:
    """Before a run that trains, so that no model names a data version that others cannot have."""
    from soyops.data.history import push
    from soyops.data.versions import read_pin

    if "fingerprint" in arguments and find_services(root).storage and read_pin(root):
        push(root)
