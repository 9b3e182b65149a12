"""The CPU's loops round a nest or a routine. LLVM turns the innermost loop into vector code.

So what matters is which axis is innermost. It must be one along which memory is contiguous:
a folded axis for a sum over rows, and a kept axis for a sum over columns.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeGuard

from refrt_kernels.cpu import host
from refrt_kernels.cpu.source import FAR_BYTES, CpuKernel, Span, span, whole_span
from refrt_kernels.cpu.threads import POOL
from refrt_kernels.description import (
    Access,
    Compute,
    Fold,
    Nest,
    Position,
    Require,
    Routine,
    Scan,
    Step,
    Store,
    fault_codes,
)
from refrt_kernels.source import NestSource, Pass, Source, working_type

LINE = 16
"""How many float32 fill a cache line."""
COLUMNS = 512
"""How many columns are folded side by side. Their running values stay in the first-level cache."""
LONGEST_KEPT_ROW = 8192
"""A row up to this long may keep a costly value on the stack for its next pass."""
PREFETCHED = 256
"""The rows of a large tensor are prefetched this many elements at a time."""
STRIP = 32
"""A transpose is made in strips of this width, so that the cache lines of one are all at hand."""
WORTH_SHARING = 1 << 15
"""A nest with fewer points than this gains little from an even split among the threads."""
WORTH_INTERLEAVING = 64
"""A shorter loop would spend most of its time on the elements that are left over."""
_FOLDS = {"add": "add_in_any_order", "maximum": "float_maximum", "minimum": "float_minimum"}
"""The forms of these folds that LLVM can vectorise."""
_CONDITIONAL = re.compile("(.+) if (.+) else (.+)")
_POLYNOMIAL = 14
_COSTS = {
    r"exp|log|tanh|erf|sigmoid": _POLYNOMIAL,
    r"sin|cos|tan\(": 80,
    r"asin|acos|atan|power|divide|remainder": 200,
    r"/|sqrt": 6,
}


def cost(step: Step) -> int:
    """In vector instructions, roughly."""
    if not isinstance(step, Compute):
        return 1
    return max((price for pattern, price in _COSTS.items() if re.search(pattern, step.formula)), default=1)


def routine_kernel(routine: Routine) -> CpuKernel:
    source = Source()
    with source.block("for item in range(begin, end)"):
        source.call(routine, "item")
    spans = [whole_span(view, view in routine.writes) for view in (*routine.reads, *routine.writes)]
    cycles = 20 * max(view.size for view in (*routine.reads, *routine.writes))
    return CpuKernel(source, routine.count, cycles, lambda begin, end: spans, bool(routine.code))


def nest_kernel(nest: Nest) -> CpuKernel:
    if _has_contiguous_columns(nest) and not _is_pooling(nest):
        source: _Rows | _Columns = _Columns(nest)
    else:
        source = _Rows(nest, _has_small_window(nest))
    source.write_kernel()
    moves = sum(all(view.strides) for view in nest.reads + 2 * nest.writes)
    per_vector = max(1.5 * moves, sum(map(cost, nest.steps)) / 3)
    cycles = math.prod(nest.kept + nest.folded) * per_vector / (host.VECTOR_BYTES / 4)
    jobs, reach = math.prod(nest.kept[: source.shared]), partial(_reach, nest, source.shared)
    return CpuKernel(source, jobs, cycles, reach, bool(fault_codes(nest)), source.grain, source.is_window)


def _is_below_peak(step: Step) -> bool:
    """Is it an element less the largest of its row, as in a softmax?"""
    if not isinstance(step, Compute) or step.formula != "a - b":
        return False
    element, peak = step.inputs
    return type(peak) is Fold and peak.kind == "maximum" and peak.inputs == (element,)


def _has_small_window(nest: Nest) -> bool:
    """The loops over a small window are unrolled, which leaves a kept axis innermost."""
    is_large = math.prod(nest.kept + nest.folded) > 1 << 14
    return is_large and bool(nest.folded) and math.prod(nest.folded) <= 9 and not nest.is_ordered


def _is_pooling(nest: Nest) -> bool:
    """Does it only read its small windows? LLVM cannot vectorise across windows that are written."""
    return _has_small_window(nest) and not any(any(view.strides[len(nest.kept) :]) for view in nest.writes)


def _reach(nest: Nest, shared: int, begin: int, end: int) -> list[Span]:
    each = math.prod(nest.kept[1:shared])
    begin, end, spans = begin // each, -(-end // each), []
    for step in nest.steps:
        if isinstance(step, Access) and not isinstance(step, Position):
            view = step.view.sliced(0, begin, end - begin) if nest.kept else step.view
            is_written = isinstance(step, Store)
            is_shifted = len(step.inputs) > is_written
            spans.append(whole_span(view, is_written) if is_shifted else span(view, *view.reach, is_written))
    return spans


def _has_contiguous_columns(nest: Nest) -> bool:
    if not nest.kept or not nest.folded or nest.kept[-1] < 4:
        return False
    if any(step.dtype == bool for each in NestSource(nest).passes() for step in each.before + each.folds):
        return False  # The stack arrays cannot hold bools.
    column = len(nest.kept) - 1
    moves = [(x.view.strides[column], x.view.strides[-1]) for x in nest.steps if isinstance(x, Access)]
    full = [move for move in moves if all(move)] or moves  # A broadcast costs little either way.
    return sum(across == 1 for across, _ in full) > sum(down == 1 for _, down in full)


class _Loops(NestSource):
    innermost: frozenset[int] = frozenset()
    """The axes whose loops come inside all those that `loops` opens."""

    def __init__(self, nest: Nest, is_window: bool = False) -> None:
        super().__init__(nest)
        self.is_window = is_window
        self.kept = list(range(len(nest.kept)))
        self.folded = list(range(len(nest.kept), len(nest.kept + nest.folded)))
        self.ranges = ["begin, end"] * bool(nest.kept) + [self.parameter("n", size) for size in nest.kept[1:]]
        self.shared = 1
        """How many of the first axes the jobs count through."""
        self.ranges += [str(size) if is_window else self.parameter("n", size) for size in nest.folded]

    @property
    def grain(self) -> int:
        """Where jobs count through the axis of the vectors, they are handed out a cache line at a time."""
        has_vectors_across = bool(self.innermost) or self.is_window or not self.folded
        return LINE if has_vectors_across and self.shared == len(self.kept) else 1

    def share_two_axes(self) -> None:
        """A short first axis, such as a batch of three, cannot be divided evenly among the threads."""
        if self.nest.kept[0] < 4 * POOL.threads and self.nest.kept[0] % POOL.threads:
            n, self.shared = self.ranges[1], 2
            self.ranges[0] = f"begin // {n}, (end - 1) // {n} + 1"
            self.ranges[1] = f"begin - min(begin, i0 * {n}), min({n}, end - i0 * {n})"

    def stride(self, stride: int, axis: int) -> str:
        is_fixed = self.is_window and axis >= self.kept[-1] and 0 < stride <= 9
        return str(stride) if is_fixed else super().stride(stride, axis)

    def formula(self, step: Compute) -> str:
        if step.formula == "exp(a)" and _is_below_peak(step.inputs[0]):
            return "exp_of_negative(a)"
        return _CONDITIONAL.sub(r"select(\2, \1, \3)", step.formula)

    def combine(self, fold: Fold, total: str, value: str) -> str:
        if fold.dtype.kind != "f" or fold.kind == "multiply" or isinstance(fold, Scan):
            return super().combine(fold, total, value)
        function = "larger_number" if fold.may_skip_nan else _FOLDS[fold.kind]
        return f"{function}({total}, {value})"

    def loops(self, axes: Sequence[int], steps: Sequence[Step], inside: Callable[[list[Step]], None]) -> None:
        """Open a loop per axis. Each step is written as far out as it can be, and `inside` gets the rest."""
        rest = list(steps)
        with ExitStack() as stack:
            for position, axis in enumerate(axes):
                inner = self.innermost | set(axes[position:])
                ready = [x for x in rest if self.axes[x].isdisjoint(inner) and not isinstance(x, Fold)]
                self.write(ready)
                rest = [step for step in rest if step not in ready]
                stack.enter_context(self.block(f"for i{axis} in range({self.ranges[axis]})"))
            inside(rest)
            if axes and not self.innermost and axes[-1] == (self.kept + self.folded)[-1]:
                self.end_innermost(rest)

    def end_innermost(self, steps: Sequence[Step]) -> None:
        """In a long formula each instruction waits for the last. Other vectors fill the gaps."""
        is_long = (self.nest.kept + self.nest.folded)[-1] >= WORTH_INTERLEAVING
        if is_long and any(cost(step) == _POLYNOMIAL for step in steps):
            self.line("interleave()")

    def on_stack(self, step: Step, count: int) -> str:
        name = f"{self.names[step]}s"
        self.lines.insert(0, f"    {name} = on_stack({working_type(step.dtype)}, {count})")
        return name


class _Rows(_Loops):
    """The kept axes outside, and then one loop over the folded axes for each pass."""

    def write_kernel(self) -> None:
        first, *later = self.passes()
        self.saved: dict[Step, str] = {}
        """The arrays in which a pass leaves values for later ones."""
        self.computed: set[Step] = set()
        if len(self.folded) == 1 and self.nest.folded[0] <= LONGEST_KEPT_ROW and not self.is_window:
            self.choose_saved([first, *later])
        self.longest = max((each.inside for each in (first, *later)), key=lambda steps: sum(map(cost, steps)))
        has_several = bool(later and later[0].inside)
        self.far = [step for step in self.nest.steps if has_several and self.is_far(step)]

        def job(before: list[Step]) -> None:
            for each in (Pass(before, first.inside), *later):
                self.write_pass(each)

        with ExitStack() as stack:
            if self.is_transposing():
                length = self.ranges[-1]
                stack.enter_context(self.block(f"for start in range(0, {length}, {STRIP})"))
                self.ranges[-1] = f"start, min(start + {STRIP}, {length})"
            elif len(self.kept) > 1 and math.prod(self.nest.kept + self.nest.folded) >= WORTH_SHARING:
                self.share_two_axes()
            self.loops(self.kept, first.before, job)

    def is_transposing(self) -> bool:
        """Does a long row take a new cache line for each element, whose neighbours later rows will need?"""
        if self.folded or len(self.kept) < 2 or self.nest.kept[-1] < 8 * STRIP:
            return False
        return any(abs(view.strides[-1]) >= 16 * LINE and view.strides[-2] == 1 for view in self.nest.reads)

    def is_far(self, step: Step) -> TypeGuard[Access]:
        """Does it go row after row through more memory than the nearer caches hold?"""
        if not isinstance(step, Access) or len(self.folded) != 1 or self.nest.folded[0] < PREFETCHED:
            return False
        is_dense = step.view.strides[-2:] == (self.nest.folded[0], 1)
        return is_dense and step.view.memory.nbytes >= FAR_BYTES

    def choose_saved(self, passes: list[Pass]) -> None:
        """A pass computes again what an earlier one had, unless reading it back is cheaper."""
        seen: set[Step] = set()
        for each in passes:
            goals = [step for step in each.inside if isinstance(step, Fold | Store | Require)]
            costly = {step for step in seen if sum(map(cost, self.needed([step]))) > 5}
            each.inside = self.needed(goals, known=costly)
            for step in each.inside:
                if step in costly and step not in self.saved:
                    self.saved[step] = f"{self.on_stack(step, LONGEST_KEPT_ROW)}[i{self.folded[0]}]"
            seen.update(step for step in each.inside if isinstance(step, Compute) and step.dtype != bool)

    def write_pass(self, each: Pass) -> None:
        self.write(each.before)
        for fold in each.folds:
            self.line(f"{self.names[fold]} = {self.start(fold)}")
        if each.inside is self.longest and self.far:
            self.write_prefetching(each.inside)
        elif each.inside:
            self.loops(self.folded, each.inside, self.write_saving)

    def write_prefetching(self, steps: list[Step]) -> None:
        """Only the first and last passes touch memory. So that they need not wait, this one asks early."""
        coordinate, length = f"i{self.folded[0]}", self.ranges[-1]
        with self.block(f"for start in range(0, {length}, {PREFETCHED})"):
            self.line(f"{coordinate} = start + {length}  # The same place in the next row.")
            for step in self.far:
                self.line(f"prefetch({self.pointer_of(step)}, {self.index(step)}, {PREFETCHED})")
            with self.block(f"for {coordinate} in range(start, min(start + {PREFETCHED}, {length}))"):
                self.write_saving(steps)
                self.end_innermost(steps)

    def write_saving(self, steps: list[Step]) -> None:
        for step in steps:
            if step not in self.saved:
                self.write([step])
            elif step in self.computed:
                self.line(f"{self.names[step]} = {self.saved[step]}")
            else:
                self.line(f"{self.saved[step]} = {self.statement(step)}")
                self.computed.add(step)


class _Columns(_Loops):
    """The last kept axis innermost, a block at a time. What `_Rows` has once per job is here an array."""

    def write_kernel(self) -> None:
        *outer, self.column = self.kept
        self.innermost = frozenset([self.column])
        passes = self.passes()
        for step in (step for each in passes for step in (*each.before, *each.folds)):
            is_per_column = self.column in self.axes[step] or isinstance(step, Fold)
            if is_per_column and not isinstance(step, Store | Require):
                self.names[step] = f"{self.on_stack(step, COLUMNS)}[j]"
        first, last = ("0", self.ranges[self.column]) if outer else ("begin", "end")

        def blocks(before: list[Step]) -> None:
            with self.block(f"for block in range({first}, {last}, {COLUMNS})"):
                self.line(f"width = min({COLUMNS}, {last} - block)")
                for each in (Pass(before, passes[0].inside), *passes[1:]):
                    self.across(each.before, [f"{self.names[x]} = {self.start(x)}" for x in each.folds])
                    if each.inside:
                        self.loops(self.folded, each.inside, self.across)

        self.loops(outer, passes[0].before, blocks)

    def across(self, steps: list[Step], more: Sequence[str] = ()) -> None:
        same = [step for step in steps if self.column not in self.axes[step]]
        self.write(same)
        if len(same) < len(steps) or more:
            with self.block("for j in range(width)"):
                self.line(f"i{self.column} = block + j")
                self.write(step for step in steps if step not in same)
                for text in more:
                    self.line(text)
