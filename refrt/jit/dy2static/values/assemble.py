"""Putting frozen values together again from a program's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from refrt.core import Tensor, constant
from refrt.core.tape import Step, Track
from refrt.ir import ListType, Location, Value
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.state.codegen import Code
from refrt.jit.dy2static.state.contents import rebuilt, shell_of
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed
from refrt.jit.dy2static.state.markers import Layout, Maybe, Text
from refrt.jit.dy2static.state.tracer import Trace
from refrt.jit.dy2static.values.frozen import Broken, Freezer, Frozen, Group, Leaf, Rows, put_together
from refrt.jit.dy2static.values.number_kinds import as_kind
from refrt.ops.lists import Items


class Assembler:
    """Writes code that makes Python values from `out`, a list with one tensor for each of `values`."""

    def __init__(self, trace: Trace, at: Location | None = None) -> None:
        self.trace, self.at, self.code = trace, at, Code()
        self.freeze = Freezer(trace, opens_outsiders=False)
        self.values: list[Value] = []
        self.variables: dict[Frozen, str | None] = {}

    def output(self, value: Value) -> str:
        self.values.append(value)
        return f"out[{len(self.values) - 1}]"

    def outsider(self, x: Any) -> str:
        return self.code.constant(x)

    def expression(self, x: Any, name: str = "") -> str:
        return self._expression(self.freeze(x), name)

    def _expression(self, frozen: Frozen, name: str) -> str:
        if isinstance(frozen, Broken):
            frozen.poison.refuse(name)
        if frozen.is_whole:
            return self._whole(frozen.original)
        if frozen not in self.variables:
            self.variables[frozen] = None
            self.variables[frozen] = self.code.bind(self._made(frozen, name))
        return self.variables[frozen] or refuse(
            "An object that holds itself cannot leave.", "break the cycle", self.at
        )

    def _made(self, frozen: Any, name: str) -> str:
        constant = self.code.constant
        if isinstance(frozen, Group):
            return self._group(frozen, name)
        if isinstance(frozen, Rows):
            columns = ", ".join(self._expression(column, name) for column in frozen.grown.columns)
            rows = f"{constant(_rows)}({constant(frozen.grown.layout)}, {columns})"
            return rows if isinstance(frozen.original, list) else f"tuple({rows})"
        tensor = self.tensor(frozen)
        if isinstance(frozen.value.type, ListType):
            return f"[{self._item(frozen, 'item')} for item in {constant(_unpack)}({tensor})]"
        return self._item(frozen, tensor)

    def tensor(self, leaf: Leaf) -> str:
        return self.output(leaf.value)

    def _item(self, leaf: Leaf, tensor: str) -> str:
        """The Python value that a tensor stands for."""
        if leaf.options:
            options = ", ".join(f"{code}: {self._whole(x)}" for code, x in leaf.options.items())
            return f"{{{options}}}[{tensor}.item()]"
        if leaf.kind:
            return f"{self.code.constant(as_kind)}({tensor}, {self._expression(leaf.kind, '')})"
        return f"{tensor}.item()" if leaf.is_weak else tensor

    def _group(self, group: Group, name: str) -> str:
        x, items = group.original, {key: self._expression(item, name) for key, item in group.items.items()}
        if type(x) is Maybe:
            return f"{items['value']} if {items['present']} else {items['otherwise']}"
        if type(x) is Text:
            return f"{items['function']}(*{items['args']})"
        if type(x) in (tuple, list):
            listed = "".join(f"{item}, " for item in items.values())
            return f"({listed})" if type(x) is tuple else f"[{listed}]"
        pairs = ", ".join(f"{self.expression(key)}: {item}" for key, item in items.items())
        if type(x) is dict:
            return f"{{{pairs}}}"
        return f"{self.code.constant(rebuilt)}({self.code.constant(shell_of(x))}, {{{pairs}}})"

    def _whole(self, x: Any) -> str:
        if is_atom(x) or is_fixed(x):
            return self.code.constant(x)
        if self.trace.is_outsider(x):
            return self.outsider(x)
        if isinstance(x, np.ndarray):
            return f"{self.code.constant(x.copy())}.copy()"
        if callable(x) and not (type(x) is FunctionType and x.__closure__) and not hasattr(x, "args"):
            return self.code.constant(x)
        refuse(
            f"A {type(x).__name__} that was made in the converted function cannot outlive the call.",
            "hand out tensors, numbers, strings, containers or plain objects instead",
            self.at,
        )


class HostAssembler(Assembler):
    """For the arguments of a call that waits until the program runs."""

    def outsider(self, x: Any) -> str:
        if isinstance(x, Tensor):
            return self.tensor(Leaf(x, self.trace.value(x)))
        return super().outsider(x)

    def tensor(self, leaf: Leaf) -> str:
        made = super().tensor(leaf)
        if not leaf.value.stop_gradient and not isinstance(leaf.value.type, ListType):
            self.code.lines.append(f"{made}.stop_gradient = False")  # It shows when a tensor is printed.
        return made


def deferred(
    trace: Trace, function: Callable[..., Any], *args: Any
) -> tuple[Callable[..., Any], list[Value]]:
    """`function(*args)` as a function of arrays, and the values to call it with."""
    assembler = HostAssembler(trace)
    assembler.freeze = Freezer(trace, opens_outsiders=True)
    call = f"return {assembler.code.constant(function)}(*{assembler.expression(args)})"
    lines = [f"out = list(map({assembler.code.constant(Tensor)}, arrays))", *assembler.code.lines, call]
    return assembler.code.function("deferred", "*arrays", lines), assembler.values


def _rows(layout: Layout, *columns: list[Any]) -> list[Any]:
    return [put_together(layout, iter(row)) for row in zip(*columns)]


def _unpack(packed: Tensor) -> list[Tensor]:
    """A run-time list as a Python list. Its tensors send their gradients back as one list."""
    tensors = [Tensor(item) for item in packed._data]
    if packed._track is not None:
        step = _Unpacked(packed._track, tensors)
        for index, tensor in enumerate(tensors):
            tensor._track = Track(step, index)
    return tensors


class _Unpacked(Step):
    def __init__(self, track: Track, tensors: list[Tensor]) -> None:
        super().__init__([track])
        self.types = [tensor.type for tensor in tensors]

    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> list[Tensor]:
        gradients = {track.index: gradient._current() for track, gradient in arrived.items()}
        for index, type in enumerate(self.types):
            if index not in gradients:
                gradients[index] = constant(np.zeros(type.shape, type.dtype))
        return [Tensor(Items([gradients[index]._data for index in range(len(self.types))]))]

    def release(self) -> None:
        pass
