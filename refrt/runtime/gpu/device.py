"""The one GPU that a process uses: a card, or Numba's simulator if NUMBA_ENABLE_CUDASIM=1."""

from __future__ import annotations

import importlib.util
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from refrt.runtime.gpu.commands import Command
from refrt_kernels.cuda.kernel import CudaKernel, Hardware

Arguments = Mapping[CudaKernel, Sequence[int]]
Addresses = tuple[int, ...]
"""Those of one call's arguments and outputs."""
Launch = Callable[[Addresses], None]
Start = Callable[[], int | None]
"""It starts a kernel or a graph. If it returns an error code, pass that to `Device.fail`."""


class Device(Protocol):
    """Everything goes, in order, through one stream. Only `read` and `synchronize` wait for it."""

    hardware: Hardware
    mailbox: int
    """The address of a word in the host's memory that kernels can write to."""

    def enter_thread(self) -> None:
        """Get ready for calls from this thread."""

    def allocate(self, nbytes: int) -> int:
        """Raises MemoryError if there is no room."""

    def free(self, address: int) -> None: ...

    def write(self, address: int, array: np.ndarray) -> None:
        """Copy a contiguous array in. The array may change as soon as this returns."""

    def read(self, address: int, array: np.ndarray) -> None: ...

    def load(self, kernels: Sequence[CudaKernel]) -> None:
        """Compile them. Only a kernel that has been loaded can be prepared or recorded."""

    def prepare(self, kernel: CudaKernel, arguments: Sequence[int]) -> tuple[Any, Start]:
        """The arguments as an array that may be changed, and a function that launches the kernel on it."""

    def report_of(self, launch: Launch, addresses: Addresses) -> int:
        """Launch something, and wait only until one of its kernels has written to the mailbox."""

    def record(self, commands: Sequence[Command], arguments: Arguments) -> Start:
        """Build a graph without running anything, and return a function that launches it."""

    def fail(self, error: int) -> None: ...

    def synchronize(self) -> None: ...


lock = threading.RLock()
"""Keeps one call's table, launches and status check together on the stream."""

_device: Device | None = None
_threads = threading.local()
_is_forked = False


def current_device() -> Device:
    global _device
    if device := getattr(_threads, "device", None):
        return device
    if _is_forked:
        raise RuntimeError(
            "the GPU cannot be used in a process that was forked after its parent had used CUDA. "
            "Start the process with multiprocessing's 'spawn' method, or keep its tensors on the CPU."
        )
    with lock:
        _device = _device or _open()
    _device.enter_thread()
    _threads.device = _device
    return _device


def _open() -> Device:
    if importlib.util.find_spec("numba_cuda") is None:
        raise RuntimeError(
            "the GPU cannot be used: numba-cuda is not installed. "
            "Install 'refrt[cuda12]' or 'refrt[cuda13]', to match your driver."
        )
    from numba import config

    if config.ENABLE_CUDASIM:
        from refrt.runtime.gpu.simulator import Simulator

        return Simulator()
    from refrt.runtime.gpu.driver import Card

    return Card()


def _after_fork() -> None:
    """A CUDA context does not survive a fork."""
    global _is_forked, _threads
    _is_forked, _threads = _device is not None, threading.local()


os.register_at_fork(after_in_child=_after_fork)
