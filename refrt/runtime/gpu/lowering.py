"""From a capture plan to the commands of a CUDA graph. Nothing here needs a GPU, or compiles anything."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from refrt.runtime.capture import plan as planned
from refrt.runtime.capture.plan import ARENA, Branch, Launch, Plan, Repeat, launches
from refrt.runtime.gpu.branches import Job, fork
from refrt.runtime.gpu.commands import Command, IfNode, WhileNode
from refrt_kernels.cuda.control import NOTHING, BlockWriter, write_test
from refrt_kernels.cuda.endings import Epilogue, as_nest, ending, fills_its_memory, is_epilogue, sum_of_parts
from refrt_kernels.cuda.kernel import MAX_ARGUMENTS, CudaKernel, Grid, Hardware, ceil_divide
from refrt_kernels.cuda.nests import write_nest
from refrt_kernels.cuda.products import ProductWriter, in_memory_order
from refrt_kernels.cuda.serial import write_routine
from refrt_kernels.cuda.tiling import choose_tiling
from refrt_kernels.description import Kernel, Nest, Product, Routine, fault_codes
from refrt_kernels.views import Memory, View

ROOMY_BYTES = 256 << 20
"""Temporaries that share memory must run in order. Up to this total, each gets its own instead."""
STEPS_PER_LAUNCH = 128
"""How many scalar steps each thread of one block gets through in the time that a launch takes."""
LAUNCHES_PER_TEST = 3
"""What one test of a conditional node costs."""
MOST_STAGES = 48
"""More would take too long to compile."""
LOOKAHEAD = 64
"""How far a product looks for its epilogue."""


class Lowering:
    """`commands` is the graph. Temporaries lie in an arena of `arena_bytes`, where `start` says."""

    def __init__(self, plan: Plan, hardware: Hardware) -> None:
        self.plan, self.hardware, self.grid = plan, hardware, Grid.filling(hardware)
        self.uses = Counter(view.home for view in self.views(plan.commands))
        temporaries = [memory for memory in self.uses if memory.slot == ARENA]
        self.is_roomy = sum(memory.nbytes for memory in temporaries) <= ROOMY_BYTES
        self.starts: dict[Memory, int] = {}
        self.arena_bytes = 0 if self.is_roomy else plan.arena_bytes
        for memory in temporaries if self.is_roomy else ():
            self.set_aside(memory)
        self.commands: list[Command] = []
        for is_job, group in groupby(self.lower(plan.commands), lambda item: isinstance(item, Job)):
            items: list = list(group)
            self.commands += fork(items) if is_job and self.is_roomy else map(_command, items)

    def start(self, view: View) -> int:
        """The first element's distance in bytes from the address in its memory's slot."""
        return view.start - view.memory.start + self.starts.get(view.home, view.memory.start)

    def set_aside(self, memory: Memory) -> None:
        memory.slot = ARENA
        self.starts[memory] = ceil_divide(self.arena_bytes, 64) * 64
        self.arena_bytes = self.starts[memory] + memory.nbytes

    def views(self, commands: Sequence[planned.Command]) -> Iterator[View]:
        for command in commands:
            if isinstance(command, Launch):
                kernel = command.kernel
                yield from (*kernel.reads, *kernel.writes, *self.evidence(kernel))
            else:
                yield command.condition
                for body in command[1:]:
                    yield from self.views(body)

    def evidence(self, kernel: Kernel) -> list[View]:
        """What the host will read if this kernel fails, to say why."""
        return [view for code in fault_codes(kernel) for view in self.plan.faults[code - 1].operands]

    def job(self, kernel: CudaKernel, *parts: Kernel) -> Job:
        reads: set[Hashable] = {view.home for part in parts for view in (*part.reads, *self.evidence(part))}
        writes: set[Hashable] = {view.home for part in parts for view in part.writes}
        if any(map(fault_codes, parts)):
            writes.add("status")  # So that the first fault in program order is the one that is reported.
        return Job(kernel, reads, writes)

    def lower(self, commands: Sequence[planned.Command]) -> Iterator[Job | IfNode | WhileNode]:
        for stretch in self.stretches(commands):
            if isinstance(stretch, Job):
                yield stretch
            elif isinstance(stretch, Branch):
                yield IfNode(
                    write_test(stretch.condition), self.body(stretch.then), self.body(stretch.otherwise)
                )
            elif isinstance(stretch, Repeat):
                yield WhileNode(write_test(stretch.condition), self.body(stretch.body))
            else:
                yield from self.lower_kernels(stretch)

    def body(self, commands: Sequence[planned.Command]) -> list[Command]:
        return [_command(item) for item in self.lower(commands)] or [NOTHING]

    def stretches(
        self, commands: Sequence[planned.Command]
    ) -> Iterator[Job | Branch | Repeat | list[Kernel]]:
        """Single-block kernels where they pay, conditional nodes elsewhere, and runs of kernels between."""
        waiting: list[Kernel] = []
        for is_small, group in groupby(commands, self.is_small):
            run = list(group)
            # Small neighbours join in, so that a loop's variables are private and fit in shared memory.
            whole = is_small and self.single_block(run)
            for item in [whole] if whole else run:
                if isinstance(item, Launch):
                    waiting.append(item.kernel)
                    continue
                yield waiting
                waiting = []
                yield item if isinstance(item, Job) else (is_small and self.single_block([item])) or item
        yield waiting

    def is_small(self, command: planned.Command) -> bool:
        """Would one block finish it before a graph had done launching its kernels?"""
        kernels = [launch.kernel for launch in launches([command])]
        allowance = len(kernels) + (0 if isinstance(command, Launch) else LAUNCHES_PER_TEST)
        return sum(map(_steps, kernels)) <= allowance * STEPS_PER_LAUNCH * self.hardware.most_threads

    def single_block(self, commands: Sequence[planned.Command]) -> Job | None:
        kernels = [launch.kernel for launch in launches(commands)]
        if len(kernels) > MOST_STAGES or all(isinstance(command, Launch) for command in commands):
            return None
        inside = Counter(view.home for view in self.views(commands))
        wanted = {view.home for kernel in kernels for view in self.evidence(kernel)}
        private = [m for m in inside if m.slot == ARENA and inside[m] == self.uses[m] and m not in wanted]
        writer = BlockWriter(self.hardware, private)
        _write_stages(writer, commands)
        job = self.job(writer.finish(), *kernels)
        job.reads.update(inside)  # With the conditions.
        return job if len(job.kernel.arguments) < MAX_ARGUMENTS else None

    def lower_kernels(self, kernels: list[Kernel]) -> Iterator[Job]:
        """A product waits for the kernel that only finishes it off, as a bias and an activation do."""
        finishing: dict[Kernel, Product] = {}
        for position, kernel in enumerate(kernels):
            later = kernels[position + 1 : position + LOOKAHEAD]
            if kernel in finishing:
                yield from self.lower_product(finishing[kernel], _nest(kernel))
            elif not isinstance(kernel, Product) or not _needs_tiles(kernel):
                yield self.job(write_alone(kernel, self.hardware), kernel)
            elif (last := self.epilogue(kernel, later)) and last not in finishing:
                finishing[last] = kernel
            else:
                yield from self.lower_product(kernel, None)

    def epilogue(self, product: Product, later: Sequence[Kernel]) -> Kernel | None:
        """The first kernel that cannot run before the product, if it can run as a part of it."""
        if not self.is_roomy:
            return None  # Shared temporaries may overlap the operands.
        homes = {view.home for view in (product.a, product.b, product.out)}
        for kernel in later:
            if any(view.home is product.out.home for view in (*kernel.reads, *self.evidence(kernel))):
                return kernel if is_epilogue(product, kernel) else None
            if any(view.home in homes for view in kernel.writes):
                return None
        return None

    def lower_product(self, product: Product, nest: Nest | None) -> Iterator[Job]:
        product, out, epilogue = in_memory_order(product), product.out, None
        if nest:
            reads = sum(view.home is out.home for view in nest.reads)
            epilogue = Epilogue(nest, out.home.slot == ARENA and self.uses[out.home] == 1 + reads)
        tiling = choose_tiling(product, self.hardware, may_split=fills_its_memory(out))
        if tiling.parts == 1:
            last = ending(out, epilogue)
            yield self.job(ProductWriter(product, tiling, self.grid, last).write_product(), product, last)
            return
        partial = View.new(out.dtype, (tiling.parts, out.size))
        self.set_aside(partial.memory)
        parts = dataclasses.replace(product, out=out._replace(memory=partial.memory))
        yield self.job(
            ProductWriter(parts, tiling, self.grid, ending(parts.out, None)).write_product(), parts
        )
        total = sum_of_parts(out, partial, epilogue)
        yield self.job(write_nest(total, self.grid), total)


def write_alone(kernel: Kernel, hardware: Hardware) -> CudaKernel:
    """One kernel for one description, with no epilogue joined to it and no split of its depth."""
    grid = Grid.filling(hardware)
    if isinstance(kernel, Routine):
        return write_routine(kernel, grid)
    if isinstance(kernel, Product) and _needs_tiles(kernel):
        tiling = choose_tiling(kernel, hardware, may_split=False)
        return ProductWriter(in_memory_order(kernel), tiling, grid, ending(kernel.out, None)).write_product()
    return write_nest(_nest(kernel), grid)


def _needs_tiles(product: Product) -> bool:
    return min(product.counts[1:]) > 1


def _write_stages(writer: BlockWriter, commands: Sequence[planned.Command]) -> None:
    if not commands:
        writer.line("pass")
    for command in commands:
        if isinstance(command, Launch):
            writer.stage(_nest(command.kernel))
            continue
        test = writer.holds(command.condition)
        headings = [f"while {test}"] if isinstance(command, Repeat) else [f"if {test}", "else"]
        for heading, body in zip(headings, command[1:]):
            with writer.block(heading):
                _write_stages(writer, body)


def _command(item: Job | IfNode | WhileNode) -> Command:
    return item.kernel if isinstance(item, Job) else item


def _nest(kernel: Kernel) -> Nest:
    assert not isinstance(kernel, Routine)
    return as_nest(kernel) if isinstance(kernel, Product) else kernel


def _steps(kernel: Kernel) -> float:
    if isinstance(kernel, Routine):
        return math.inf
    nest = _nest(kernel)
    return math.prod(nest.kept + nest.folded) * len(nest.steps)
