"""Running on an NVIDIA GPU. These few functions are all that eager tensors need."""

from __future__ import annotations

from refrt.runtime.gpu.device import current_device
from refrt.runtime.gpu.eager import run, run_gradients
from refrt.runtime.gpu.memory import GpuArray, download, upload

__all__ = ["GpuArray", "download", "require", "run", "run_gradients", "synchronize", "upload"]


def require() -> None:
    """Raise RuntimeError, saying what is missing, unless the GPU can be used."""
    current_device()


def synchronize() -> None:
    current_device().synchronize()
