"""Lowering loops and branches to one persistent kernel: what is resident, and which stages are spread."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from refrt.ir import INT64
from refrt.runtime.capture.plan import Command, Launch, Repeat, launches, views_of
from refrt.runtime.gpu.barriers import Barrier, Item, Stage, Test, with_barriers
from refrt_kernels.cuda.kernel import SHARED_BYTES, CudaKernel, Grid, Hardware, ceil_divide
from refrt_kernels.cuda.persistent import PersistentWriter
from refrt_kernels.cuda.skeletons import needs_tiles, nest_of, write_alone
from refrt_kernels.description import Kernel, Nest, Product, Routine, fault_codes
from refrt_kernels.views import Memory, View

STEPS_PER_MEETING = 128
"""How many scalar steps a thread gets through in the time that blocks take to meet."""
MEETINGS_PER_SPREAD = 4
"""What it costs to spread any stage at all. Blocks meet twice, and each time they lose their caches."""
MOST_BLOCKS = 64
"""More would make meetings longer."""
WORTH_FETCHING = 4096
"""A tensor that is only read is made resident if it has no more bytes than this."""


def steps(kernel: Kernel) -> float:
    """A rough count of its scalar operations."""
    if isinstance(kernel, Routine):
        return math.inf
    if isinstance(kernel, Product) and needs_tiles(kernel):
        return 2 * math.prod(kernel.counts)
    nest = nest_of(kernel)
    return math.prod(nest.kept + nest.folded) * len(nest.steps)


class Persistent:
    """Some commands, with everything decided but where the residents come from and go to."""

    def __init__(self, commands: Sequence[Command], hardware: Hardware, grid: Grid) -> None:
        self.commands, self.hardware = commands, hardware
        self.kernels = [launch.kernel for launch in launches(commands)]
        self.written = {view.home for kernel in self.kernels for view in kernel.writes}
        self.own_word, self.verdict, self.counter = (View.new(INT64, ()) for _ in range(3))
        self.spares: dict[Memory, Memory] = {}
        self.scratch = Memory(0)
        """It stands for the shared memory that each stage uses as it likes."""
        small = STEPS_PER_MEETING * hardware.threads
        is_one_block = max(map(steps, self.kernels), default=0) <= MEETINGS_PER_SPREAD * small
        blocks = 1 if is_one_block else min(hardware.multiprocessors, MOST_BLOCKS)
        self.grid = dataclasses.replace(
            grid, multiprocessors=blocks, most_blocks=blocks, rounds=1, is_stage=True
        )
        self.spread = {k for k in self.kernels if blocks > 1 and (steps(k) > small or _may_vary(k))}
        self.choose_residents()

    def choose_residents(self) -> None:
        """If every block ran a stage that writes to the card's memory, they would trip over each other."""
        while True:
            self.lay_out({view.home for kernel in self.spread for view in kernel.writes})
            outward = {k for k in self.kernels if any(x.home not in self.grid.resident for x in k.writes)}
            if self.grid.most_blocks == 1 or outward <= self.spread:
                return
            self.spread |= outward

    def lay_out(self, excluded: Collection[Memory]) -> None:
        """Smallest first, for as long as there is room."""
        room = min(SHARED_BYTES, self.hardware.most_shared_bytes - SHARED_BYTES)
        loaded = (view.home for view in views_of(self.commands) if not self.grid.is_number(view))
        resident, end = {self.own_word.memory: 0}, 16
        for memory in sorted(dict.fromkeys(loaded), key=lambda memory: memory.nbytes):
            is_wanted = memory not in excluded and (memory in self.written or memory.nbytes <= WORTH_FETCHING)
            if is_wanted and end + memory.nbytes <= room:
                resident[memory] = end
                end += ceil_divide(memory.nbytes, 16) * 16
        self.grid = dataclasses.replace(self.grid, resident=resident, scratch=end)

    def write(self, private: Collection[Memory]) -> list[CudaKernel]:
        """Nothing else touches the `private` memory, so its residents need not be copied in or out."""
        self.spares = {memory: Memory(memory.nbytes) for memory in self.exchanged() if memory in private}
        writer = PersistentWriter(
            self.grid, self.own_word, self.verdict, self.counter, _has_loop(self.commands)
        )
        items = [Test("if", self.own_word, []), *self.items(self.commands)]
        # The first meeting keeps results from being returned before every block has fetched its residents.
        _write(writer, [Barrier.GRID, *with_barriers(items, {*self.grid.resident, self.scratch})[0]])
        shown = [x for x in self.grid.resident if x not in private and x is not self.own_word.memory]
        return writer.finish(shown, [memory for memory in shown if memory in self.written])

    def exchanged(self) -> list[Memory]:
        """What one spread stage makes anew each time. With two copies, it need not wait for readers."""
        writers = Counter(view.home for kernel in self.kernels for view in kernel.writes)
        return [
            view.home
            for kernel in self.kernels
            if kernel in self.spread and not (isinstance(kernel, Nest) and kernel.is_ordered)
            for view in kernel.writes
            if writers[view.home] == 1 and all(view.home is not x.home for x in kernel.reads)
        ]

    def items(self, commands: Sequence[Command]) -> Iterator[Item]:
        for command in commands:
            if isinstance(command, Launch):
                yield from self.stage(command.kernel)
            else:
                bodies = [list(self.items(body)) for body in command[1:]]
                yield Test("while" if isinstance(command, Repeat) else "if", command.condition, bodies)

    def stage(self, kernel: Kernel) -> list[Item]:
        """One that can fail is followed by a test, so that its operands are still there to say why."""
        is_spread = kernel in self.spread
        grid = self.grid if is_spread else dataclasses.replace(self.grid, multiprocessors=1, most_blocks=1)
        written = write_alone(kernel, grid)
        words = [self.verdict if is_spread else self.own_word] if fault_codes(kernel) else []
        touches = {(view.home, False) for view in kernel.reads}
        touches |= {(view.home, True) for view in (*kernel.writes, *words)}
        touches |= {(self.scratch, True)} if written.shared_bytes else set()
        swaps = {view.home: self.spares[view.home] for view in kernel.writes if view.home in self.spares}
        stage = Stage(written, is_spread, frozenset(touches), swaps)
        return [stage, *(Test("if", word, []) for word in words)]


def _has_loop(commands: Sequence[Command]) -> bool:
    control = [command for command in commands if not isinstance(command, Launch)]
    return any(isinstance(command, Repeat) or any(map(_has_loop, command[1:])) for command in control)


def _may_vary(kernel: Kernel) -> bool:
    """Atomic adds come in any order. If each block made its own, they might disagree on a condition."""
    return isinstance(kernel, Nest) and kernel.is_ordered and not set(kernel.reads).isdisjoint(kernel.writes)


def _write(writer: PersistentWriter, items: Sequence[Item]) -> None:
    if not items:
        writer.line("pass")
    for item in items:
        if item is Barrier.GRID:
            writer.meet()
        elif item is Barrier.BLOCK:
            writer.synchronise()
        elif isinstance(item, Stage):
            for memory, spare in item.swaps.items():
                writer.swap(memory, spare)
            writer.stage(item.kernel, item.is_spread)
        elif not item.bodies:
            writer.stop_if(item.condition)
        else:
            for heading, body in zip([f"{item.keyword} {writer.holds(item.condition)}", "else"], item.bodies):
                with writer.block(heading):
                    _write(writer, body)
