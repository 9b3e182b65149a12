"""A real card. This is the only module that calls the CUDA driver, and the only one that needs a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Device
from numba import cuda

from refrt.runtime.gpu.commands import Command, Fork, IfNode, WhileNode, kernels_of
from refrt.runtime.gpu.device import Arguments, lock
from refrt_kernels.cuda.intrinsics import assemble, can_compile, compile_ptx
from refrt_kernels.cuda.kernel import CudaKernel, Hardware

_SUCCESS, _OUT_OF_MEMORY = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def check(result: tuple[Any, ...]) -> Any:
    """A driver call returns its status, and then its value if it has one."""
    if result[0] != _SUCCESS:
        raise (MemoryError if result[0] == _OUT_OF_MEMORY else RuntimeError)(f"CUDA failed: {result[0].name}")
    return result[-1]


def _handle(stream: Any) -> int:
    return int(stream.__cuda_stream__()[1])


class Card:
    def __init__(self) -> None:
        if not (can_compile() and cuda.is_available()):
            missing = "CUDA's compiler was not found. Install 'refrt[cuda12]' or 'refrt[cuda13]'."
            missing = (can_compile() and cuda.cuda_error()) or missing
            raise RuntimeError(f"the GPU cannot be used: {' '.join(missing.split())}")
        self.numba_stream = cuda.stream()
        self.device = Device()
        self.device.set_current()
        self.stream = self.device.create_stream(self.numba_stream)  # The same one, seen through cuda.core.
        self.handle = _handle(self.numba_stream)
        card = cuda.get_current_device()
        self.capability = tuple(card.compute_capability)
        self.hardware = Hardware(multiprocessors=card.MULTIPROCESSOR_COUNT)
        self._functions: dict[tuple[str, int], Any] = {}

    def enter_thread(self) -> None:
        self.device.set_current()

    def allocate(self, nbytes: int) -> int:
        return int(check(driver.cuMemAllocAsync(nbytes, self.handle)))

    def free(self, address: int) -> None:
        check(driver.cuMemFreeAsync(address, self.handle))

    def write(self, address: int, array: np.ndarray) -> None:
        # The driver has copied ordinary, pageable memory to a staging buffer by the time this returns.
        check(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.handle))

    def read(self, address: int, array: np.ndarray) -> None:
        check(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.handle))
        self.synchronize()

    def synchronize(self) -> None:
        check(driver.cuStreamSynchronize(self.handle))

    def load(self, kernel: CudaKernel) -> Any:
        key = kernel.text, kernel.threads
        if key not in self._functions:
            ptx = compile_ptx(kernel.text, kernel.threads, self.capability)
            loaded = driver.cuModuleLoadData(ptx + b"\0")
            if loaded[0] == driver.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
                loaded = driver.cuModuleLoadData(assemble(ptx, self.capability))
            (name,) = re.findall(rb"\.entry (\w+)", ptx)
            self._functions[key] = check(driver.cuModuleGetFunction(check(loaded), name))
        return self._functions[key]

    def prepare(self, kernel: CudaKernel, on: Any = None) -> Callable[[Sequence[int]], None]:
        """Numba's own launch takes 23 us. With the argument block laid out in advance it takes 4."""
        count = len(kernel.arguments) + 2  # With the status word's address, and room for a test's handle.
        values: Any = (ctypes.c_int64 * count)()
        slots = (ctypes.c_void_p * count)(*(ctypes.addressof(values) + 8 * k for k in range(count)))
        shape = kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        function, stream = self.load(kernel), self.handle if on is None else _handle(on)

        def launch(arguments: Sequence[int]) -> None:
            values[: len(arguments)] = arguments
            check(driver.cuLaunchKernel(function, *shape, stream, ctypes.addressof(slots), 0))

        return launch

    def record(self, commands: Sequence[Command], arguments: Arguments) -> Callable[[], None]:
        for kernel in kernels_of(commands):
            self.load(kernel)  # Whatever can be expected to fail does so before the capture begins.
        with lock:
            return functools.partial(Graph(self, commands, arguments).launch, self.stream)


class Graph:
    """Commands captured on a Numba stream of their own, so that a failure cannot spoil the main one."""

    def __init__(self, card: Card, commands: Sequence[Command], arguments: Arguments) -> None:
        self.card, self.arguments = card, arguments
        self.builders: list[Any] = []  # They own the definitions of the graph and its bodies.
        self.numba_stream = cuda.stream()
        self.stream = card.device.create_stream(self.numba_stream)
        top = self.stream.create_graph_builder()
        try:
            self.build(top, commands)
        except BaseException:
            for builder in reversed(self.builders):  # Innermost first, end the captures that are open.
                with contextlib.suppress(Exception):
                    builder.close()
            raise
        self.graph = top.complete()

    def launch(self, stream: Any) -> None:
        self.graph.launch(stream)

    def build(
        self, builder: Any, commands: Sequence[Command], then: Callable[[Any], None] | None = None
    ) -> None:
        self.builders.append(builder.begin_building())
        for command in commands:
            if isinstance(command, IfNode):
                condition = builder.create_condition()
                self.add(builder, command.test, int(condition.handle))
                for arm, body in zip(builder.if_else(condition), command[1:]):
                    self.build(arm, body)
            elif isinstance(command, WhileNode):
                self.add_loop(builder, command)
            elif isinstance(command, Fork):
                self.add_fork(builder, command)
            else:
                self.add(builder, command)
        if then is not None:
            then(builder)
        builder.end_building()

    def add(self, builder: Any, kernel: CudaKernel, *handle: int) -> None:
        self.card.prepare(kernel, builder.stream)([*self.arguments[kernel], *handle])

    def add_loop(self, builder: Any, loop: WhileNode) -> None:
        condition = builder.create_condition()

        def test(where: Any) -> None:
            self.add(where, loop.test, int(condition.handle))

        test(builder)
        self.build(builder.while_loop(condition), loop.body, then=test)

    def add_fork(self, builder: Any, fork: Fork) -> None:
        """While streams are being captured, waiting for an event becomes an edge of the graph."""
        branches = builder.split(fork.branches)
        self.builders += branches[1:]
        awaited = {kernel for placed in fork.kernels for kernel in placed.after}
        events: dict[CudaKernel, Any] = {}
        for kernel, branch, after in fork.kernels:
            for earlier in after:
                branches[branch].stream.wait(events[earlier])
            self.add(branches[branch], kernel)
            if kernel in awaited:
                events[kernel] = branches[branch].stream.record()
        type(builder).join(*branches)
