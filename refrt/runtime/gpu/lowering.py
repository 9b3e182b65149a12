"""From a capture plan to the commands of a CUDA graph. Nothing here needs a GPU, or compiles anything."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from refrt.runtime.capture import plan as planned
from refrt.runtime.capture.plan import ARENA, Branch, Launch, Plan, Repeat, launches, views_of
from refrt.runtime.gpu.branches import Job, fork
from refrt.runtime.gpu.checks import with_checks_apart
from refrt.runtime.gpu.commands import Command, IfNode, WhileNode, kernels_of
from refrt.runtime.gpu.persistent import Persistent, steps
from refrt_kernels.cuda.control import NOTHING, REPORT, write_test
from refrt_kernels.cuda.endings import Epilogue, ending, fills_its_memory, is_epilogue, sum_of_parts
from refrt_kernels.cuda.kernel import MAX_ARGUMENTS, CudaKernel, Grid, Hardware, ceil_divide
from refrt_kernels.cuda.products import ProductWriter, in_memory_order, packed
from refrt_kernels.cuda.skeletons import needs_tiles, nest_of, write_alone
from refrt_kernels.cuda.teams import write_nest
from refrt_kernels.cuda.tiling import choose_tiling
from refrt_kernels.description import Kernel, Nest, Product, fault_codes
from refrt_kernels.views import Memory, View

ROOMY_BYTES = 1 << 30
"""Temporaries that share memory must run in order. Up to this total, each gets its own instead."""
STEPS_PER_LAUNCH = 128
"""How many scalar steps a thread gets through in the time that a launch takes."""
LAUNCHES_PER_TEST = 3
"""What one test of a conditional node costs."""
MOST_STAGES, MOST_NEIGHBOURS = 96, 16
"""In a persistent kernel, and of those, outside its loops and branches. More take too long to compile."""
LOOKAHEAD = 64
"""How far a product looks for its epilogue."""

Item = Job | IfNode | WhileNode


class Lowering:
    """`commands` is the graph. Temporaries lie in an arena of `arena_bytes`, where `start` says."""

    def __init__(self, plan: Plan, hardware: Hardware) -> None:
        self.plan, self.hardware = plan, hardware
        self.grid = Grid.filling(hardware, {view.memory: value for view, value in plan.constants.items()})
        commands = with_checks_apart(plan.commands) if len(plan.launches) > 2 else plan.commands
        self.uses = Counter(view.home for view in self.views(commands))
        temporaries = [memory for memory in self.uses if memory.slot == ARENA]
        self.is_roomy = sum(memory.nbytes for memory in temporaries) <= ROOMY_BYTES
        self.starts: dict[Memory, int] = {}
        self.arena_bytes = 0 if self.is_roomy else plan.arena_bytes
        for memory in temporaries if self.is_roomy else ():
            self.set_aside(memory)
        self.may_fail: set[CudaKernel] = set()
        self.commands: list[Command] = []
        items = self.with_report(list(self.lower(commands)))
        for is_job, group in groupby(items, lambda item: isinstance(item, Job)):
            run: list = list(group)
            self.commands += fork(run) if is_job and self.is_roomy else map(_command, run)

    def start(self, view: View) -> int:
        """The first element's distance in bytes from the address in its memory's slot."""
        return view.start - view.memory.start + self.starts.get(view.home, view.memory.start)

    def set_aside(self, memory: Memory) -> None:
        memory.slot = ARENA
        self.starts[memory] = ceil_divide(self.arena_bytes, 64) * 64
        self.arena_bytes = self.starts[memory] + memory.nbytes

    def views(self, commands: Sequence[planned.Command]) -> list[View]:
        return [*views_of(commands), *(x for each in launches(commands) for x in self.evidence(each.kernel))]

    def evidence(self, kernel: Kernel) -> list[View]:
        """What the host will read if this kernel fails, to say why."""
        return [view for code in fault_codes(kernel) for view in self.plan.faults[code - 1].operands]

    def job(self, kernel: CudaKernel, *parts: Kernel) -> Job:
        """A kernel that can fail also "writes" itself, so that whatever needs the status word can wait."""
        reads: set[Hashable] = {view.home for part in parts for view in part.reads}
        writes: set[Hashable] = {view.home for part in parts for view in part.writes}
        if any(map(fault_codes, parts)):
            self.may_fail.add(kernel)
            writes.add(kernel)
        return Job(kernel, reads, writes)

    def with_report(self, items: list[Item]) -> list[Item]:
        """The host hears as soon as nothing more can fail."""
        for position in reversed(range(len(items))):
            if not self.may_fail.isdisjoint(kernels_of([_command(items[position])])):
                return [*items[: position + 1], Job(REPORT, {*self.may_fail}, set()), *items[position + 1 :]]
        return items

    def lower(self, commands: Sequence[planned.Command]) -> Iterator[Item]:
        """Persistent kernels where they pay, conditional nodes elsewhere, and runs of kernels between."""
        waiting: list[Kernel] = []
        for is_small, group in groupby(commands, self.is_small):
            run = list(group)
            # Small neighbours join in, so that a loop's variables need not pass through the card's memory.
            for part in [run] if is_small and _suits_one_kernel(run) else [[command] for command in run]:
                if isinstance(part[0], Launch) and len(part) == 1:
                    waiting.append(part[0].kernel)
                    continue
                yield from self.lower_kernels(waiting)
                waiting = []
                yield from (is_small and _suits_one_kernel(part) and self.persistent(part)) or self.nodes(
                    part
                )
        yield from self.lower_kernels(waiting)

    def nodes(self, commands: Sequence[planned.Command]) -> Iterator[Item]:
        for command in commands:
            if isinstance(command, Branch):
                yield IfNode(write_test(command.condition), *map(self.body, command[1:]))
            elif isinstance(command, Repeat):
                yield WhileNode(write_test(command.condition), self.body(command.body))
            else:
                yield from self.lower_kernels([command.kernel])

    def body(self, commands: Sequence[planned.Command]) -> list[Command]:
        return [_command(item) for item in self.lower(commands)] or [NOTHING]

    def is_small(self, command: planned.Command) -> bool:
        """Would it be done before a graph had launched its kernels? Only a loop may take the whole card."""
        kernels = [launch.kernel for launch in launches([command])]
        allowance = len(kernels) + (0 if isinstance(command, Launch) else LAUNCHES_PER_TEST)
        blocks = self.hardware.multiprocessors if isinstance(command, Repeat) else 1
        return sum(map(steps, kernels)) <= allowance * STEPS_PER_LAUNCH * self.hardware.threads * blocks

    def persistent(self, commands: Sequence[planned.Command]) -> list[Job]:
        """None at all if it would have too many arguments."""
        whole = Persistent(commands, self.hardware, self.grid)
        inside = Counter(view.home for view in self.views(commands))
        wanted = {view.home for kernel in whole.kernels for view in self.evidence(kernel)}
        private = {m for m in inside if m.slot == ARENA and inside[m] == self.uses[m] and m not in wanted}
        *opening, kernel = whole.write(private)
        if len(kernel.arguments) >= MAX_ARGUMENTS:
            return []
        words = whole.counter.memory, whole.verdict.memory
        # Its stages run at other times than the memory plan thinks, so their temporaries share nothing.
        unplaced = [memory for memory in inside if memory.slot == ARENA and memory not in self.starts]
        for memory in (*words, *whole.spares.values(), *unplaced):
            self.set_aside(memory)
        # After a fault, garbage might keep a loop going for ever. So it waits to hear of any.
        jobs = [Job(each, {*self.may_fail}, {*words}) for each in opening]
        earlier, job = {*self.may_fail}, self.job(kernel, *whole.kernels)
        job.reads.update(inside, words, earlier)
        return [*jobs, job]

    def lower_kernels(self, kernels: list[Kernel]) -> Iterator[Job]:
        """A product waits for the kernel that only finishes it off, as a bias and an activation do."""
        finishing: dict[Kernel, Product] = {}
        for position, kernel in enumerate(kernels):
            later = kernels[position + 1 : position + LOOKAHEAD]
            if kernel in finishing:
                yield from self.lower_product(finishing[kernel], nest_of(kernel))
            elif not isinstance(kernel, Product) or not needs_tiles(kernel):
                yield self.job(write_alone(kernel, self.grid), kernel)
            elif (last := self.epilogue(kernel, later)) and last not in finishing:
                finishing[last] = kernel
            else:
                yield from self.lower_product(kernel, None)

    def epilogue(self, product: Product, later: Sequence[Kernel]) -> Kernel | None:
        """The first kernel that cannot run before the product, if it can run as a part of it."""
        for kernel in later:
            if any(view.home is product.out.home for view in (*kernel.reads, *self.evidence(kernel))):
                return kernel if is_epilogue(product, kernel) and not self.spoils(kernel, product) else None
            if self.spoils(kernel, product) or any(view.home is product.out.home for view in kernel.writes):
                return None
        return None

    def spoils(self, kernel: Kernel, product: Product) -> bool:
        """Does it write over the operands? The memory plan takes them to be dead once the product has run."""
        return any(self.overlap(x.home, y.home) for x in kernel.writes for y in product.reads)

    def overlap(self, a: Memory, b: Memory) -> bool:
        first, second = (self.starts.get(memory, memory.start) for memory in (a, b))
        return a.slot == b.slot and first < second + b.nbytes and second < first + a.nbytes

    def lower_product(self, product: Product, nest: Nest | None) -> Iterator[Job]:
        product, out, epilogue = in_memory_order(product), product.out, None
        if nest:
            reads = sum(view.home is out.home for view in nest.reads)
            epilogue = Epilogue(nest, out.home.slot == ARENA and self.uses[out.home] == 1 + reads)
        if packing := packed(product):
            copy, product = packing
            self.set_aside(product.b.memory)
            yield self.job(write_nest(copy, self.grid), copy)
        tiling = choose_tiling(product, self.grid, may_split=fills_its_memory(out))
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


def _suits_one_kernel(commands: Sequence[planned.Command]) -> bool:
    neighbours, stages = sum(isinstance(x, Launch) for x in commands), len(list(launches(commands)))
    return neighbours < len(commands) and neighbours <= MOST_NEIGHBOURS and stages <= MOST_STAGES


def _command(item: Item) -> Command:
    return item.kernel if isinstance(item, Job) else item
