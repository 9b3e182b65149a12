"""Flattening a plan into a table of kernel pointers, with jumps for its branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.runtime.capture.memory import ALIGNMENT
from refrt.runtime.capture.plan import ARENA, Branch, Command, Launch, Plan, Repeat, launches
from refrt_kernels.cpu import layout as at
from refrt_kernels.cpu.abreast import with_rows_abreast
from refrt_kernels.cpu.host import Function, addresses_of
from refrt_kernels.cpu.nests import nest_kernel, routine_kernel
from refrt_kernels.cpu.phases import Phase
from refrt_kernels.cpu.source import CpuKernel
from refrt_kernels.cpu.threads import ENTER, POOL, SERVE
from refrt_kernels.cpu.tiles import packing_kernel, product_kernel
from refrt_kernels.cpu.tiling import Tiling
from refrt_kernels.description import Kernel, Nest, Product
from refrt_kernels.views import View

MAX_PACKED_BYTES = 8 << 20
"""A larger matrix does not stay in the caches from one iteration to the next."""


def parts_of(kernel: Kernel) -> Sequence[Kernel]:
    return with_rows_abreast(kernel) if isinstance(kernel, Nest) else [kernel]


def cpu_kernel(kernel: Kernel, packed: View | None = None) -> CpuKernel:
    if isinstance(kernel, Product):
        return product_kernel(Tiling(kernel, bool(packed)), packed)
    return nest_kernel(kernel) if isinstance(kernel, Nest) else routine_kernel(kernel)


class Assembly:
    """The words of a program, in the format of `refrt_kernels.cpu.layout`."""

    def __init__(self, plan: Plan) -> None:
        self.tables: list[np.ndarray] = []
        """The kernels' own constants, and last the program itself. Their slots follow those of the plan."""
        self.uses_threads = False
        first_argument = ARENA + 1 + len(plan.constants)
        self._first_table = first_argument + len(plan.arguments) + len(plan.outputs)
        self._code = [0] * at.HEADER
        for view in plan.arguments:
            strides = [by * (size > 1 and view.size > 0) for size, by in zip(view.shape, view.byte_strides)]
            self._code += [id(np.dtype(view.dtype.type)), len(view.shape), *view.shape, *strides]
        start = len(self._code)
        self._data: list[int] = []
        """The kernels' arguments, and the threads' shares of each phase."""
        self._phase: Phase | None = None
        """The kernels that are not yet in the code."""
        self._packed: dict[Kernel, View] = {}
        self.status_start = plan.arena_bytes
        """The arena has the plan's temporaries, the packed matrices, the status word and the addresses."""
        self._functions: dict[int, Function] = {}
        """By the place in the data that waits for its address."""
        self.emit(plan.commands)
        self.instruction(at.STOP)
        self.link()

        slots = self._first_table + len(self.tables) + 1
        self.workspace_bytes = self.status_start + 8 * (1 + slots)
        header = {
            at.POOL: POOL.address, at.NEEDS_HELPERS: self.uses_threads, at.ARRAY_TYPE: id(np.ndarray),
            at.TABLE_START: self.status_start + 8, at.SLOTS: slots, at.FIRST_ARGUMENT: first_argument,
            at.ARGUMENTS: len(plan.arguments), at.CODE: start, at.DATA: len(self._code),
        }  # fmt: skip
        self._code[: at.HEADER] = [header[word] for word in range(at.HEADER)]
        self.tables.append(np.array(self._code + self._data, np.int64))

    def instruction(self, *words: int) -> int:
        """Append one, and return where its second word is: a jump's target can be filled in later."""
        self.end_phase()
        self._code += [*words, *[0] * (at.INSTRUCTION - len(words))]
        return len(self._code) - at.INSTRUCTION + 1

    def emit(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if isinstance(command, Launch):
                for kernel in parts_of(command.kernel):
                    self.launch(cpu_kernel(kernel, self._packed.get(kernel)))
                continue
            if isinstance(command, Repeat):
                self.pack_before(command)
            condition = command.condition
            skip = self.instruction(at.JUMP_UNLESS, 0, condition.memory.slot, condition.start)
            self.emit(command[1])
            jump = self.instruction(at.JUMP, skip - 1)
            self._code[skip] = len(self._code)
            if isinstance(command, Branch):
                self.emit(command.otherwise)
                self.end_phase()
                self._code[jump] = len(self._code)

    def pack_before(self, loop: Repeat) -> None:
        """A matrix that a loop does not change is packed once, not in every iteration."""
        kernels = [launch.kernel for launch in launches(loop.body)]
        written = {view.home for kernel in kernels for view in kernel.writes}
        for kernel in kernels:
            if isinstance(kernel, Product) and kernel.b.home not in written and kernel not in self._packed:
                tiling = Tiling(kernel)
                packed = View.new(kernel.b.dtype, (tiling.depth, tiling.padded_columns))
                if tiling.batches == 1 and packed.memory.nbytes <= MAX_PACKED_BYTES:
                    packed.memory.slot, packed.memory.start = ARENA, self.status_start
                    self.status_start += -(-packed.memory.nbytes // ALIGNMENT) * ALIGNMENT
                    self._packed[kernel] = packed
                    self.launch(packing_kernel(tiling, packed))

    def launch(self, kernel: CpuKernel) -> None:
        if not (self._phase and self._phase.admit(kernel)):
            self.end_phase()
            self._phase = Phase(kernel)

    def end_phase(self) -> None:
        phase, self._phase = self._phase, None
        if not phase:
            return
        calls = [(call.shares, *self.prepared(call.kernel)) for call in phase.calls]
        start, length = len(self._data), at.CALL * len(calls) + 1
        for thread in range(phase.threads):
            for shares, function, arguments in calls:
                if thread < len(shares):
                    self._functions[len(self._data)] = function
                    self._data += [0, len(self._data) - arguments, *shares[thread]]
            self._data += [0] * (start + (thread + 1) * length - len(self._data))
        self.uses_threads |= phase.threads > 1
        cycles = sum(call.kernel.cycles for call in phase.calls)
        self.instruction(at.RUN, start, length, phase.threads, int(cycles))

    def prepared(self, kernel: CpuKernel) -> tuple[Function, int]:
        """What is to be compiled, and the place of its arguments in the data."""
        for view, array in kernel.tables.items():
            view.memory.slot = self._first_table + len(self.tables)
            self.tables.append(array)
        place = len(self._data)
        for x in kernel.source.arguments.values():
            self._data += [x.memory.slot, x.start] if isinstance(x, View) else [x]
        return kernel.function, place

    def link(self) -> None:
        """All that a call needs is compiled in one go, so that several processes can share the work."""
        loops = [ENTER, SERVE] if self.uses_threads else [ENTER]
        addresses = addresses_of([*loops, *self._functions.values()])[len(loops) :]
        for place, address in zip(self._functions, addresses):
            self._data[place] = address
        self._functions.clear()
