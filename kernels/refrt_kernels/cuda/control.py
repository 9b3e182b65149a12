"""Kernels that steer: the test of a graph's conditional node, and whole loops inside one block.

A conditional node costs microseconds for each kernel in each iteration. When the kernels are so
small that one block can do their work in less, they become stages of a single kernel, with a
barrier between stages and their temporaries in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterable

from refrt_kernels.cuda.kernel import SHARED_BYTES, CudaKernel, Grid, Hardware, ceil_divide
from refrt_kernels.cuda.nests import write_nest
from refrt_kernels.description import Nest, fault_codes
from refrt_kernels.source import Source
from refrt_kernels.views import Memory, View

_TEST = """def test(status, condition, handle):
    holds = pointer(condition, uint8)[0] != 0
    set_condition(handle, holds and pointer(status, int64)[0] == 0)
"""

NOTHING = CudaKernel("def nothing(status):\n    pass\n", [])
"""Stands in the body of a conditional node that would be empty."""


def write_test(condition: View) -> CudaKernel:
    """Whoever records it adds the last argument, the node's handle. A fault ends every loop."""
    return CudaKernel(_TEST, [condition])


class BlockWriter(Source):
    """Writes a single-block kernel. `private` is memory that nothing outside the kernel touches."""

    def __init__(self, hardware: Hardware, private: Iterable[Memory]) -> None:
        super().__init__()
        self.shared_bytes = 8 * hardware.most_threads  # Teams combine their totals at the start.
        resident = {}
        for memory in sorted(private, key=lambda memory: memory.nbytes):
            if self.shared_bytes + memory.nbytes <= SHARED_BYTES:
                resident[memory] = self.shared_bytes
                self.shared_bytes += ceil_divide(memory.nbytes, 16) * 16
        self.grid = Grid(hardware.warp, hardware.most_threads, 1, resident, is_stage=True)
        self.stages: dict[str, str] = {}
        """The name of each stage, by its text."""
        self._stop_on_fault()

    def stage(self, nest: Nest) -> None:
        """A stage is the nest's ordinary kernel, written for a grid of one block."""
        kernel = write_nest(nest, self.grid)
        name = self.stages.setdefault(kernel.text, f"stage{len(self.stages)}")
        arguments = [self.parameter("p", argument) for argument in kernel.arguments]
        self.line(f"{name}({', '.join(['status', *arguments])})")
        if fault_codes(nest):
            self._stop_on_fault()
        else:
            self.line("cuda.syncthreads()")

    def holds(self, condition: View) -> str:
        """The barrier keeps the next stage from changing the condition before all have read it."""
        address = self.parameter("p", self.grid.argument(condition))
        return f"cuda.syncthreads_or(int32({self.grid.space(condition)}({address}, uint8)[0]))"

    def _stop_on_fault(self) -> None:
        with self.block("if cuda.syncthreads_or(int32(pointer(status, int64)[0]))"):
            self.line("return")

    def finish(self) -> CudaKernel:
        stages = [f"def {name}{text[text.index('(') :]}" for text, name in self.stages.items()]
        text = "\n\n".join([*stages, self.text("single_block", ["status"])])
        return CudaKernel(text, list(self.arguments.values()), 1, self.grid.threads, self.shared_bytes)
