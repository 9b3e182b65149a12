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
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu import layout as at
from refrt_kernels.views import aligned_bytes

MAX_THREADS = 16
"""Unless `NUMBA_NUM_THREADS` asks for more."""
_ONE_ARGUMENT = 8
"""CPython's `METH_O`."""

ENTER = host.Function("compile_machine", ("enter",), lines=140)
SERVE = host.Function("compile_machine", ("serve",), lines=30)


class _MethodDefinition(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p)]


_definitions: list[_MethodDefinition] = []
"""A builtin points to its definition, and does not keep it alive."""


@functools.cache
def replay_function() -> Callable[[tuple[Any, ...]], int]:
    """`machine.enter`, as a builtin. A call through ctypes would take longer than a small program."""
    (address,) = host.addresses_of([ENTER])
    _definitions.append(definition := _MethodDefinition(b"replay", address, _ONE_ARGUMENT))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.byref(definition), None, None)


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
            ctypes.cast(f, c_void_p).value or 0 for f in functions
        ]
        self.lock = threading.Lock()

    def start(self) -> None:
        """Start the helpers, unless they are running. A program of small kernels never asks."""
        loop = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(*host.addresses_of([SERVE]))
        new_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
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
