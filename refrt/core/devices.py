"""Where tensors live. A CPU buffer is a NumPy array; a GPU buffer belongs to `runtime.gpu`."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from refrt.core.settings import settings


@functools.cache
def gpu() -> Any:
    """The GPU runtime. It is found by name because it sits in a higher layer, and importing it loads CUDA."""
    return importlib.import_module("refrt.runtime.gpu")


def device_name(device: object) -> str:
    """ "cpu" or "gpu". Raises if the GPU is asked for and cannot be used."""
    name = str(device).removeprefix("Place(").removesuffix(")")
    if name == "cpu":
        return "cpu"
    if name not in ("gpu", "gpu:0"):
        raise ValueError(f'the device must be "cpu", "gpu" or "gpu:0", not {device!r}')
    gpu().require()
    return "gpu"


def set_device(device: object) -> None:
    """Choose where new tensors are made."""
    settings.device = device_name(device)


def get_device() -> str:
    return "cpu" if settings.device == "cpu" else "gpu:0"


def synchronize(device: object = None) -> None:
    if (settings.device if device is None else device_name(device)) == "gpu":
        gpu().synchronize()


def to_host(buffer: Any) -> np.ndarray:
    return buffer if type(buffer) is np.ndarray else gpu().download(buffer)


def to_device(buffer: Any, device: str) -> Any:
    if device == "cpu":
        return to_host(buffer)
    return gpu().upload(buffer) if type(buffer) is np.ndarray else buffer


def dense(buffer: Any) -> Any:
    """Kernels take dense arrays, and `zeros` or a transpose is not one. It pays for what is read often."""
    return buffer.copy() if type(buffer) is np.ndarray and not buffer.flags.c_contiguous else buffer


def device_of(buffer: Any) -> str:
    return "cpu" if type(buffer) is np.ndarray else "gpu"
