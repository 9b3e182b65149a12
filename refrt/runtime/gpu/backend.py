"""The Numba backend on the GPU: plans become direct launches or CUDA graphs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from refrt.ir import Program
from refrt.runtime.backend import Buffer, Replay, each_array
from refrt.runtime.capture.plan import Plan
from refrt.runtime.compiled import CompiledBackend
from refrt.runtime.gpu.commands import IfNode, WhileNode, kernels_of
from refrt.runtime.gpu.device import current_device
from refrt.runtime.gpu.lowering import Lowering
from refrt.runtime.gpu.memory import download, upload
from refrt.runtime.gpu.replay import DirectReplay, GraphReplay
from refrt_kernels.cuda.kernel import Grid, Hardware
from refrt_kernels.cuda.skeletons import write_alone
from refrt_kernels.description import Kernel

MOST_DIRECT_LAUNCHES = 3
"""A graph's launch and the update of its table take as long as this many kernels launched directly."""


class GpuBackend(CompiledBackend):
    def upload(self, array: np.ndarray) -> Buffer:
        return upload(array)

    def download(self, buffer: Buffer) -> np.ndarray:
        return download(buffer)

    def synchronize(self) -> None:
        current_device().synchronize()

    def capture_as_is(self, program: Program, buffers: Sequence[Buffer]) -> Replay:
        replay = super().capture_as_is(program, buffers)
        if not isinstance(replay, functools.partial):  # It is one plan, which uploads what it must.
            return replay
        return lambda arguments: replay([each_array(upload, argument) for argument in arguments])

    def load(self, plan: Plan) -> Replay:
        lowering = Lowering(plan, current_device().hardware)
        has_tests = any(isinstance(command, IfNode | WhileNode) for command in lowering.commands)
        is_short = len(list(kernels_of(lowering.commands))) <= MOST_DIRECT_LAUNCHES
        return (DirectReplay if is_short and not has_tests else GraphReplay)(lowering).function()

    def kernel_text(self, kernel: Kernel) -> str:
        """The source of one launch by itself, for an H100. It needs no GPU."""
        return write_alone(kernel, Grid.filling(Hardware(), {})).text
