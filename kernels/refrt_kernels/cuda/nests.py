"""Loop nests as CUDA kernels.

A map gives each element a thread. A nest with folded axes gives each job a *team* of threads,
from one to a whole block, which share the folded axes and then combine what they have found.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from refrt_kernels.cuda.arithmetic import VARIANTS
from refrt_kernels.cuda.kernel import (
    LANES,
    NEIGHBOURS,
    CudaKernel,
    CudaSource,
    Grid,
    ceil_divide,
    is_wide,
    power_of_two,
    stored_type,
)
from refrt_kernels.description import (
    Access,
    Accumulate,
    Compute,
    Fold,
    Load,
    Nest,
    Require,
    Scan,
    Step,
    Store,
)
from refrt_kernels.source import NestSource, working_type


def write_nest(nest: Nest, grid: Grid) -> CudaKernel:
    writer = NestWriter(nest, grid)
    if not nest.folded or writer.is_atomic:
        return writer.write_map()
    if writer.is_long_scan:
        return writer.write_scan()
    team = writer.team_size()
    return writer.write_teams(team) if team > 1 else writer.write_jobs()


def _scatters(step: Step) -> bool:
    return isinstance(step, Store) and len(step.inputs) > 1


class NestWriter(NestSource, CudaSource):
    def __init__(self, nest: Nest, grid: Grid) -> None:
        super().__init__(nest)
        self.grid = grid
        self.sizes = (*nest.kept, *nest.folded)
        self.kept, self.folded = list(range(len(nest.kept))), list(range(len(nest.kept), len(self.sizes)))
        self.jobs, self.length = math.prod(nest.kept), math.prod(nest.folded)
        self.numbers: dict[Step, str] = {}
        """The parameters that stand for loads of constants."""

    @property
    def is_atomic(self) -> bool:
        """A scatter that only adds can have a thread for every update."""
        last = [step for step in self.nest.steps if isinstance(step, Store | Fold)]
        return self.nest.is_ordered and all(isinstance(s, Accumulate) and s.dtype.itemsize >= 4 for s in last)

    @property
    def is_long_scan(self) -> bool:
        """A lone scan, with too few jobs to fill the card, and long enough to give each job a block."""
        kinds = [type(step) for step in self.nest.steps if isinstance(step, Fold) or _scatters(step)]
        return kinds == [Scan] and self.jobs <= self.grid.most_blocks and self.length >= 2 * self.grid.threads

    @property
    def runs_along_rows(self) -> bool:
        """Are neighbours in memory on a folded axis, as in a softmax, and not on a kept one?"""
        views = [step.view for step in self.nest.steps if isinstance(step, Load)]
        if not (self.kept and self.folded and views):
            return bool(self.folded)
        largest = max(views, key=lambda view: math.prod(n for n, by in zip(self.sizes, view.strides) if by))
        across, along = (abs(largest.strides[axes[-1]]) or math.inf for axes in (self.kept, self.folded))
        return along < across

    def team_size(self) -> int:
        """Enough threads to fill the card, as long as each has something to do."""
        if self.nest.is_ordered:
            return 1
        filling = self.grid.threads * self.grid.most_blocks // self.jobs
        if self.runs_along_rows:
            # A row that is read again stays in the L1 cache only if few are open, which takes large teams.
            is_reread = sum(bool(each.inside) for each in self.passes()) > 1
            least = self.length // (2 * LANES) if is_reread else NEIGHBOURS
            return power_of_two(min(max(least, filling), self.length // LANES, self.grid.threads))
        most = self.grid.threads // min(self.jobs, NEIGHBOURS, self.grid.warp)
        return power_of_two(min(filling, self.length // LANES, most))

    def write_map(self) -> CudaKernel:
        axes = self.kept + self.folded if self.runs_along_rows else self.folded + self.kept
        count = self.jobs * self.length
        is_large = count >= self.grid.threads * self.grid.most_blocks
        wide = self.wide_accesses(self.nest.steps, axes) if is_large else []
        width = LANES if wide else 1
        with self.grid_loop(axes, width):
            self.write_lanes(self.nest.steps, wide, axes)
        return self.finish("scatter" if self.folded else "map", self.grid.blocks_for(count // width))

    def write_jobs(self) -> CudaKernel:
        """One thread walks a whole job, in order."""
        with self.grid_loop(self.kept):
            for each in self.passes():
                self.write(each.before)
                self.start_folds(each.folds)
                if each.inside:
                    self.write_nested_loops(self.folded, each.inside)
        return self.finish("walk", self.grid.blocks_for(self.jobs))

    def write_nested_loops(self, axes: Sequence[int], steps: Sequence[Step]) -> None:
        if not axes:
            return self.write(steps)
        with self.loop(f"i{axes[0]}", "0", self.parameter("n", self.sizes[axes[0]])):
            self.write_nested_loops(axes[1:], steps)

    def write_scan(self) -> CudaKernel:
        """Each thread totals a piece of the row, and then scans it on from the pieces before it."""
        (only,) = self.passes()
        (scan,), name = only.folds, self.names[only.folds[0]]
        piece = self.parameter("n", ceil_divide(self.length, self.grid.threads))
        self.line(f"begin = cuda.threadIdx.x * {piece}")
        self.line(f"end = min(begin + {piece}, {self.parameter('n', self.length)})")
        self.locate("block", self.kept)
        self.write(only.before)

        def walk_piece(steps: Sequence[Step]) -> None:
            with self.loop("point", "begin", "end"):
                self.locate("point", self.folded)
                self.write(steps)

        self.start_folds([scan])
        walk_piece(self.needed([scan]))
        partial = self.publish(scan)
        self.start_folds([scan])
        with self.block("for other in range(cuda.threadIdx.x)"):
            self.line(f"{name} = {self.combine(scan, name, partial.format('other'))}")
        walk_piece(only.inside)
        return self.finish("scan", self.jobs)

    def write_teams(self, team: int) -> CudaKernel:
        """Adjacent threads read adjacent memory, so a team's members are adjacent only along rows."""
        teams = self.grid.threads // team
        gap = 1 if self.runs_along_rows else teams
        jobs, length = self.parameter("n", self.jobs), self.parameter("n", self.length)
        names, inner = ("team, member", team) if gap == 1 else ("member, team", teams)
        self.line(f"{names} = split(cuda.threadIdx.x, {inner})")
        self.line(f"first = block * {teams}")
        with self.block(f"while first < {jobs}"):
            self.line("# A team with no job still has to turn up at the barriers.")
            self.line(f"length = {length} if first + team < {jobs} else 0")
            self.line(f"job = min(first + team, {jobs} - 1)")
            self.locate("job", self.kept)
            once: list[Step] = []
            for each in self.passes():
                once += [step for step in each.before if isinstance(step, Store | Require)]
                self.write(step for step in each.before if step not in once)
                self.start_folds(each.folds)
                if each.inside:
                    self.write_share(each.inside, team, may_be_wide=gap == 1)
                for fold in each.folds:
                    self.combine_team(fold, team, gap)
            self.write_once(once)
            self.step_on("first", f"blocks * {teams}")
        return self.finish("fold", self.grid.blocks_for(self.jobs * team))

    def write_share(self, steps: Sequence[Step], team: int, may_be_wide: bool) -> None:
        """One member's part of one pass."""
        wide = self.wide_accesses(steps, self.folded) if may_be_wide else []
        width = LANES if wide else 1
        with self.loop("point", f"member * {width}", "length", team * width):
            self.locate("point", self.folded)
            self.write_lanes(steps, wide, self.folded)

    def write_once(self, steps: Sequence[Step]) -> None:
        if {view.home for view in self.nest.reads} & {view.home for view in self.nest.writes}:
            self.line("cuda.syncthreads()")  # An update in place must wait for the slowest reader.
        if steps:
            with self.block("if member == 0 and length > 0"):
                self.write(steps)

    def start_folds(self, folds: Sequence[Fold]) -> None:
        for fold in folds:
            self.line(f"{self.names[fold]} = {self.start(fold)}")

    def combine_team(self, fold: Fold, team: int, gap: int) -> None:
        """Leave the team's total with every member: by shuffles in a warp, by shared memory between warps."""
        name, span = self.names[fold], team * gap
        distance = gap
        while distance < min(span, self.grid.warp):
            self.line(f"{name} = {self.combine(fold, name, f'shuffle({name}, {distance})')}")
            distance *= 2
        if distance == span:
            return
        partial = self.publish(fold)
        self.line(f"leader = cuda.threadIdx.x & {~(span - distance)}")
        self.line(f"{name} = {partial.format('leader')}")
        with self.block(f"for other in range({distance}, {span}, {distance})"):
            self.line(f"{name} = {self.combine(fold, name, partial.format('leader + other'))}")
        self.line("cuda.syncthreads()")

    def publish(self, fold: Fold) -> str:
        """Show this thread's value to the block. Returns a template for reading any thread's."""
        name, kind = self.names[fold], "float32" if fold.dtype == "float16" else stored_type(fold.dtype)
        self.shared_bytes = 8 * self.grid.threads
        self.line(f"{name}_parts = shared({self.grid.scratch}, {kind})")
        self.line(f"{name}_parts[cuda.threadIdx.x] = {name}")
        self.line("cuda.syncthreads()")
        return f"{working_type(fold.dtype)}({name}_parts[{{}}])"

    @contextmanager
    def grid_loop(self, axes: Sequence[int], width: int = 1) -> Iterator[None]:
        """Deal the points of some axes out to all threads of the grid, `width` at a time."""
        count = self.parameter("n", math.prod(self.sizes[axis] for axis in axes))
        thread = f"block * {self.grid.threads} + cuda.threadIdx.x"
        self.line(f"job = ({thread}) * {width}" if width > 1 else f"job = {thread}")
        with self.block(f"while job < {count}"):
            self.locate("job", axes)
            yield
            self.step_on("job", f"blocks * {self.grid.threads * width}")

    def locate(self, flat: str, axes: Sequence[int]) -> None:
        self.decode(flat, [f"i{axis}" for axis in axes], [self.sizes[axis] for axis in axes])

    def wide_accesses(self, steps: Sequence[Step], axes: Sequence[int]) -> list[Access]:
        """The loads and stores that can move four aligned elements at once along the last of `axes`."""
        plain = (x for x in steps if isinstance(x, Load | Store) and len(x.inputs) == isinstance(x, Store))
        return [x for x in plain if axes and x.dtype.itemsize == 4 and is_wide(x.view, axes[-1])]

    def element(self, step: Access) -> str:
        if not self.grid.is_number(step.view):
            return super().element(step)
        if step not in self.numbers:
            bits = int.from_bytes(self.grid.constants[step.view.memory].tobytes(), "little", signed=True)
            self.numbers[step] = self.parameter("number", bits)
        return f"from_bits({self.numbers[step]}, {stored_type(step.dtype)})"

    def write_lanes(self, steps: Sequence[Step], wide: Sequence[Access], axes: Sequence[int]) -> None:
        """The steps for one element, or for four between wide loads and wide stores."""
        if not wide:
            return self.write(steps)
        loads: list[Access] = [step for step in wide if isinstance(step, Load)]
        stores: list[Access] = [step for step in wide if isinstance(step, Store)]
        for step in loads:
            self.line(f"{self.names[step]}_4 = load4({self.pointer(step.view, 'x')}, {self.index(step)})")
        for step in stores:
            self.line(f"{self.names[step]}_4 = four({step.dtype.name}(0))")
        with self.block(f"for lane in range({LANES})"):
            for each in steps:
                name = self.names[each]
                if each in loads:
                    self.line(f"{name} = get_lane({name}_4, lane)")
                elif each in stores:
                    self.line(f"{name}_4 = set_lane({name}_4, lane, {self.names[each.inputs[0]]})")
                else:
                    self.write([each])
            self.line(f"i{axes[-1]} += 1")
        for step in stores:
            place = f"{self.pointer(step.view, 'y')}, {self.index(step)} - {LANES}"
            self.line(f"store4({place}, {self.names[step]}_4)")

    def statement(self, step: Step) -> str:
        name, inputs = self.names[step], [self.names[source] for source in step.inputs]
        if isinstance(step, Accumulate) and self.is_atomic:
            return f"atomic_add({self.pointer(step.view, 'y')}, {self.index(step)}, {inputs[0]})"
        if type(step) is Store and not _scatters(step):
            # A value that many jobs compute alike, such as one number beside a map, is stored by the first.
            alike = [f"i{axis} == 0" for axis in self.kept if not step.view.strides[axis]]
            return f"if {' and '.join(alike)}: " * bool(alike) + super().statement(step)
        if isinstance(step, Compute) and step.formula == "a * b" and step.dtype in ("float32", "float64"):
            # NVVM would merge a plain product into a later sum. Then `x * y - max(x * y)` is not zero
            # at the maximum, and a softmax of large numbers overflows.
            return f"{name} = rounded_product({', '.join(inputs)})"
        variants = VARIANTS[step.dtype.kind]
        return re.sub(r"\w+(?=\()", lambda call: variants.get(call[0], call[0]), super().statement(step))
