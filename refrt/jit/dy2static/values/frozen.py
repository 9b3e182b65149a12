"""A Python value as it is at one moment, taken apart into tensors and the structure around them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.ir import Value, user_location
from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.dy2static.state.contents import CONTAINERS, can_rebuild, contents, rebuilt
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed
from refrt.jit.dy2static.state.markers import UNBOUND, Grown, Layout, Maybe, Options, Picked, Poison, Text
from refrt.jit.dy2static.state.reading import guard_contents
from refrt.jit.dy2static.state.tracer import Trace


@dataclass(eq=False)
class Frozen:
    """Something that is not taken apart: a constant, a function, an object from outside."""

    original: Any

    @property
    def is_whole(self) -> bool:
        return type(self) is Frozen

    def parts(self) -> Iterator[Frozen]:
        """Itself, and all that it holds."""
        yield self


@dataclass(eq=False)
class Leaf(Frozen):
    """A tensor, a `Scalar`, a `Picked`, a column of a `Grown`, or the bare value inside a tensor."""

    value: Value
    is_weak: bool = False
    options: Options | None = None
    kind: Frozen | None = None
    """If a tensor decides whether it is a bool, an int, a float or a tensor: which. See `number_kinds.py`."""

    def holding(self, value: Value) -> Any:
        """A Python value like this one."""
        if self.options:
            return Picked(Scalar(value), self.options)
        return Scalar(value) if self.is_weak else Tensor(value)


@dataclass(eq=False)
class Group(Frozen):
    items: dict[Any, Frozen] = field(default_factory=dict)

    def parts(self) -> Iterator[Frozen]:
        yield self
        for item in self.items.values():
            yield from item.parts()


@dataclass(eq=False)
class Rows(Frozen):
    """A list or a tuple of run-time length."""

    grown: Grown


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
                return Rows(x, with_values(truth, [trace.visible(each.value) for each in truth.columns]))
            if isinstance(x, Tensor | Value | Picked):
                return self._leaf(x)
        except ConversionError as error:  # Nobody has asked for it yet.
            problem, _, remedy = str(error).rpartition("\nTo fix it, ")
            return Broken(x, Poison(problem, remedy.rstrip("."), user_location()))
        is_whole = (is_atom(x) and type(x) is not tuple) or is_fixed(x) or not can_rebuild(x)
        return Frozen(x) if is_whole else Group(x)

    def _leaf(self, x: Tensor | Value | Picked) -> Leaf:
        if isinstance(x, Value):
            return Leaf(x, self.trace.visible(x))
        if isinstance(x, Picked):
            return Leaf(x, self.trace.value(x.code), True, x.options)
        kind = vars(x).get("_kind")
        return Leaf(x, self.trace.value(x), isinstance(x, Scalar), kind=None if kind is None else self(kind))


def with_values(like: Grown, values: list[Value]) -> Grown:
    return Grown(like.layout, tuple(replace(column, value=x) for column, x in zip(like.columns, values)))


def taken_apart(item: Frozen) -> tuple[Layout, list[Frozen]]:
    """An item of a list, as the structure that the other items must share, and what may differ."""
    cls = type(item.original)
    is_plain = (
        cls in (list, dict) or issubclass(cls, tuple) or not issubclass(cls, (*CONTAINERS, Maybe, Text))
    )
    if not isinstance(item, Group) or not is_plain or not is_atom(tuple(item.items)):
        return None, [item]
    parts = {key: taken_apart(part) for key, part in item.items.items()}
    layout = cls, tuple((key, inner) for key, (inner, _) in parts.items())
    return layout, [leaf for _, leaves in parts.values() for leaf in leaves]


def put_together(layout: Layout, leaves: Iterator[Any]) -> Any:
    if layout is None:
        return next(leaves)
    cls, parts = layout
    shell: Any = cls() if cls in (list, dict) else cls
    return rebuilt(shell, {key: put_together(inner, leaves) for key, inner in parts})


def describe(frozen: Frozen) -> str:
    """A few words for an error message."""
    x = frozen.original
    if isinstance(frozen, Rows):
        columns = ", ".join(describe(column) for column in frozen.grown.columns)
        return f"a {type(x).__name__} of {columns if frozen.grown.layout is None else f'({columns})'}"
    if isinstance(frozen, Leaf) and frozen.options:
        return " or ".join(describe(Frozen(option)) for option in list(frozen.options.values())[:4])
    if isinstance(frozen, Leaf):
        type_ = frozen.value.type
        name = {"b": "bool", "i": "int", "f": "float"}.get(type_.dtype.kind)
        return f"a Python {name}" if frozen.is_weak else str(getattr(type_, "item", type_))
    if isinstance(frozen, Group) and isinstance(x, CONTAINERS):
        keys = f"keys {list(frozen.items)}" if isinstance(x, dict | set) else f"{len(frozen.items)} items"
        return f"a {type(x).__name__} with {keys}"
    if x is UNBOUND:
        return "unbound"
    return repr(x) if is_atom(x) else f"`{x.__name__}`" if hasattr(x, "__name__") else f"a {type(x).__name__}"
