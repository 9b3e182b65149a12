"""A trace for saving. Building the result and making the writes, otherwise Python code, become data."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.formats.extras import structure
from refrt.formats.extras.structure import Structure
from refrt.formats.writer import unique_names
from refrt.ir import Location, Region, Value, join
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.recorder import FullTrace
from refrt.jit.dy2static.results import Finisher
from refrt.jit.dy2static.state.contents import CONTAINERS
from refrt.jit.dy2static.state.kinds import is_atom, same_atom
from refrt.jit.dy2static.state.markers import UNBOUND, Maybe, Picked, Text
from refrt.jit.dy2static.tracing import parameter_names, trace_function
from refrt.jit.dy2static.values.frozen import Broken, Freezer, Frozen, Group, Leaf, Rows
from refrt.jit.input_spec import Declared, InputSpec, map_leaves, with_stand_ins

_CONSTANTS = (type(None), bool, int, float, str)
_UNDECIDED = {
    Maybe: "something that is None on some runs",
    Picked: "an object that a tensor picks",
    Text: "text that a tensor decides",
}


@dataclass
class Signature:
    args: list[Any]
    kwargs: dict[str, Any]
    arguments: list[tuple[str, Structure]]
    input_names: list[str]

    @classmethod
    def of(cls, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Signature:
        names: list[str] = []

        def described(x: Any, name: str) -> Structure:
            if isinstance(x, InputSpec):
                names.append(x.name or re.sub(r"\W+", "_", name).strip("_") or "x")
                return ["tensor", len(names) - 1]
            if type(x) is dict:
                return ["dict", [[_key(key), described(item, f"{name}_{key}")] for key, item in x.items()]]
            if type(x) in (list, tuple):
                return [type(x).__name__, [described(item, f"{name}_{k}") for k, item in enumerate(x)]]
            return structure.constant(x if type(x) in _CONSTANTS else None)

        pairs = [*zip(parameter_names(function, len(args)), args), *kwargs.items()]
        return cls(args, kwargs, [(name, described(x, name)) for name, x in pairs], unique_names(names))


@dataclass
class Exported:
    """The parts of a `Variant`, with tensors where that has names."""

    signature: Signature
    body: Region
    parameters: list[Tensor]
    writes: list[tuple[int, int]]
    result: Structure

    @classmethod
    def of(cls, function: Any, signature: Signature) -> Exported:
        """Inputs ask for gradients, so that PyLayers keep their backward. One changed in place cannot."""
        try:
            return cls._traced(function, signature, stop_gradient=False)
        except ValueError as error:
            if "in place" not in str(error):
                raise
        return cls._traced(function, signature, stop_gradient=True)

    @classmethod
    def _traced(cls, function: Any, signature: Signature, stop_gradient: bool) -> Exported:
        def marked(x: Any) -> Any:
            return InputSpec(x.shape, x.dtype, x.name, stop_gradient) if isinstance(x, InputSpec) else x

        def finisher(trace: FullTrace, at: Location) -> Finisher:
            made.append(_Exporter(trace, at))
            return made[0]

        made: list[_Exporter] = []
        declared: Declared = {}
        args, kwargs = with_stand_ins(map_leaves(marked, (signature.args, signature.kwargs)), declared)
        tracing = trace_function(function, args, kwargs, declared, finisher=finisher)
        body, parameters = tracing.traced.program.body, tracing.inputs[len(signature.input_names) :]
        for argument, name in zip(body.arguments, signature.input_names):
            argument.name = name
        return cls(signature, body, parameters, list(made[0].writes.items()), made[0].result)


class _Exporter(Finisher):
    def function(self, result: Any) -> Callable[..., Any]:
        self.writes: dict[int, int] = {}
        self.result = self._described(Freezer(self.trace, opens_outsiders=True)(result), ())
        self._merge_arguments()
        self.places = {id(tensor): place for place, (tensor, _) in enumerate(self.trace.inputs)}
        for (tensor, _), argument in zip(self.trace.inputs, self.trace.builder.region.arguments):
            if id(tensor) in self.trace.stand_ins and (value := self.trace.value(tensor)) is not argument:
                self.writes[self.places[id(tensor)]] = self._position(value)
        for owner, before in list(self.trace.journal.originals.values()):
            if self.trace.is_outsider(owner) and not isinstance(owner, Tensor):
                self._note_assignments(owner, before)
        self.roles = ("output",) * len(self.values)  # type: ignore[assignment]
        return lambda outputs, found: None

    def _position(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _described(self, frozen: Frozen, above: tuple[Frozen, ...]) -> Structure:
        x = frozen.original
        if isinstance(frozen, Broken):
            frozen.poison.refuse("the result")
        if isinstance(frozen, Leaf) and not frozen.options:
            return ["number" if isinstance(x, Scalar) else "tensor", self._position(frozen.value)]
        if isinstance(frozen, Group) and not isinstance(x, Maybe | Text | set) and frozen not in above:
            items = {key: self._described(item, (*above, frozen)) for key, item in frozen.items.items()}
            if isinstance(x, dict) or not isinstance(x, CONTAINERS):
                return ["dict", [[_key(key), item] for key, item in items.items()]]
            return ["tuple" if isinstance(x, tuple) else "list", list(items.values())]
        if type(plain := x.item() if isinstance(x, np.generic) else x) in _CONSTANTS:
            return structure.constant(plain)
        if isinstance(frozen, Rows):
            refuse("A saved model cannot return a list whose length a tensor decides.", "`stack` it", self.at)
        what = _UNDECIDED.get(type(x))
        refuse(
            f"A saved model cannot return {what or f'a {type(x).__name__}'}.",
            "return tensors and constants, in lists, tuples or dicts",
            self.at,
        )

    def _merge_arguments(self) -> None:
        """A tensor that the function makes into a leaf is an argument twice. A file has it once."""
        trace, region = self.trace, self.trace.builder.region
        first: dict[int, Value] = {}
        merged = {
            x: first.setdefault(id(tensor), x) for (tensor, _), x in zip(trace.inputs, region.arguments)
        }
        trace.inputs = [entry for entry, x in zip(trace.inputs, region.arguments) if merged[x] is x]
        region.arguments = list(first.values())
        for node in region.nodes:
            node.operands = [merged.get(operand, operand) for operand in node.operands]

    def _note_assignments(self, owner: Any, before: dict[Any, Any]) -> None:
        """For a saved model, assigning to a variable whose tensor it reads is a write to that tensor."""
        trace, now = self.trace, self.trace.journal.snapshot(owner)
        for key, old in before.items():
            new = now.get(key, UNBOUND)
            if new is old or (is_atom(old) and same_atom(old, new)) or not trace.guards.has_read(owner, key):
                continue
            path = trace.guards.entry(owner, key)[1]
            if id(old) not in self.places:
                if trace.guards.has_contents(owner) or (id(owner), key) in trace.names_read:
                    problem = f"`{path}` is read and then changed, but a saved model has no Python state."
                    refuse(problem, "keep it in a buffer, with `register_buffer`", self.at)
            elif isinstance(new, Tensor) and _fits(new, old):
                self.writes[self.places[id(old)]] = self._position(trace.value(new))
            else:
                problem = f"`{path}` is read, and then replaced by something of another type or shape."
                refuse(f"{problem} A saved model's tensors keep theirs.", "pass it in and return it", self.at)


def _fits(new: Tensor, old: Tensor) -> bool:
    return join(new.type, old.type) == new.type


def _key(key: Any) -> Any:
    if type(key) not in (str, int, bool, type(None)):
        raise TypeError(f"the keys of a saved model's dicts must be strings or ints, not {key!r}")
    return key
