"""The Numba backend on the GPU: plans become direct launches or CUDA graphs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.ir import INT64, Program, TensorType
from refrt.runtime.backend import Buffer, Replay, each_array
from refrt.runtime.capture.plan import Plan
from refrt.runtime.compiled import CompiledBackend, explain
from refrt.runtime.gpu.commands import IfNode, WhileNode, kernels_of
from refrt.runtime.gpu.device import current_device, lock
from refrt.runtime.gpu.lowering import Lowering, write_alone
from refrt.runtime.gpu.memory import GpuArray, download, upload
from refrt.runtime.progress import CompileProgress
from refrt_kernels.cuda.kernel import CudaKernel, Hardware
from refrt_kernels.description import Kernel
from refrt_kernels.views import View

BYTE = np.dtype("uint8")
MOST_DIRECT_LAUNCHES = 2
"""A graph's launch and the update of its table take as long as two kernels launched directly."""


class GpuBackend(CompiledBackend):
    def upload(self, array: np.ndarray) -> Buffer:
        return upload(array)

    def download(self, buffer: Buffer) -> np.ndarray:
        return download(buffer)

    def synchronize(self) -> None:
        current_device().synchronize()

    def capture(self, program: Program, buffers: Sequence[Buffer]) -> Replay:
        replay = super().capture(program, buffers)
        if isinstance(replay, GpuReplay):
            return replay
        return lambda arguments: replay([each_array(upload, argument) for argument in arguments])

    def load(self, plan: Plan) -> Replay:
        lowering = Lowering(plan, current_device().hardware)
        has_tests = any(isinstance(command, IfNode | WhileNode) for command in lowering.commands)
        is_short = len(list(kernels_of(lowering.commands))) <= MOST_DIRECT_LAUNCHES
        return (DirectReplay if is_short and not has_tests else GraphReplay)(lowering)

    def kernel_text(self, kernel: Kernel) -> str:
        """The source of one launch by itself, for an H100. It needs no GPU."""
        return write_alone(kernel, Hardware()).text


class GpuReplay:
    """Each call has a table of its own: a pooled arena, the constants, its arguments and fresh outputs."""

    def __init__(self, lowering: Lowering) -> None:
        self.plan, self.lowering = lowering.plan, lowering
        self.types = [(view.dtype, view.shape) for view in self.plan.arguments]
        self.constants = [upload(value) for value in self.plan.constants.values()]
        self.status = upload(np.zeros(1, INT64))
        kernels = list(kernels_of(lowering.commands))
        self.launchers = {}
        with CompileProgress(len(kernels)) as progress:
            for kernel in kernels:
                progress.compiling()
                self.launchers[kernel] = current_device().prepare(kernel)
                progress.advance()

    def launch(self, addresses: list[int]) -> None:
        raise NotImplementedError

    def __call__(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        current_device()
        plan, arena_bytes = self.plan, self.lowering.arena_bytes
        if (types := [(buffer.dtype, buffer.shape) for buffer in buffers]) != self.types:
            expected, got = (
                ", ".join(str(TensorType(*type)) for type in side) for side in (self.types, types)
            )
            raise ValueError(f"the program takes ({expected}), but was given ({got})")
        table = [GpuArray(BYTE, (arena_bytes,)) if arena_bytes else self.status, *self.constants]
        table += map(upload, buffers)
        table += [GpuArray(view.dtype, view.shape) for view in plan.outputs]
        with lock:
            if plan.faults:
                self.launch_and_check(table)
            else:
                self.launch([array.address for array in table])
        return [table[slot] for slot in plan.results]

    def launch_and_check(self, table: list[GpuArray]) -> None:
        """Waiting costs time, but otherwise half-written results could become a model's new weights."""
        try:
            self.launch([array.address for array in table])
            (code,) = download(self.status)
            if code:
                fault = self.plan.faults[code - 1]
                raise explain(fault, [self.fetch(view, table) for view in fault.operands])
        except BaseException:  # Ctrl-C too: a stale fault would stop every later call.
            current_device().write(self.status.address, np.zeros(1, INT64))
            raise

    def fetch(self, view: View, table: list[GpuArray]) -> np.ndarray:
        start = self.lowering.start(view._replace(offset=0))
        return view.on(download(table[view.memory.slot]), start)


class DirectReplay(GpuReplay):
    """For a kernel or two. The addresses are the kernels' arguments."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.launches = [
            (launch, [(-1, self.status.address), *map(self.place, kernel.arguments)])
            for kernel, launch in self.launchers.items()
        ]

    def place(self, argument: View | int) -> tuple[int, int]:
        """A slot, and what to add to its address. A plain number is added to a zero at the table's end."""
        if isinstance(argument, View):
            return argument.memory.slot, self.lowering.start(argument)
        return -1, argument

    def launch(self, addresses: list[int]) -> None:
        addresses.append(0)
        for launch, places in self.launches:
            launch([addresses[slot] + start for slot, start in places])


class GraphReplay(GpuReplay):
    """A graph's arguments are fixed, so its kernels look their addresses up in cells on the card."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        kernels = list(self.launchers)
        views = [view for kernel in kernels for view in kernel.arguments if isinstance(view, View)]
        places = dict.fromkeys((view.memory.slot, lowering.start(view)) for view in views)
        self.slots, self.starts = np.array(list(places), INT64).T.copy()
        self.cells = GpuArray(INT64, (len(places),))
        self.filled_from: list[int] = []
        cell = {place: self.cells.address + INT64.itemsize * number for number, place in enumerate(places)}

        def arguments(kernel: CudaKernel) -> list[int]:
            own = (
                -cell[x.memory.slot, lowering.start(x)] if isinstance(x, View) else x
                for x in kernel.arguments
            )
            return [self.status.address, *own]

        self.graph = current_device().record(lowering.commands, {k: arguments(k) for k in kernels})

    def launch(self, addresses: list[int]) -> None:
        if addresses != self.filled_from:  # The pool often hands out the same blocks again.
            self.filled_from = []
            current_device().write(self.cells.address, np.array(addresses)[self.slots] + self.starts)
            self.filled_from = addresses
        self.graph()
