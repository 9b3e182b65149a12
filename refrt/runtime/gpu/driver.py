"""A real card. This is the only module that calls the CUDA driver, and the only one that needs a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Device
from numba import cuda

from refrt.runtime.gpu.commands import Command, Fork, IfNode, WhileNode
from refrt.runtime.gpu.device import Addresses, Arguments, Launch, Start, lock
from refrt_kernels.cuda.compiler import can_compile, compile_all, entry_name
from refrt_kernels.cuda.intrinsics import OVERLAPS_FROM
from refrt_kernels.cuda.kernel import CudaKernel, Hardware

_SUCCESS, _OUT_OF_MEMORY = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
_ATTRIBUTE = driver.CUlaunchAttributeID
_SHARED_LIMIT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_NO_MAIL = -1
_PATIENCE = 100_000
"""How often the host looks into the mailbox, for a few milliseconds, before it waits for the whole stream."""


def check(result: tuple[Any, ...]) -> Any:
    """A driver call returns its status, and then its value if it has one."""
    if result[0] != _SUCCESS:
        raise (MemoryError if result[0] == _OUT_OF_MEMORY else RuntimeError)(f"CUDA failed: {result[0].name}")
    return result[-1]


@functools.cache
def _entry_point(name: str) -> Any:
    status, address, _ = driver.cuGetProcAddress(name.encode(), 12000, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(check((status, address))))


def _bound(name: str, *pointers: int) -> Any:
    """A driver call with its arguments converted once. The bindings would take microseconds each time."""
    return functools.partial(_entry_point(name), *map(ctypes.c_void_p, pointers))


def _handle(stream: Any) -> Any:
    return driver.CUstream(int(stream.__cuda_stream__()[1]))


class Card:
    def __init__(self) -> None:
        if not (can_compile() and cuda.is_available()):
            missing = "CUDA's compiler was not found. Install 'refrt[cuda12]' or 'refrt[cuda13]'."
            missing = (can_compile() and cuda.cuda_error()) or missing
            raise RuntimeError(f"the GPU cannot be used: {' '.join(missing.split())}")
        self.numba_stream = cuda.stream()
        self.device = Device()
        self.device.set_current()
        self.handle = _handle(self.numba_stream)
        card = cuda.get_current_device()
        self.capability = tuple(card.compute_capability)
        self.can_overlap = self.capability >= OVERLAPS_FROM
        shared_bytes = self.device.properties.max_shared_memory_per_block_optin
        self.hardware = Hardware(multiprocessors=card.MULTIPROCESSOR_COUNT, most_shared_bytes=shared_bytes)
        self.mailbox = int(check(driver.cuMemHostAlloc(8, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
        self._mail = ctypes.c_int64.from_address(self.mailbox)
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

    def load(self, kernels: Sequence[CudaKernel]) -> None:
        sources = dict.fromkeys((kernel.text, kernel.threads) for kernel in kernels)
        missing = [source for source in sources if source not in self._functions]
        for code, source in zip(compile_all(missing, self.capability), missing):
            module = check(driver.cuModuleLoadData(code))
            function = check(driver.cuModuleGetFunction(module, entry_name(source[0]).encode()))
            check(driver.cuFuncSetAttribute(function, _SHARED_LIMIT, self.hardware.most_shared_bytes))
            self._functions[source] = function

    def prepare(
        self, kernel: CudaKernel, arguments: Sequence[int], on: Any = None, overlaps: bool = False
    ) -> tuple[Any, Start]:
        """Numba's own launch takes 23 us. With everything laid out in advance it takes 4."""
        values: Any = (ctypes.c_int64 * len(arguments))(*arguments)
        slots = (ctypes.c_void_p * len(values))(
            *(ctypes.addressof(values) + 8 * k for k in range(len(values)))
        )
        config = _launch_config(kernel, self.handle if on is None else _handle(on), overlaps)
        function = self._functions[kernel.text, kernel.threads]
        start = _bound("cuLaunchKernelEx", config.getPtr(), int(function), ctypes.addressof(slots), 0)
        start.keeps_alive = config, values, slots
        return values, start

    def fail(self, error: int) -> None:
        check((driver.CUresult(error),))

    def report_of(self, launch: Launch, addresses: Addresses) -> int:
        word = self._mail
        if word.value == _NO_MAIL:  # An earlier wait was interrupted, and its report may be on the way.
            self.synchronize()
        word.value = _NO_MAIL
        launch(addresses)
        for _ in range(_PATIENCE):
            if word.value != _NO_MAIL:
                return word.value
        self.synchronize()
        return word.value

    def record(self, commands: Sequence[Command], arguments: Arguments) -> Start:
        with lock:
            graph = Graph(self, commands, arguments)
        start = _bound("cuGraphLaunch", int(graph.graph.handle), int(self.handle))
        start.keeps_alive = graph
        return start


def _launch_config(kernel: CudaKernel, stream: Any, overlaps: bool) -> Any:
    config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    config.gridDimX, config.gridDimY, config.gridDimZ = kernel.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = kernel.threads, 1, 1
    config.sharedMemBytes, config.hStream = kernel.shared_bytes, stream
    if kernel.blocks_meet:
        attribute.id, attribute.value.cooperative = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
    elif overlaps:
        attribute.id = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
    if kernel.blocks_meet or overlaps:
        config.attrs, config.numAttrs = [attribute], 1
    return config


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

    def build(
        self, builder: Any, commands: Sequence[Command], test: Callable[..., None] | None = None
    ) -> None:
        """`test` adds the kernel that ends the body of a loop."""
        self.builders.append(builder.begin_building())
        previous: Command | None = None
        for command in commands:
            if isinstance(command, IfNode):
                condition = builder.create_condition()
                self.add(builder, previous, command.test, int(condition.handle))
                for arm, body in zip(builder.if_else(condition), command[1:]):
                    self.build(arm, body)
            elif isinstance(command, WhileNode):
                self.add_loop(builder, previous, command)
            elif isinstance(command, Fork):
                self.add_fork(builder, command)
            else:
                self.add(builder, previous, command)
            previous = command
        if test is not None:
            test(builder, previous)
        builder.end_building()

    def add(self, builder: Any, previous: Command | None, kernel: CudaKernel, *handle: int) -> None:
        """A kernel that follows another starts early, and waits in `take_turn`. That hides its launch."""
        overlaps = self.card.can_overlap and isinstance(previous, CudaKernel) and not previous.blocks_meet
        _, launch = self.card.prepare(kernel, [*self.arguments[kernel], *handle], builder.stream, overlaps)
        if error := launch():
            self.card.fail(error)

    def add_loop(self, builder: Any, previous: Command | None, loop: WhileNode) -> None:
        condition = builder.create_condition()

        def test(where: Any, previous: Command | None) -> None:
            self.add(where, previous, loop.test, int(condition.handle))

        test(builder, previous)
        self.build(builder.while_loop(condition), loop.body, test)

    def add_fork(self, builder: Any, fork: Fork) -> None:
        """While streams are being captured, waiting for an event becomes an edge of the graph."""
        branches = builder.split(fork.branches)
        self.builders += branches[1:]
        awaited = {kernel for placed in fork.kernels for kernel in placed.after}
        events: dict[CudaKernel, Any] = {}
        latest: dict[int, CudaKernel] = {}
        for kernel, branch, after in fork.kernels:
            for earlier in after:
                branches[branch].stream.wait(events[earlier])
            self.add(branches[branch], None if after else latest.get(branch), kernel)
            latest[branch] = kernel
            if kernel in awaited:
                events[kernel] = branches[branch].stream.record()
        type(builder).join(*branches)
