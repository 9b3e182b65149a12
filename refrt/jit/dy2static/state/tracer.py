"""The trace: a graph builder, with a journal of writes and a record of reads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, cast

import numpy as np

from refrt.core import Scalar, Tensor, state
from refrt.core.thread import suspended
from refrt.ir import Builder, Location, Node, Op, Region, TensorType, Type, Value, user_location
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.state.guards import Guards, Miss
from refrt.jit.dy2static.state.journal import Aliases, Journal, Older
from refrt.jit.dy2static.state.kinds import is_atom
from refrt.jit.dy2static.state.markers import Poison
from refrt.ops import Primitive
from refrt.ops.control import Composite
from refrt.ops.marks import DETACH, IDENTITY, OVERWRITE
from refrt.passes.residuals import as_result
from refrt.passes.structure import emit_call

MAX_NODES = 500_000
"""A Python loop that only a run-time error would end never stops tracing."""


def current_trace() -> Trace:
    return cast(Trace, state.trace)


class Trace:
    def __init__(self) -> None:
        self.builder = Builder()
        self.guards = Guards()
        self.journal = Journal(self.is_outsider)
        self.aliases, self.twins = Aliases(), Aliases()
        """Which objects may share their contents, and which of those may be the very same object."""
        self.inputs: list[tuple[Any, str]] = []
        """For each argument of the program: the tensor or number, and how the guard function gets it."""
        self.stand_ins: dict[int, Tensor] = {}
        """The traced handle of each tensor from outside. The real one is never written to."""
        self.leaves: dict[Value, Tensor] = {}
        """Whose `.grad` collects the gradient of these values."""
        self.partly_tracked: set[Value] = set()
        """The merged values that need a gradient on one path only."""
        self.pylayers: dict[Region | None, Node] = {}
        """The node of each PyLayer's forward region."""
        self.varying: set[str] = set()
        """The paths of Python numbers that change so often that they are inputs."""
        self.doubts_read: set[int] = set()
        """The ids of the `Poison`s and `Maybe`s that the code has tried to use."""
        self.names_read: set[tuple[int, str]] = set()
        """The outside variables and attributes whose own value the code has read, by owner id and name."""
        self.handlers: list[Callable[[], Any]] = []
        """For each `try` that is running, the exception types that it catches."""
        self.stdout = sys.stdout
        self.own_classes: list[type] = []
        """The classes that the traced code has defined. Eager mode would make them afresh for every call."""
        self.layer_path = ""
        self.fixed_location: Location | None = None
        self._stand_in_ids: set[int] = set()
        self._codes: dict[Any, tuple[int, Any]] = {}
        self._emitted = 0

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        refuse(problem, remedy)

    def check(self, holds: Tensor, error: Exception) -> None:
        """Record that the program raises `error` unless `holds`. `recorder.py` knows how."""
        raise NotImplementedError

    def is_outsider(self, x: Any) -> bool:
        return id(x) in self.guards.sources

    def code_of(self, x: Any) -> int:
        """The number that stands for `x` where a tensor picks it."""
        key = (type(x), repr(x)) if is_atom(x) else id(x)
        return self._codes.setdefault(key, (len(self._codes), x))[0]

    def older(self, *roots: Any) -> Older:
        return Older(self.journal, roots, lambda x: id(x) in self._stand_in_ids)

    def at_user(self) -> Builder:
        """The builder, set to the user's line and to the thread's switches."""
        builder = self.builder
        builder.location = self.fixed_location or user_location(self.layer_path)
        builder.priority, builder.grad_enabled = state.priority, state.grad_enabled
        return builder

    @contextmanager
    def located(self, location: Location) -> Iterator[None]:
        outer, self.fixed_location = self.fixed_location, location
        try:
            yield
        finally:
            self.fixed_location = outer

    def emit(self, op: Op, operands: Sequence[Value]) -> Node:
        self._emitted += 1
        if self._emitted > MAX_NODES:
            refuse(
                f"The program has grown past {MAX_NODES:,} nodes.",
                "loop on a tensor, as in `range(n_tensor)`",
            )
        return self.at_user().emit(op, operands)

    def apply(self, op: Primitive, operands: Sequence[Tensor]) -> Tensor:
        result = self.emit(op, [self.value(operand) for operand in operands]).results[0]
        result.stop_gradient |= op is DETACH
        return Tensor(result)

    def value(self, tensor: Tensor) -> Value:
        return self.current(tensor)._data

    def handle(self, tensor: Tensor) -> Tensor:
        """The handle that the trace reads and writes for `tensor`."""
        if type(tensor._data) is Value:
            return tensor
        return self.stand_ins[id(tensor)] if id(tensor) in self.stand_ins else self.lift(tensor)

    def current(self, tensor: Tensor) -> Tensor:
        handle = self.handle(tensor)
        self.require_sound(handle)
        view = handle._view
        if view is not None and view.is_stale():
            fresh = view.stops()[-1]
            return fresh if view.passes_gradient else Tensor(self._overwritten(handle._data, fresh._data))
        value = self.visible(handle._data)
        return handle if value is handle._data else Tensor(value)

    def require_sound(self, x: Any, name: str = "") -> None:
        """Refuse to go on with a poisoned object."""
        poison = x if type(x) is Poison else self.journal.overrides.get(id(x))
        if type(poison) is Poison:
            self.doubts_read.add(id(poison))
            poison.refuse(name or (x._data.name if isinstance(x, Tensor) else ""))

    def visible(self, value: Value) -> Value:
        """`value`, as the region being traced can see it."""
        while value.region not in self.builder.open_regions:
            node = self.pylayers.get(value.region)
            if node is None:
                refuse(
                    "This tensor was made in a branch, a loop or another trace that has ended, and got "
                    "here by a route that the converter cannot follow.",
                    "hand it on in a variable, an attribute, a list or a dict",
                )
            count, value = len(node.results), as_result(node, node.regions[0], value)
            for backward in node.regions[1:] if len(node.results) > count else ():
                backward.add_argument(value.type)
        return value

    def lift(self, tensor: Tensor, type: TensorType | None = None) -> Tensor:
        """Make a tensor from outside into an argument of the program."""
        with suspended():
            type, stops = type or tensor.type, tensor.stop_gradient
        source = self.guards.pin(tensor, tensor._name)
        self.guards.note_tensor(tensor, type)
        stand_in = Tensor(self.add_input(tensor, source.variable, type, source.path, stops))
        self.stand_ins[id(tensor)] = stand_in
        self._stand_in_ids.add(id(stand_in))
        if tensor._track is not None and tensor._track.step is None:
            self.leaves[stand_in._data] = tensor
        return stand_in

    def lift_number(self, number: float, expression: str, path: str) -> Scalar:
        """Make a Python number from outside into an argument of the program."""
        getter, array = f"Tensor(array({expression}))", np.array(number)
        kind = type(number)
        self.guards.require(
            f"type({expression}) is {self.guards.code.constant(kind)}", Miss(path, f"a {kind.__name__}")
        )
        for (_, known), argument in zip(self.inputs, self.builder.open_regions[0].arguments):
            if known == getter:
                return Scalar(argument)
        return Scalar(self.add_input(Tensor(array), getter, TensorType(array.dtype, ()), path, True))

    def add_input(self, tensor: Tensor, getter: str, type: Type, path: str, stop_gradient: bool) -> Value:
        self.inputs.append((tensor, getter))
        return self.builder.open_regions[0].add_argument(type, stop_gradient, path)

    def will_write(self, owner: Any, affected: Aliases | None = None) -> None:
        """Call before changing any object."""
        self.journal.watch(owner)
        for other in (affected or self.aliases).others(owner):
            problem = (
                "{} may or may not be the object that is changed in place here: "
                "an earlier branch or loop on a tensor decides."
            )
            poison = Poison(problem, "copy it first with `clone()` or `copy()`", user_location())
            self.journal.override(other, poison)
        if not self.journal.scopes:  # Nothing can undo this, so later writes need not look back again.
            (affected or self.aliases).parents.pop(id(owner), None)

    def store(self, target: Tensor, new: Tensor) -> None:
        handle, old, value = self.handle(target), self.value(target), self.value(new)
        if not state.grad_enabled:
            value = self._overwritten(old, value)
        if old in self.leaves:
            self.leaves[value] = self.leaves[old]
        self.will_write(handle)
        handle._data = value

    def _overwritten(self, old: Value, new: Value) -> Value:
        """The numbers of `new`, on the gradient path of `old`."""
        if old.stop_gradient and new.stop_gradient:
            return new
        operands = [new] if old.stop_gradient else [new, self.visible(old)]
        result = self.emit(DETACH if old.stop_gradient else OVERWRITE, operands).results[0]
        result.stop_gradient, result.name = old.stop_gradient, old.name
        return result

    def is_leaf(self, tensor: Tensor) -> bool:
        value = self.value(tensor)
        self.guard_leafness(tensor)
        return value.stop_gradient or value in self.leaves

    def is_marked_on_every_path(self, tensor: Tensor) -> bool:
        """Is `stop_gradient` the same whichever way the branches and loops go?"""
        pending, seen = [self.value(tensor)], set(self.partly_tracked)
        if pending[0].stop_gradient:
            return True
        while pending:
            value = pending.pop()
            if not value.stop_gradient and value not in seen:
                if value.producer is None or value in self.leaves:
                    return True
                seen.add(value)
                pending += value.producer.operands
        return False

    def guard_leafness(self, tensor: Tensor) -> None:
        if tensor._track is not None:
            variable, path, _ = self.guards.sources[id(tensor)]
            is_leaf = tensor._track.step is None
            miss = Miss(f"{path}.is_leaf", str(is_leaf))
            self.guards.require(f"({variable}._track.step is None) is {is_leaf}", miss)

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        handle, old = self.handle(tensor), self.value(tensor)
        if handle is tensor or stop:
            value = self.emit(DETACH if stop else IDENTITY, [old]).results[0]
        else:  # The caller's tensor will be a leaf, so its gradient has to come out of the program.
            variable, path, _ = self.guards.sources[id(tensor)]
            leaf = self.add_input(
                tensor, f"{self.guards.code.constant(_as_leaf)}({variable})", old.type, path, False
            )
            value = self._overwritten(leaf, old)
        value.stop_gradient, value.name = stop, old.name
        if not stop:
            self.leaves[value] = tensor
        self.will_write(handle, self.twins)
        handle._data, handle._view = value, handle._view and handle._view.detached()

    def composite(self, op: Composite, inputs: Sequence[Tensor], body: Callable[..., Any]) -> Any:
        operands = [self.value(x) for x in inputs]
        with self.builder.inside() as region:
            arguments = [
                region.add_argument(v.type, v.stop_gradient, name) for v, name in zip(operands, op.inputs)
            ]
            returned = body(
                *((Scalar if isinstance(x, Scalar) else Tensor)(a) for x, a in zip(inputs, arguments))
            )
            region.results = [
                self.value(y) for y in ([returned] if isinstance(returned, Tensor) else returned)
            ]
        results = emit_call(self.at_user(), op, operands, region).results
        for result in results:
            result.name = ""
        return Tensor(results[0]) if isinstance(returned, Tensor) else type(returned)(map(Tensor, results))

    def inline(self, region: Region, operands: Sequence[Tensor]) -> list[Tensor]:
        values = [self.value(operand) for operand in operands]
        builder = self.at_user()
        builder.grad_enabled &= not all(value.stop_gradient for value in values)
        return [Tensor(result) for result in builder.inline(region, values)]


def _as_leaf(tensor: Tensor) -> Tensor:
    tensor.stop_gradient = False
    return tensor
