"""What training hands to export: weights as safetensors, and a record as JSON."""

from pathlib import Path

import safetensors.torch
from torch import Tensor

from soyops.files import write_atomically
from soyops.inference.bundle import WEIGHTS_FILE, Bundle
from soyops.models.catalogue import build_network
from soyops.models.network import Network
from soyops.training.record import TrainingRecord


def copy_weights(network: Network) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.state_dict().items()}


def save_checkpoint(folder: Path, weights: dict[str, Tensor], record: TrainingRecord) -> None:
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(weights))
    record.save(folder)


def bundled_network(bundle: Bundle) -> Network:
    manifest = bundle.manifest
    return load_network(bundle.folder, manifest.arch, manifest.backbone, len(manifest.classes))


def load_network(folder: Path, arch: str, backbone: str | None, class_count: int) -> Network:
    """From a checkpoint or a bundle."""
    network = build_network(arch, class_count, backbone)
    network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
    return network.eval()
