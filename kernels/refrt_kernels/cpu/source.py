"""A kernel as the CPU runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.source import Source
from refrt_kernels.views import View

WORTH_A_THREAD = 3000
"""The least work, in processor cycles, that gains from being handed to another thread."""
FAR_BYTES = 4 << 20
"""A tensor of this size is worth prefetching."""


def useful_threads(cycles: float, threads: int) -> int:
    return max(1, min(threads, int(cycles // WORTH_A_THREAD)))


@dataclass
class CpuKernel:
    """`kernel(begin, end, status, ...)` does some of the `jobs`. Threads take a range each."""

    source: Source
    jobs: int
    cycles: float
    """A rough cost of all the jobs together."""
    grain: int = 1
    """Ranges begin at multiples of this, so that threads do not share a cache line."""
    unroll: bool = False
    tables: dict[View, np.ndarray] = field(default_factory=dict)
    """Arguments that the target itself has made, and that have no slot yet."""

    @property
    def text(self) -> str:
        return self.source.text("kernel", ["begin", "end", "status"])

    def address(self, before_compiling: Callable[[], object]) -> int:
        text, arguments = self.text, self.source.arguments.values()
        parameters = [x.dtype.name if isinstance(x, View) else "number" for x in arguments]

        def build(symbol: str) -> bytes:
            before_compiling()
            from refrt_kernels.cpu.compiler import compile_kernel

            return compile_kernel(symbol, text, parameters, self.unroll)

        return host.address_of(f"{text}{parameters}{self.unroll}", build)
