"""A kernel as the CPU runs it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu.threads import POOL
from refrt_kernels.source import Source
from refrt_kernels.views import View

WORTH_A_THREAD, WORTH_A_SHARE = 2000, 200
"""The least work, in processor cycles, that is handed to another thread, and to one that is at work."""
FAR_BYTES = 4 << 20
"""A tensor of this size is worth prefetching."""

Span = tuple[int, int, int, bool]
"""A slot, the first and last byte that may be touched in it, and whether they are written."""


def span(view: View, low: int, high: int, is_written: bool) -> Span:
    """Of the elements from `low` to `high`, counted from the view's first."""
    size = view.dtype.itemsize
    return view.memory.slot, view.start + low * size, view.start + (high + 1) * size - 1, is_written


def whole_span(view: View, is_written: bool) -> Span:
    return view.memory.slot, view.memory.start, view.memory.start + view.memory.nbytes - 1, is_written


def useful_threads(cycles: float) -> int:
    return max(1, min(POOL.threads, int(cycles // WORTH_A_THREAD)))


@dataclass
class CpuKernel:
    """`kernel(begin, end, status, ...)` does some of the `jobs`. Threads take a range each."""

    source: Source
    jobs: int
    cycles: float
    """A rough cost of all the jobs together."""
    reach: Callable[[int, int], list[Span]]
    """The memory that a range of jobs may touch."""
    may_fail: bool = False
    grain: int = 1
    """Ranges begin at multiples of this, so that threads do not share a cache line."""
    unroll: bool = False
    tables: dict[View, np.ndarray] = field(default_factory=dict)
    """Arguments that the target itself has made, and that have no slot yet."""

    def shares(self, at_work: int = 1) -> list[tuple[int, int]]:
        """A range of jobs for each thread. It takes far less to employ those that are `at_work` anyway."""
        grains = -(-self.jobs // self.grain)
        employed = min(at_work, int(self.cycles // WORTH_A_SHARE))
        threads = min(grains, max(useful_threads(self.cycles), employed))
        cuts = (grains * thread // threads * self.grain for thread in range(threads))
        return list(itertools.pairwise([*cuts, self.jobs]))

    @property
    def text(self) -> str:
        return self.source.text("kernel", ["begin", "end", "status"])

    @property
    def function(self) -> host.Function:
        text, arguments = self.text, self.source.arguments.values()
        parameters = tuple(x.dtype.name if isinstance(x, View) else "number" for x in arguments)
        return host.Function("compile_kernel", (text, parameters, self.unroll), text.count("\n"))
