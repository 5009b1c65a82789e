"""Every architecture, by name."""

from pathlib import Path

from soyops.errors import InputError
from soyops.models.network import Network
from soyops.models.sprout import sprout


def build_network(arch: str, class_count: int, backbone: str, backbone_weights: Path | None = None) -> Network:
    if arch != "sprout":
        raise InputError(f"There is no architecture called {arch}. Choose sprout.")
    return sprout(class_count, backbone, backbone_weights)
