"""The helper threads, and the way into the compiled replay loop.

Numba's own thread pools will not do: one kills a forked child, and another aborts when two
Python threads use it.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu import layout as at
from refrt_kernels.views import aligned_bytes

MAX_THREADS = 16
"""Unless `NUMBA_NUM_THREADS` asks for more."""


@functools.cache
def machine_function(name: str) -> Callable[..., int]:
    """A function of `machine`, compiled. Calling it releases the GIL."""

    def build(symbol: str) -> bytes:
        from refrt_kernels.cpu import compiler, machine

        return compiler.compile_function(symbol, getattr(machine, name))

    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(host.address_of(name, build))


class Pool:
    def __init__(self) -> None:
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.threads = max(1, int(os.environ.get("NUMBA_NUM_THREADS") or min(available, MAX_THREADS)))
        self.boxes = aligned_bytes(self.threads * at.MAILBOX_BYTES, at.MAILBOX_BYTES).view(np.int64)
        self.boxes = self.boxes.reshape(self.threads, -1)
        self.address = self.boxes.ctypes.data
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """A forked child has no helpers, and maybe a pool that was in use."""
        self.boxes[:] = 0
        python, c = ctypes.pythonapi, ctypes.CDLL(None)
        functions = python.PyThread_acquire_lock, python.PyThread_release_lock, c.sched_yield
        self.boxes[0, [at.ACQUIRE, at.RELEASE, at.YIELD]] = [
            ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions
        ]
        self.lock = threading.Lock()

    def start(self) -> None:
        """Start the helpers, unless they are running. A program of small kernels never asks."""
        loop = machine_function("serve")
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        with self.lock:
            for helper in np.flatnonzero(self.boxes[1:, at.LOCK] == 0).tolist():
                self.boxes[1 + helper, at.LOCK] = new_lock()
                threading.Thread(
                    target=self.serve, args=(loop, 1 + helper), name="refrt", daemon=True
                ).start()
            self.boxes[0, at.STARTED] = 1

    def serve(self, loop: Callable[..., int], helper: int) -> None:
        """It never returns, so its `self` keeps the mailboxes alive even while Python shuts down."""
        loop(self.address, self.address + helper * at.MAILBOX_BYTES)


POOL = Pool()
