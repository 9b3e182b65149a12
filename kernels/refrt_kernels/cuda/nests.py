"""Loop nests as CUDA kernels: a thread for each element or job, or a block for each scan."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from refrt_kernels.cuda.arithmetic import VARIANTS
from refrt_kernels.cuda.kernel import (
    LANES,
    CudaKernel,
    CudaSource,
    Grid,
    ceil_divide,
    is_wide,
    stored_type,
)
from refrt_kernels.description import (
    Access,
    Accumulate,
    Compute,
    Fold,
    Load,
    Nest,
    Scan,
    Step,
    Store,
)
from refrt_kernels.source import NestSource, working_type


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

    def write_map(self) -> CudaKernel:
        axes = self.kept + self.folded if self.runs_along_rows else self.folded + self.kept
        count = self.jobs * self.length
        is_large = count >= self.grid.threads * self.grid.most_blocks
        rest = count % LANES if len(axes) == 1 else 0
        wide = self.wide_accesses(self.nest.steps, axes, rest) if is_large else []
        width = LANES if wide else 1
        with self.grid_loop(axes, width):
            if wide and rest:
                self.write_ragged(wide, self.parameter("n", count))
            else:
                self.write_lanes(self.nest.steps, wide, axes)
        return self.finish(
            "scatter" if self.folded else "map", self.grid.blocks_for(ceil_divide(count, width))
        )

    def write_ragged(self, wide: Sequence[Access], count: str) -> None:
        """The last thread has fewer than four elements, and takes them one by one."""
        with self.block(f"if job + {LANES} <= {count}"):
            self.write_lanes(self.nest.steps, wide, [0])
        with self.block("else"), self.loop("i0", "job", count):
            self.write(self.nest.steps)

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

    def start_folds(self, folds: Sequence[Fold]) -> None:
        for fold in folds:
            self.line(f"{self.names[fold]} = {self.start(fold)}")

    def publish(self, fold: Fold) -> str:
        """Show this thread's value to the block. Returns a template for reading any thread's."""
        name, kind = self.names[fold], "float32" if fold.dtype == "float16" else stored_type(fold.dtype)
        self.shared_bytes = 8 * self.grid.threads
        self.line(f"{name}_parts = {self.scratch(kind)}")
        self.line(f"{name}_parts[cuda.threadIdx.x] = {name}")
        self.line("cuda.syncthreads()")
        return f"{working_type(fold.dtype)}({name}_parts[{{}}])"

    @contextmanager
    def grid_loop(self, axes: Sequence[int], width: int = 1) -> Iterator[None]:
        """Deal the points of some axes out to all threads of the grid, `width` at a time."""
        count = math.prod(self.sizes[axis] for axis in axes)
        thread = f"block * {self.grid.threads} + cuda.threadIdx.x"
        self.line(f"job = ({thread}) * {width}" if width > 1 else f"job = {thread}")
        with self.shares(
            "job", self.parameter("n", count), self.grid.threads * width, ceil_divide(count, width)
        ):
            self.locate("job", axes)
            yield

    def locate(self, flat: str, axes: Sequence[int]) -> None:
        self.decode(flat, [f"i{axis}" for axis in axes], [self.sizes[axis] for axis in axes])

    def wide_accesses(self, steps: Sequence[Step], axes: Sequence[int], rest: int = 0) -> list[Access]:
        """The loads and stores that can move four aligned elements at once along the last of `axes`.

        The `rest` of that axis is dealt with apart.
        """
        if not axes:
            return []
        last, length = axes[-1], self.sizes[axes[-1]] - rest
        plain = (x for x in steps if isinstance(x, Load | Store) and len(x.inputs) == isinstance(x, Store))
        return [x for x in plain if x.dtype.itemsize == 4 and is_wide(x.view.sliced(last, 0, length), last)]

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
        loads = [step for step in wide if isinstance(step, Load)]
        self.load_lanes(loads, "4")
        self.each_lane(steps, wide, axes[-1], "4", given=loads)

    def load_lanes(self, loads: Iterable[Access], tag: str) -> None:
        """The four values of the step `v` are called `v_tag`."""
        for step in loads:
            self.line(f"{self.names[step]}_{tag} = load4({self.pointer(step.view, 'x')}, {self.index(step)})")

    def clear_lanes(self, steps: Iterable[Step], tag: str) -> None:
        for step in steps:
            self.line(f"{self.names[step]}_{tag} = four({working_type(step.dtype)}(0))")

    def each_lane(
        self, steps: Sequence[Step], wide: Sequence[Access], axis: int, tag: str,
        given: Collection[Step], kept: Collection[Step] = (),
    ) -> None:  # fmt: skip
        stores = [step for step in wide if isinstance(step, Store)]
        self.clear_lanes(stores, tag)
        with self.block(f"for lane in range({LANES})"):
            self.write_lane(steps, tag, given, [*kept, *stores])
            self.line(f"i{axis} += 1")
        for step in stores:
            place = f"{self.pointer(step.view, 'y')}, {self.index(step)} - {LANES}"
            self.line(f"store4({place}, {self.names[step]}_{tag})")

    def write_lane(
        self, steps: Sequence[Step], tag: str, given: Collection[Step], kept: Collection[Step]
    ) -> None:
        """Some steps' four values are `given`, and those of others are `kept` for later."""
        for step in steps:
            name = value = self.names[step]
            if step in given:
                self.line(f"{name} = get_lane({name}_{tag}, lane)")
            elif step in kept and isinstance(step, Store):
                value = self.names[step.inputs[0]]
            else:
                self.write([step])
            if step in kept:
                self.line(f"{name}_{tag} = set_lane({name}_{tag}, lane, {value})")

    def combine(self, fold: Fold, total: str, value: str) -> str:
        if fold.kind == "maximum" and fold.may_skip_nan and fold.dtype.kind == "f":
            return f"fmax({total}, {value})"
        return super().combine(fold, total, value)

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
