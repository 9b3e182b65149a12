"""Running a plan on the CPU: one call into compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from refrt.ir import Program
from refrt.runtime.backend import Buffer, Replay
from refrt.runtime.capture.plan import ARENA, Plan
from refrt.runtime.capture.planner import Layouts
from refrt.runtime.compiled import CompiledBackend, explain
from refrt.runtime.cpu.assembler import Assembly, cpu_kernel
from refrt.runtime.cpu.calls import new_array, workspaces, write_call
from refrt_kernels.cpu.layout import FAILED, FINISHED, UNREADY
from refrt_kernels.cpu.threads import POOL, replay_function
from refrt_kernels.description import Kernel
from refrt_kernels.views import Memory, View, aligned_bytes


class CpuBackend(CompiledBackend):
    def load(self, plan: Plan) -> Replay:
        replay = CpuReplay(plan)
        return write_call(plan, replay.assembly, replay.carry_on)

    def layouts(self, program: Program, buffers: Sequence[Buffer]) -> Layouts:
        """Only a backward program reads saved values, and it likes images as convolutions have left them."""
        saved = (k for k, role in enumerate(program.argument_roles) if role == "saved")
        arrays = {k: buffers[k] for k in saved if isinstance(buffers[k], np.ndarray)}
        orders = {k: View(Memory(0), x.dtype, x.shape, x.strides).order for k, x in arrays.items()}
        return Layouts(orders, {k for k, role in enumerate(program.result_roles) if role == "saved"})

    def kernel_text(self, kernel: Kernel) -> str:
        return cpu_kernel(kernel).text


class CpuReplay:
    """A plan's table of kernels. The methods serve the rare call that does not finish in one go."""

    def __init__(self, plan: Plan) -> None:
        self.assembly = Assembly(plan)
        self.arguments, self.results, self.faults = plan.arguments, plan.results, plan.faults
        self.first_argument = ARENA + 1 + len(plan.constants)

    def carry_on(self, outcome: int, arrays: tuple[Any, ...], buffers: Sequence[Buffer]) -> list[Buffer]:
        if outcome == UNREADY:
            arrays = self.made_ready(arrays, buffers)
            outcome = replay_function()(arrays)
        while outcome > 0:  # A long loop has paused, so that Python can handle signals.
            outcome = replay_function()((*arrays[:-1], outcome))
        if outcome == FAILED:
            raise self.failure(arrays)
        assert outcome == FINISHED
        workspaces.append(arrays[ARENA])
        return [arrays[slot] for slot in self.results]

    def made_ready(self, arrays: tuple[Any, ...], buffers: Sequence[Buffer]) -> tuple[Any, ...]:
        if self.assembly.uses_threads:
            POOL.start()
        size, first = self.assembly.workspace_bytes, self.first_argument
        workspace = arrays[ARENA] if len(arrays[ARENA]) >= size else aligned_bytes(size)
        return workspace, *arrays[1:first], *self.suitable(buffers), *arrays[first + len(buffers) :]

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
