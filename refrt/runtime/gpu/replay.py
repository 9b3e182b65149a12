"""Running a plan on the GPU: a few direct launches, or one of a CUDA graph."""

from __future__ import annotations

import functools
import struct
from typing import cast

import numpy as np

from refrt.ir import INT64
from refrt.runtime.backend import Replay
from refrt.runtime.compiled import explain
from refrt.runtime.gpu.calls import write_call
from refrt.runtime.gpu.commands import in_order, kernels_of
from refrt.runtime.gpu.device import Addresses, Launch, current_device
from refrt.runtime.gpu.lowering import Lowering
from refrt.runtime.gpu.memory import GpuArray, Kind, download, shared_arena, upload
from refrt_kernels.cuda.control import REPORT
from refrt_kernels.cuda.kernel import CudaKernel
from refrt_kernels.views import View

MOST_COPIES = 2
"""A training step's weights go back and forth between two places, so two copies of a graph need no update."""

Place = tuple[int, int]
"""A position among a call's arguments and outputs, and a distance from that array's start."""


class GpuReplay:
    """The arena and the constants stay where they are. Each call has its own arguments and outputs."""

    launch: Launch

    def __init__(self, lowering: Lowering) -> None:
        self.device, self.lowering = current_device(), lowering
        self.fixed = [shared_arena(lowering.arena_bytes), *map(upload, lowering.plan.constants.values())]
        self.status = upload(np.zeros(1, INT64))
        self.kernels = list(kernels_of(lowering.commands))
        self.device.load(self.kernels)

    def function(self) -> Replay:
        return write_call(self.lowering.plan, self.fixed, self.launching())

    def launching(self) -> Launch:
        launch = self.launch
        if not self.lowering.may_fail:
            return launch

        def launch_and_check(addresses: Addresses) -> None:
            """Otherwise half-written results could become a model's new weights."""
            if self.device.report_of(launch, addresses):
                self.raise_first_fault(addresses)

        return launch_and_check

    def arguments(self, kernel: CudaKernel) -> list[int | Place]:
        """A number for each that is the same in every call."""
        own = [self.device.mailbox] if kernel is REPORT else map(self.place, kernel.arguments)
        return [self.status.address, *own]

    def place(self, argument: View | int) -> int | Place:
        if not isinstance(argument, View):
            return argument
        slot, start = argument.memory.slot, self.lowering.start(argument)
        return self.fixed[slot].address + start if slot < len(self.fixed) else (slot - len(self.fixed), start)

    def launcher(self, kernel: CudaKernel) -> Launch:
        """A function that launches the kernel by itself, given the addresses of a call's arrays."""
        arguments = self.arguments(kernel)
        places = [(k, *x) for k, x in enumerate(arguments) if isinstance(x, tuple)]
        values, launch = self.device.prepare(kernel, [x if isinstance(x, int) else 0 for x in arguments])

        def launch_on(addresses: Addresses) -> None:
            for parameter, position, start in places:
                values[parameter] = addresses[position] + start
            if error := launch():
                self.device.fail(error)

        return launch_on

    def raise_first_fault(self, addresses: Addresses) -> None:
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

    def fetch(self, addresses: Addresses, view: View) -> np.ndarray:
        place, memory = self.place(view._replace(offset=0)), np.empty(view.memory.nbytes, np.uint8)
        if memory.size:
            self.device.read(place if isinstance(place, int) else addresses[place[0]] + place[1], memory)
        return view.on(memory)


class DirectReplay(GpuReplay):
    """For very few kernels. The addresses are the kernels' arguments."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        launchers = list(map(self.launcher, self.kernels))

        def launch_all(addresses: Addresses) -> None:
            for launcher in launchers:
                launcher(addresses)

        self.launch = launchers[0] if len(launchers) == 1 else launch_all


class GraphReplay(GpuReplay):
    """A graph's arguments are fixed, so the addresses that change are looked up in cells on the card."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.copies = [_Copy(self)]
        """The one that was launched last is last."""
        self.launch = self.launch_a_copy

    def launch_a_copy(self, addresses: Addresses) -> None:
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
        if error := copy.launch():
            self.device.fail(error)


class _Copy:
    """One recording of a graph, with its own cells."""

    def __init__(self, replay: GraphReplay) -> None:
        self.device, given = replay.device, {kernel: replay.arguments(kernel) for kernel in replay.kernels}
        self.places = list(dict.fromkeys(x for its in given.values() for x in its if isinstance(x, tuple)))
        self.cells, self.staged = (
            GpuArray(Kind(INT64, (len(self.places),))),
            np.empty(len(self.places), INT64),
        )
        self.pack = struct.Struct(f"{len(self.places)}q").pack_into
        self.addresses: Addresses = ()
        """Those that the cells were filled from."""
        cell = {place: self.cells.address + INT64.itemsize * k for k, place in enumerate(self.places)}
        arguments = {k: [x if isinstance(x, int) else -cell[x] for x in its] for k, its in given.items()}
        self.launch = self.device.record(replay.lowering.commands, arguments)

    def fill(self, addresses: Addresses) -> None:
        self.addresses = ()  # In case of Ctrl-C.
        self.pack(self.staged.data, 0, *[addresses[position] + start for position, start in self.places])
        self.device.write(self.cells.address, self.staged)
        self.addresses = addresses
