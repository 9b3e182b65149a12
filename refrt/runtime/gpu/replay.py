"""Running a plan on the GPU: a few direct launches, or one of a CUDA graph."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from refrt.ir import INT64, TensorType
from refrt.runtime.backend import Buffer
from refrt.runtime.compiled import explain
from refrt.runtime.gpu.commands import in_order, kernels_of
from refrt.runtime.gpu.device import current_device, lock
from refrt.runtime.gpu.lowering import Lowering
from refrt.runtime.gpu.memory import GpuArray, download, shared_arena, upload
from refrt.runtime.shelf import Shelf
from refrt_kernels.cuda.control import REPORT
from refrt_kernels.cuda.kernel import CudaKernel
from refrt_kernels.views import View

WORTH_A_SHELF = 4
"""Fewer outputs than this come from the pool quickly enough."""
MOST_COPIES = 2
"""A training step's weights go back and forth between two places, so two copies of a graph need no update."""

_TYPE, _ADDRESS = operator.attrgetter("dtype", "shape"), operator.attrgetter("address")

Place = tuple[int, int]
"""A position among a call's arguments and outputs, and a distance from that array's start."""


class GpuReplay:
    """The arena and the constants stay where they are. Each call has its own arguments and outputs."""

    def __init__(self, lowering: Lowering) -> None:
        self.device, self.lowering, plan = current_device(), lowering, lowering.plan
        self.types = list(map(_TYPE, plan.arguments))
        self.fixed = [shared_arena(lowering.arena_bytes), *map(upload, plan.constants.values())]
        self.status = upload(np.zeros(1, INT64))
        self.results, self.may_fail = plan.results, bool(lowering.may_fail)
        self.shelf = Shelf(plan.outputs, _new_array) if len(plan.outputs) >= WORTH_A_SHELF else None
        self.output_types = list(map(_TYPE, plan.outputs))
        self.kernels = list(kernels_of(lowering.commands))
        self.device.load(self.kernels)

    def launch(self, addresses: list[int]) -> None:
        raise NotImplementedError

    def arguments(self, kernel: CudaKernel) -> list[int | Place]:
        """A number for each that is the same in every call."""
        own = [self.device.mailbox] if kernel is REPORT else map(self.place, kernel.arguments)
        return [self.status.address, *own]

    def place(self, argument: View | int) -> int | Place:
        if not isinstance(argument, View):
            return argument
        slot, start = argument.memory.slot, self.lowering.start(argument)
        return self.fixed[slot].address + start if slot < len(self.fixed) else (slot - len(self.fixed), start)

    def launcher(self, kernel: CudaKernel) -> Callable[[list[int]], None]:
        """A function that launches the kernel by itself, given the addresses of a call's arrays."""
        arguments = self.arguments(kernel)
        places = [(k, *x) for k, x in enumerate(arguments) if isinstance(x, tuple)]
        values, launch = self.device.prepare(kernel, [x if isinstance(x, int) else 0 for x in arguments])

        def launch_on(addresses: list[int]) -> None:
            for parameter, position, start in places:
                values[parameter] = addresses[position] + start
            launch()

        return launch_on

    def run(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """This is the path of every call."""
        current_device()
        if list(map(_TYPE, buffers)) != self.types:
            expected, got = (_listed(types) for types in (self.types, list(map(_TYPE, buffers))))
            raise ValueError(f"the program takes ({expected}), but was given ({got})")
        arrays = [x if type(x) is GpuArray else upload(x) for x in buffers]
        if self.shelf:
            arrays += self.shelf.take()
        else:
            for dtype, shape in self.output_types:
                arrays.append(GpuArray(dtype, shape))
        addresses = list(map(_ADDRESS, arrays))
        with lock:
            if not self.may_fail:
                self.launch(addresses)
            elif self.device.report_of(self.launch, addresses):
                self.raise_first_fault(addresses)
        return list(map((self.fixed + arrays).__getitem__, self.results))

    def raise_first_fault(self, addresses: list[int]) -> None:
        """Kernels carry on after a fault, in any order. So the call is run again, a kernel at a time."""
        launcher, fetch = functools.cache(self.launcher), functools.partial(self.fetch, addresses)

        def holds(test: CudaKernel) -> bool:
            return bool(fetch(cast(View, test.arguments[0])))

        self.device.write(self.status.address, np.zeros(1, INT64))
        try:
            for kernel in in_order(self.lowering.commands, holds):
                launcher(kernel)(addresses)
                if kernel in self.lowering.may_fail and (code := download(self.status)[0]):
                    fault = self.lowering.plan.faults[code - 1]
                    raise explain(fault, [fetch(view) for view in fault.operands])
        finally:
            self.device.write(self.status.address, np.zeros(1, INT64))

    def fetch(self, addresses: list[int], view: View) -> np.ndarray:
        place, memory = self.place(view._replace(offset=0)), np.empty(view.memory.nbytes, np.uint8)
        if memory.size:
            self.device.read(place if isinstance(place, int) else addresses[place[0]] + place[1], memory)
        return view.on(memory)


class DirectReplay(GpuReplay):
    """For very few kernels. The addresses are the kernels' arguments."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.launchers = list(map(self.launcher, self.kernels))

    def launch(self, addresses: list[int]) -> None:
        for launcher in self.launchers:
            launcher(addresses)


class GraphReplay(GpuReplay):
    """A graph's arguments are fixed, so the addresses that change are looked up in cells on the card."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.copies = [_Copy(self)]
        """The one that was launched last is last."""

    def launch(self, addresses: list[int]) -> None:
        for copy in self.copies:
            if copy.addresses == addresses:
                break
        else:
            if len(self.copies) < MOST_COPIES and self.copies[0].addresses:
                self.copies.insert(0, _Copy(self))
            copy = self.copies[0]
            copy.fill(addresses)
        if copy is not self.copies[-1]:
            self.copies.reverse()
        copy.launch()


class _Copy:
    """One recording of a graph, with its own cells."""

    def __init__(self, replay: GraphReplay) -> None:
        self.device, given = replay.device, {kernel: replay.arguments(kernel) for kernel in replay.kernels}
        self.places = list(dict.fromkeys(x for its in given.values() for x in its if isinstance(x, tuple)))
        self.cells, self.staged = GpuArray(INT64, (len(self.places),)), np.empty(len(self.places), INT64)
        self.pack = struct.Struct(f"{len(self.places)}q").pack_into
        self.addresses: list[int] = []
        """Those that the cells were filled from."""
        cell = {place: self.cells.address + INT64.itemsize * k for k, place in enumerate(self.places)}
        arguments = {k: [x if isinstance(x, int) else -cell[x] for x in its] for k, its in given.items()}
        self.launch = self.device.record(replay.lowering.commands, arguments)

    def fill(self, addresses: list[int]) -> None:
        self.addresses = []  # In case of Ctrl-C.
        self.pack(self.staged.data, 0, *[addresses[position] + start for position, start in self.places])
        self.device.write(self.cells.address, self.staged)
        self.addresses = addresses


def _new_array(view: View) -> GpuArray:
    return GpuArray(view.dtype, view.shape)


def _listed(types: Sequence[tuple]) -> str:
    return ", ".join(str(TensorType(*type)) for type in types)
