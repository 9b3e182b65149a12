"""Which kernels the threads may run one after another without waiting for each other.

Threads that meet lose the time that a message takes from core to core and back, and the faster one
waits for the slower. They need not meet so long as none touches bytes that another writes. That is
so for independent kernels, and for a chain in which each thread goes on with its own rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from refrt_kernels.cpu.source import CpuKernel

MAX_KERNELS = 32
"""Each kernel is compared with all before it in its phase, and little is gained from longer ones."""


class Call(NamedTuple):
    kernel: CpuKernel
    shares: list[tuple[int, int]]
    """A range of jobs for each thread that takes part."""

    def touches(self) -> np.ndarray:
        """Rows of thread, slot, first byte, last byte, and whether the bytes are written."""
        spans = [(thread, *x) for thread, jobs in enumerate(self.shares) for x in self.kernel.reach(*jobs)]
        return np.array(spans, np.int64).reshape(-1, 5)


class Phase:
    def __init__(self, first: CpuKernel) -> None:
        self.calls = [Call(first, first.shares())]
        self.threads = len(self.calls[0].shares)
        self._touches: list[np.ndarray] = []
        """Those of the first few calls. They are worked out only when threads come into it."""

    def admit(self, kernel: CpuKernel) -> bool:
        """Add the kernel, if it may join."""
        # After a failure no kernel may run, since the error message reads the operands.
        if self.calls[-1].kernel.may_fail or len(self.calls) == MAX_KERNELS:
            return False
        call = Call(kernel, kernel.shares(self.threads))
        threads = max(self.threads, len(call.shares))
        if threads > 1:
            self._touches += [earlier.touches() for earlier in self.calls[len(self._touches) :]]
            if _collide(np.concatenate(self._touches), touches := call.touches()):
                return False
            self._touches.append(touches)
        self.calls.append(call)
        self.threads = threads
        return True


def _collide(earlier: np.ndarray, later: np.ndarray) -> bool:
    thread, slot, first, last, writes = earlier.T[:, :, None]
    other_thread, other_slot, other_first, other_last, other_writes = later.T
    overlap = (slot == other_slot) & (first <= other_last) & (other_first <= last)
    return bool((overlap & (thread != other_thread) & (writes + other_writes > 0)).any())
