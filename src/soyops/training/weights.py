"""Saving a trained network, loading it, and starting from another model's weights."""

import math
from pathlib import Path

import safetensors.torch
from torch import Tensor

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.inference.bundle import WEIGHTS_FILE, Bundle
from soyops.models.catalogue import build_network
from soyops.models.network import Network
from soyops.training.record import TrainingRecord

_MASK_HEAD = "mask_head."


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
    weights = safetensors.torch.load_file(folder / WEIGHTS_FILE)
    network = build_network(arch, class_count, backbone, outlines=any(name.startswith(_MASK_HEAD) for name in weights))
    network.load_state_dict(weights)
    return network.eval()


def load_pretrained_detector(network: Network, class_count: int, path: Path) -> None:
    """Its last row scores "any object". Every class starts from that row, with an equal share of the score."""
    # Either may lack the mask head.
    weights = {name: tensor for name, tensor in network.state_dict().items() if name.startswith(_MASK_HEAD)} | {
        name: tensor
        for name, tensor in safetensors.torch.load_file(path).items()
        if network.mask_head or not name.startswith(_MASK_HEAD)
    }
    for layer in network.head.class_layers:
        rows = [*range(layer.leading_rows), *[layer.leading_rows] * class_count]
        for part in ("weight", "bias"):
            weights[f"head.{layer.name}.{part}"] = weights[f"head.{layer.name}.{part}"][rows]
        weights[f"head.{layer.name}.bias"][layer.leading_rows :] -= math.log(class_count)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(
            f"{path} holds a detector of another architecture or backbone. Set training.backbone_weights to imagenet."
        ) from None


def load_matching_weights(network: Network, classes: tuple[str, ...], parent: Bundle) -> str:
    """Matches layers by name and shape, and classes by label. Returns what it loaded, in words."""
    theirs, their_classes = safetensors.torch.load_file(parent.folder / WEIGHTS_FILE), parent.manifest.classes
    ours = network.state_dict()  # its tensors are the network's own
    shared = [name for name in classes if name in their_classes]
    class_tensors = {
        f"head.{layer.name}.{part}": layer for layer in network.head.class_layers for part in ("weight", "bias")
    }
    # A norm's statistics and a bias mean nothing without the convolution that they belong to.
    misfits = {_block(name) for name in ours if name not in class_tensors and _shape(theirs, name) != ours[name].shape}
    loaded = []
    for name, tensor in ours.items():
        if name not in theirs or _block(name) in misfits:
            continue
        if layer := class_tensors.get(name):
            if _shape(theirs, name.rpartition(".")[0] + ".weight")[1:] != ours[f"head.{layer.name}.weight"].shape[1:]:
                continue
            for row, their_row in zip(layer.rows(classes, shared), layer.rows(their_classes, shared), strict=True):
                tensor[row] = theirs[name][their_row]
        else:
            tensor.copy_(theirs[name])
        loaded.append(name)

    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    if not any(name in sizes and name.startswith("body.") for name in loaded):
        raise InputError(
            f"No layer of the starting model, a {parent.manifest.arch}, fits this network. "
            f"Set training.arch to {parent.manifest.arch}, or name it as training.teacher to learn from it."
        )
    kept = shared if set(class_tensors) <= set(loaded) else []
    return (
        f"Loaded {sum(sizes.get(name, 0) for name in loaded) / sum(sizes.values()):.0%} of the weights from a "
        f"{parent.manifest.arch}. Classes kept: {', '.join(kept) or 'none'}. "
        f"Classes that start afresh: {', '.join(name for name in classes if name not in kept) or 'none'}."
    )


def _block(name: str) -> str:
    layer = name.rpartition(".")[0]
    return layer.removesuffix(".conv").removesuffix(".norm").removesuffix(".bn")


def _shape(tensors: dict[str, Tensor], name: str) -> tuple[int, ...]:
    return tuple(tensors[name].shape) if name in tensors else (-1,)
