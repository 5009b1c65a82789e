"""Choosing the device and the arithmetic, and getting the most from a CPU."""

import ctypes
import functools
import os
import platform
import shutil
import warnings
from pathlib import Path

import torch
from torch import nn

from soyops.core.errors import InputError
from soyops.training.cpu_layers import speed_up_layers
from soyops.training.settings import TrainingSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(settings: TrainingSettings) -> torch.device:
    if settings.device == "cpu":
        return torch.device("cpu")
    has_gpu = not gpu_fault() and torch.cuda.is_available()
    if settings.device == "cuda" and not has_gpu:
        raise InputError(
            f"training.device is cuda. {gpu_fault() or 'This machine shows no GPU.'} To use the CPU, set it to cpu."
        )
    return torch.device("cuda" if has_gpu else "cpu")


@functools.cache
def gpu_fault() -> str | None:
    """Why PyTorch cannot use this machine's NVIDIA GPU, and the remedy. None if it can, or if there is none."""
    problem = f"PyTorch {torch.__version__} cannot use this machine's GPU"
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
            if not has_driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
                return None
            if not torch.version.cuda:
                return f"{problem}, because it was built without CUDA. Install a CUDA build of PyTorch."
            return f"{problem}. Update the driver for CUDA {torch.version.cuda}, or install a build for an older CUDA."
        try:  # a card that the build has no kernels for still counts as available
            ones = torch.ones(1, 1, 3, 3, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.conv2d(ones, ones).item()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            return f"{problem} ({cause}). Free the card, or install a build of PyTorch that supports it."
    return None


def choose_dtype(settings: TrainingSettings, device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than fp32."""
    if not settings.mixed_precision:
        return torch.float32
    if settings.mixed_precision == "fp16":
        return torch.float16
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
