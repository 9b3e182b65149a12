"""A Python value as it is at one moment, taken apart into tensors and the structure around them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.ir import Value, user_location
from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.dy2static.state.contents import CONTAINERS, can_rebuild, contents
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed
from refrt.jit.dy2static.state.markers import UNBOUND, Grown, Poison
from refrt.jit.dy2static.state.reading import guard_contents
from refrt.jit.dy2static.state.tracer import Trace


@dataclass(eq=False)
class Frozen:
    """Something that is not taken apart: a constant, a function, an object from outside."""

    original: Any


@dataclass(eq=False)
class Leaf(Frozen):
    """A tensor, a `Scalar`, a list of run-time length, or the bare value inside a tensor."""

    value: Value
    is_weak: bool = False


@dataclass(eq=False)
class Group(Frozen):
    items: dict[Any, Frozen] = field(default_factory=dict)


@dataclass(eq=False)
class Broken(Frozen):
    poison: Poison


class Freezer:
    """One object freezes to one result, so aliases and cycles are kept."""

    def __init__(self, trace: Trace, opens_outsiders: bool) -> None:
        self.trace, self.opens_outsiders = trace, opens_outsiders
        self.done: dict[int, Frozen] = {}

    def __call__(self, x: Any) -> Frozen:
        if id(x) not in self.done:
            frozen = self.done[id(x)] = self._shallow(x)
            if isinstance(frozen, Group):
                guard_contents(self.trace, x)
                frozen.items = {key: self(item) for key, item in contents(x).items()}
        return self.done[id(x)]

    def _shallow(self, x: Any) -> Frozen:
        trace = self.trace
        if trace.is_outsider(x) and not (self.opens_outsiders and isinstance(x, (Tensor, *CONTAINERS))):
            return Frozen(x)
        truth = x if type(x) is Poison else trace.journal.overrides.get(id(x))
        if isinstance(truth, Poison):
            return Broken(x, truth)
        try:
            if isinstance(truth, Grown):
                return Leaf(x, trace.visible(truth.value), truth.holds_numbers)
            if isinstance(x, Tensor | Value):
                return Leaf(
                    x, trace.visible(x) if isinstance(x, Value) else trace.value(x), isinstance(x, Scalar)
                )
        except ConversionError as error:  # Nobody has asked for it yet.
            problem, _, remedy = str(error).rpartition("\nTo fix it, ")
            return Broken(x, Poison(problem, remedy.rstrip("."), user_location()))
        is_whole = (is_atom(x) and type(x) is not tuple) or is_fixed(x) or not can_rebuild(x)
        return Frozen(x) if is_whole else Group(x)


def describe(frozen: Frozen) -> str:
    """A few words for an error message."""
    x = frozen.original
    if isinstance(frozen, Leaf):
        return f"a Python {x.python_type.__name__}" if isinstance(x, Scalar) else str(frozen.value.type)
    if isinstance(frozen, Group) and isinstance(x, CONTAINERS):
        keys = f"keys {list(frozen.items)}" if isinstance(x, dict | set) else f"{len(frozen.items)} items"
        return f"a {type(x).__name__} with {keys}"
    if x is UNBOUND:
        return "unbound"
    return repr(x) if is_atom(x) else f"`{x.__name__}`" if hasattr(x, "__name__") else f"a {type(x).__name__}"
