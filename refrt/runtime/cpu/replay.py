"""Running a plan on the CPU: one call into compiled code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.ir import Program
from refrt.runtime.backend import Buffer, Replay
from refrt.runtime.capture.plan import Plan
from refrt.runtime.capture.planner import Layouts
from refrt.runtime.compiled import CompiledBackend, explain
from refrt.runtime.cpu.assembler import Assembly, cpu_kernel
from refrt.runtime.cpu.outputs import allocator, new_array
from refrt_kernels.cpu.layout import FAILED, FINISHED
from refrt_kernels.cpu.threads import POOL, machine_function
from refrt_kernels.description import Kernel
from refrt_kernels.views import Memory, View, aligned_bytes

_workspaces: list[np.ndarray] = []
"""Arenas that no call is using. All plans share them, so there is one for each thread that calls at once."""


class CpuBackend(CompiledBackend):
    def load(self, plan: Plan) -> Replay:
        return CpuReplay(plan).run

    def layouts(self, program: Program, buffers: Sequence[Buffer]) -> Layouts:
        """Only a backward program reads saved values, and it likes images as convolutions have left them."""
        saved = (k for k, role in enumerate(program.argument_roles) if role == "saved")
        arrays = {k: buffers[k] for k in saved if isinstance(buffers[k], np.ndarray)}
        orders = {k: View(Memory(0), x.dtype, x.shape, x.strides).order for k, x in arrays.items()}
        return Layouts(orders, {k for k, role in enumerate(program.result_roles) if role == "saved"})

    def kernel_text(self, kernel: Kernel) -> str:
        return cpu_kernel(kernel).text


class CpuReplay:
    def __init__(self, plan: Plan) -> None:
        self.assembly = assembly = Assembly(plan)
        self.arguments, self.results, self.faults = plan.arguments, plan.results, plan.faults
        self.constants, self.tables = tuple(plan.constants.values()), tuple(assembly.tables)
        self.allocate = allocator(plan.outputs)
        self.replay = machine_function("replay")

    def run(self, buffers: Sequence[np.ndarray]) -> list[np.ndarray]:
        """This is the path of every call, so all checking is left to the compiled loop."""
        try:
            workspace = _workspaces.pop()
        except IndexError:
            workspace = aligned_bytes(self.assembly.workspace_bytes)
        arrays = (workspace, *self.constants, *buffers, *self.allocate(), *self.tables)
        outcome = self.replay(id(arrays), None)
        while outcome > 0:  # Python handles signals here.
            outcome = self.replay(id(arrays), outcome)
        if outcome == FINISHED:
            _workspaces.append(workspace)
            results = []
            for slot in self.results:  # For a few results, a comprehension takes twice as long.
                results.append(arrays[slot])
            return results
        if outcome == FAILED:
            raise self.failure(arrays)
        del arrays
        size = self.assembly.workspace_bytes
        _workspaces.append(workspace if len(workspace) >= size else aligned_bytes(size))
        if self.assembly.uses_threads:
            POOL.start()
        return self.run(self.suitable(buffers))

    def suitable(self, buffers: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Kernels take arrays as they were planned for. Any other is copied."""
        if len(buffers) != len(self.arguments):
            raise ValueError(f"the program takes {len(self.arguments)} arguments, but got {len(buffers)}")
        arrays = []
        for position, (array, view) in enumerate(zip(map(np.asarray, buffers), self.arguments)):
            if (array.dtype, array.shape) != (view.dtype, view.shape):
                expected, got = (f"{x.dtype}{list(x.shape)}" for x in (view, array))
                raise ValueError(f"argument {position} of the program must be {expected}, but is {got}")
            if not array.flags.aligned or not array.transpose(view.order).flags.c_contiguous:
                array, given = new_array(view), array
                array[...] = given
            arrays.append(array.view(view.dtype.type))
        return arrays

    def failure(self, arrays: tuple[np.ndarray, ...]) -> Exception:
        fault = self.faults[arrays[0][self.assembly.status_start :][:8].view(np.int64)[0] - 1]
        operands = [
            view.on(arrays[view.memory.slot].ravel("K"), view.memory.start) for view in fault.operands
        ]
        return explain(fault, operands)
