"""What the CPU's loops round a nest have in common. LLVM turns the innermost loop into vector code."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from refrt_kernels.cpu.threads import POOL
from refrt_kernels.description import Compute, Fold, Nest, Require, Scan, Step, Store
from refrt_kernels.source import NestSource, Pass, working_type

LINE = 16
"""How many float32 fill a cache line."""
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


def _is_below_peak(step: Step) -> bool:
    """Is it an element less the largest of its row, as in a softmax?"""
    if not isinstance(step, Compute) or step.formula != "a - b":
        return False
    element, peak = step.inputs
    return type(peak) is Fold and peak.kind == "maximum" and peak.inputs == (element,)


class Loops(NestSource):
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
        self.saved: dict[Step, str] = {}
        """The arrays in which a pass leaves values for later ones."""
        self.computed: set[Step] = set()
        """The saved steps that an earlier pass has filled in."""

    def write_kernel(self) -> None:
        raise NotImplementedError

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

    def room_for(self, step: Step) -> str:
        """Where this point's value of a step is kept between passes."""
        raise NotImplementedError

    def choose_saved(self, passes: list[Pass]) -> None:
        """A pass computes again what an earlier one had, unless reading it back is cheaper."""
        seen: set[Step] = set()
        for each in passes:
            goals = [step for step in each.inside if isinstance(step, Fold | Store | Require)]
            costly = {step for step in seen if sum(map(cost, self.needed([step]))) > 5}
            each.inside = self.needed(goals, known=costly | self.computed)
            for step in each.inside:
                if step in costly and step not in self.saved:
                    self.saved[step] = self.room_for(step)
            numbers = (step for step in each.inside if isinstance(step, Compute) and step.dtype != bool)
            seen.update(step for step in numbers if self.innermost <= self.axes[step])

    def write_saving(self, steps: list[Step]) -> None:
        for step in steps:
            if step not in self.saved:
                self.write([step])
            elif step in self.computed:
                self.line(f"{self.names[step]} = {self.saved[step]}")
            else:
                self.line(f"{self.saved[step]} = {self.statement(step)}")
                self.computed.add(step)
