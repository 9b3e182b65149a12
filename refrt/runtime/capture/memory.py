"""The memory plan: which slot each block has, and which temporaries share their bytes."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from refrt.runtime.capture.plan import ARENA, Command, Fault, Launch, Plan, Repeat
from refrt_kernels.description import Kernel, Load, Nest, Store, fault_codes
from refrt_kernels.source import NestSource
from refrt_kernels.views import Memory, View

ALIGNMENT = 64
"""A cache line, and the widest vector."""


class MemoryPlanner:
    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults
        self.moved: dict[Memory, Memory] = {}
        """Temporaries that are written straight into the place to which they would have been copied."""
        self.times: dict[Kernel, int] = {}

    def home(self, memory: Memory) -> Memory:
        return self.home(self.moved[memory]) if memory in self.moved else memory

    def touched(self, command: Command) -> list[Memory]:
        """What a command reads or writes, and what its error message would need."""
        if not isinstance(command, Launch):
            inside = (memory for nested in command[1:] for inner in nested for memory in self.touched(inner))
            return [self.home(command.condition.memory), *inside]
        needed = [view for code in fault_codes(command.kernel) for view in self.faults[code - 1].operands]
        return [self.home(view.memory) for view in (*command.kernel.reads, *command.kernel.writes, *needed)]

    def move(self, commands: Sequence[Command], source: View, target: View) -> bool:
        """Have `commands` make `source` in `target`, if by then they have done with what `target` holds."""
        if not source.is_whole or source.memory in self.moved:
            return False
        writing = itertools.dropwhile(lambda command: source.memory not in self.touched(command), commands)
        for position, command in enumerate(writing):
            if target.memory in self.touched(command) and (
                position or not _in_place(command, source, target)
            ):
                return False
        self.moved[source.memory] = target.memory
        return True

    def lives(self, commands: Sequence[Command]) -> dict[Memory, list[int]]:
        """The first and last time at which each block is needed."""
        lives: dict[Memory, list[int]] = {}
        clock = itertools.count()

        def use(blocks: list[Memory]) -> int:
            now = next(clock)
            for memory in blocks:
                lives.setdefault(memory, [now, now])[1] = now
            return now

        def visit(command: Command) -> None:
            if isinstance(command, Launch):
                self.times[command.kernel] = use(self.touched(command))
                return
            start = use([self.home(command.condition.memory)])
            for inner in itertools.chain(*command[1:]):
                visit(inner)
            if isinstance(command, Repeat):  # The next iteration needs again what this one was given.
                use([memory for memory in self.touched(command) if lives[memory][0] <= start])

        for command in commands:
            visit(command)
        return lives

    def drop_copies(
        self, commands: list[Command], lives: dict[Memory, list[int]], lasting: set[Memory]
    ) -> None:
        """Where one block dies in a copy and another is born, the two can be the same block."""
        kept = []
        for command in commands:
            if not isinstance(command, Launch):
                for nested in command[1:]:
                    self.drop_copies(nested, lives, lasting)
            elif _is_whole_copy(kernel := command.kernel):
                source, target = (self.home(view.memory) for view in (*kernel.reads, *kernel.writes))
                if source is target:
                    continue
                if source not in lasting and lives[source][1] == lives[target][0] == self.times[kernel]:
                    self.moved[source], lives[target][0] = target, lives.pop(source)[0]
                    continue
            kept.append(command)
        commands[:] = kept

    def assign(self, plan: Plan, results: list[View], contents: Mapping[Memory, np.ndarray]) -> None:
        """Give all memory its slot and start, and fill in the fields of `plan` that describe them."""
        given = {*contents, *(view.memory for view in plan.arguments)}
        lives = self.lives(plan.commands)
        self.drop_copies(plan.commands, lives, given | {view.memory for view in results})
        for memory in (*lives, *(view.memory for view in results)):
            if (array := contents.get(memory)) is not None:
                plan.constants[View.new(array.dtype, array.shape)._replace(memory=memory)] = array
        plan.outputs = list({view.memory: view for view in results if view.memory not in given}.values())
        for slot, view in enumerate([*plan.constants, *plan.arguments, *plan.outputs], ARENA + 1):
            view.memory.slot = slot
        plan.results = [view.memory.slot for view in results]
        plan.arena_bytes = pack({memory: life for memory, life in lives.items() if memory.slot < 0})
        for memory in self.moved:
            memory.moved_to = self.home(memory)
            memory.slot, memory.start = self.home(memory).slot, self.home(memory).start


def pack(lives: dict[Memory, list[int]]) -> int:
    """Put each block, in order of time, into the tightest gap between the living. Returns the peak."""
    living: list[tuple[int, int, int]] = []  # Start, end and time of last use, sorted.
    peak = 0
    for memory, (first, last) in sorted(lives.items(), key=lambda item: item[1][0]):
        living = [block for block in living if block[2] >= first]
        size = -(-memory.nbytes // ALIGNMENT) * ALIGNMENT
        ends = [0, *(end for _, end, _ in living)]
        gaps = [(block[0] - end, end) for end, block in zip(ends, living) if block[0] - end >= size]
        memory.slot, memory.start = ARENA, min(gaps)[1] if gaps else ends[-1]
        bisect.insort(living, (memory.start, memory.start + size, last))
        peak = max(peak, memory.start + size)
    return peak


def _is_whole_copy(kernel: Kernel) -> bool:
    if not isinstance(kernel, Nest) or list(map(type, kernel.steps)) != [Load, Store]:
        return False
    (source,), (target,) = kernel.reads, kernel.writes
    return source.is_whole and target.is_whole and source.dtype == target.dtype


def _in_place(command: Command, source: View, target: View) -> bool:
    """Does each element of `source` come from the same element of `target`, which is read just that once?"""
    if (
        not isinstance(command, Launch)
        or not isinstance(nest := command.kernel, Nest)
        or fault_codes(command.kernel)
    ):
        return False
    loads = [step for step in nest.steps if isinstance(step, Load) and step.view.memory is target.memory]
    stores = [step for step in nest.steps if isinstance(step, Store) and step.view.memory is source.memory]
    if len(loads) != 1 or len(stores) != 1 or nest.is_ordered:
        return False
    (load,), (store,), writer = loads, stores, NestSource(nest)
    same_element = load.view[1:] == store.view[1:] and all(load.view.strides)
    read_once = sum(load in each.before + each.inside for each in writer.passes()) == 1
    return same_element and read_once and load in nest.leading_to([store])
