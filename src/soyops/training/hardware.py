"""Choosing the device and the arithmetic, and getting the most from a CPU."""

import ctypes
import platform

import torch
from torch import nn

from soyops.errors import InputError
from soyops.training.cpu_layers import speed_up_layers
from soyops.training.settings import TrainingSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(settings: TrainingSettings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("training.device is cuda, but PyTorch finds no GPU. Mend the driver, or set it to auto.")
    return torch.device("cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu")


def choose_dtype(settings: TrainingSettings, device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than fp32."""
    if not settings.mixed_precision:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def tune_for_training(network: nn.Module, device: torch.device) -> None:
    network.to(device).to(memory_format=torch.channels_last)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        return
    speed_up_layers(network)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step hands its activations back to the kernel, and faults them in again.
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
