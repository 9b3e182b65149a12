"""Writing kernels as Python. This is the part that all targets share; each adds its own loops."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refrt_kernels.description import (
    Access,
    Accumulate,
    Compute,
    Fold,
    Load,
    Nest,
    Position,
    Require,
    Routine,
    Scan,
    Step,
    Store,
)  # fmt: skip
from refrt_kernels.views import View

_OPERAND = re.compile(r"\b[abc]\b")
HALF = np.dtype("float16")


class Source:
    """A function being written, and the arguments of one launch of it.

    A number in the text makes the code faster, but fit for fewer shapes. So sizes and strides
    become parameters, except for the few that decide how memory is walked.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arguments: dict[str, View | int] = {}
        """By parameter name. A view is passed as a pointer to its first element."""
        self._indent = "    "
        self._pointers: dict[tuple[Any, ...], str] = {}

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    def parameter(self, stem: str, argument: View | int) -> str:
        name = f"{stem}{sum(taken.rstrip('0123456789') == stem for taken in self.arguments)}"
        self.arguments[name] = argument
        return name

    def pointer(self, view: View, stem: str) -> str:
        key = view.memory, view.offset, stem
        if key not in self._pointers:
            self._pointers[key] = self.parameter(stem, view)
        return self._pointers[key]

    def text(self, name: str, leading: Sequence[str]) -> str:
        """`leading` names the target's own parameters, among which is `status`."""
        return "\n".join([f"def {name}({', '.join([*leading, *self.arguments])}):", *self.lines, ""])

    def call(self, routine: Routine, item: str) -> None:
        """Run a routine for one item."""
        pointers = [self.parameter("x", view) for view in routine.reads]
        pointers += [self.parameter("y", view) for view in routine.writes]
        numbers = [self.parameter("n", number) for number in routine.numbers]
        with self.block(f"if not {routine.name}({', '.join([item, *pointers, *numbers])})"):
            self.line(f"status[0] = {self.parameter('code', routine.code)}")


@dataclass
class Pass:
    """Steps that run once per job, and then steps that run at every point of the folded axes.

    A fold must finish before anything uses it, so a softmax takes three passes. `inside` lists all
    that its pass needs, including what an earlier pass has computed before.
    """

    before: list[Step] = field(default_factory=list)
    inside: list[Step] = field(default_factory=list)

    @property
    def folds(self) -> list[Fold]:
        return [step for step in self.inside if isinstance(step, Fold)]


class NestSource(Source):
    """Writes the steps of a nest. The target defines one coordinate per axis: `i0`, `i1`, ..."""

    def __init__(self, nest: Nest) -> None:
        super().__init__()
        self.nest = nest
        self.names = {step: f"v{number}" for number, step in enumerate(nest.steps)}
        self.axes: dict[Step, frozenset[int]] = {}
        """The axes along which each step's value changes."""
        self._indices: dict[tuple[int, ...], str] = {}
        folded = frozenset(range(len(nest.kept), len(nest.kept) + len(nest.folded)))
        for step in nest.steps:
            axes = frozenset[int]().union(*(self.axes[source] for source in step.inputs))
            if isinstance(step, Access):
                axes |= {axis for axis, stride in enumerate(step.view.strides) if stride}
            if isinstance(step, Fold):  # Each job has its own running value, even of a broadcast.
                axes = frozenset(range(len(nest.kept)))
            if isinstance(step, Scan) or (isinstance(step, Store) and len(step.inputs) > 1):
                axes |= folded
            self.axes[step] = axes
        self._folded = folded

    def varies(self, step: Step) -> bool:
        """Does the value change along the folded axes?"""
        return not self.axes[step].isdisjoint(self._folded)

    def passes(self) -> list[Pass]:
        ready: dict[Step, int] = {}  # The first pass that can use the value.
        for step in self.nest.steps:
            is_fold = isinstance(step, Fold) and not isinstance(step, Scan)
            ready[step] = max((ready[source] for source in step.inputs), default=0) + is_fold
        passes = [Pass() for _ in range(max(ready.values()) + 1)]
        goals: list[list[Step]] = [[] for _ in passes]
        for step, number in ready.items():
            if isinstance(step, Fold) and not isinstance(step, Scan):
                goals[number - 1].append(step)
            elif not self.varies(step):
                passes[number].before.append(step)
            elif isinstance(step, Store | Require):
                goals[number].append(step)
        for each, its_goals in zip(passes, goals):
            each.inside = self.needed(its_goals)
        return passes

    def needed(self, goals: Iterable[Step], known: Iterable[Step] = ()) -> list[Step]:
        """The goals and the varying steps that lead to them, without looking behind those `known`."""
        wanted, known = set(goals), set(known)
        for step in reversed(self.nest.steps):
            if step in wanted and step not in known:
                wanted.update(filter(self.varies, step.inputs))
        return [step for step in self.nest.steps if step in wanted]

    def stride(self, stride: int, axis: int) -> str:
        """Only broadcasts and unit strides are fixed in the text."""
        return str(stride) if stride == 1 else self.parameter("stride", stride)

    def index(self, step: Access) -> str:
        strides = step.view.strides
        if strides not in self._indices:  # Views that move together share their arithmetic.
            terms = [f"i{axis} * {self.stride(by, axis)}" for axis, by in enumerate(strides) if by]
            self._indices[strides] = " + ".join(term.removesuffix(" * 1") for term in terms) or "0"
        shifts = step.inputs[isinstance(step, Store) :]
        return " + ".join([self._indices[strides], *(self.names[shift] for shift in shifts)])

    def pointer_of(self, step: Access) -> str:
        return self.pointer(step.view, "x" if isinstance(step, Load) else "y")

    def element(self, step: Access) -> str:
        return f"{self.pointer_of(step)}[{self.index(step)}]"

    def start(self, fold: Fold) -> str:
        """The value of a fold before it has seen anything."""
        if fold.kind in ("add", "multiply"):
            return f"{working_type(fold.dtype)}({int(fold.kind == 'multiply')})"
        low, high = limits(fold.dtype)
        return f"{working_type(fold.dtype)}({low if fold.kind == 'maximum' else high})"

    def combine(self, fold: Fold, total: str, value: str) -> str:
        expression = {"add": "{} + {}", "multiply": "{} * {}"}.get(fold.kind, fold.kind + "({}, {})")
        return f"{working_type(fold.dtype)}({expression.format(total, value)})"

    def formula(self, step: Compute) -> str:
        return step.formula

    def write(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.line(self.statement(step))

    def statement(self, step: Step) -> str:
        name, inputs = self.names[step], [self.names[source] for source in step.inputs]
        if isinstance(step, Load):
            return f"{name} = {_widened(self.element(step), step.dtype)}"
        if isinstance(step, Position):
            return f"{name} = {self.index(step)} + {self.parameter('first', step.view.offset)}"
        if isinstance(step, Store):
            value = inputs[0]
            if isinstance(step, Accumulate):
                plus = "|" if step.dtype == bool else "+"
                value = f"({_widened(self.element(step), step.dtype)}) {plus} {value}"
            return f"{self.element(step)} = {f'to_half({value})' if step.dtype == HALF else value}"
        if isinstance(step, Fold):
            return f"{name} = {self.combine(step, name, inputs[0])}"
        if isinstance(step, Require):
            return f"if not {inputs[0]}: status[0] = {self.parameter('code', step.code)}"
        assert isinstance(step, Compute)
        expression = _OPERAND.sub(lambda letter: inputs["abc".index(letter[0])], self.formula(step))
        return f"{name} = {_converted(expression, step)}"


def working_type(dtype: np.dtype[Any]) -> str:
    """The Numba type that holds a value while it is in a register."""
    return {"bool": "boolean", "float16": "float32"}.get(dtype.name, dtype.name)


def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else ("-inf", "inf")


def _widened(element: str, dtype: np.dtype[Any]) -> str:
    """In memory a float16 is a uint16, and a bool is a uint8."""
    return {"float16": "from_half({})", "bool": "{} != 0"}.get(dtype.name, "{}").format(element)


def _converted(expression: str, step: Compute) -> str:
    """Numba widens small integers, so their results are narrowed again. Floats keep their type."""
    if step.dtype == HALF:
        return f"from_half(to_half({expression}))"
    if step.dtype.kind == "f" and step.inputs[-1].dtype == step.dtype:
        return expression
    if step.dtype.kind == "b":
        return f"{expression} != 0" if step.formula == "a" else expression
    if step.inputs[0].dtype.kind == "f" and step.dtype.itemsize < 4:
        expression = f"int32({expression})"  # A float that is out of range then wraps, as in NumPy.
    return f"{step.dtype.name}({expression})"
