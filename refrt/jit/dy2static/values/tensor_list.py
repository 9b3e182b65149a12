"""Python lists whose length only the running program knows.

The user's list object stays, since aliases may point to it. The journal overrides its contents
with IR lists, one for each tensor or number in an item, and converted code works on it through a
`TensorList`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Scalar, Tensor, apply
from refrt.core.grad_mode import GradMode
from refrt.core.operators import cast, is_number
from refrt.core.views import base_of
from refrt.ir import INT64, Value, user_location
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.state.markers import Grown, Maybe, Poison
from refrt.jit.dy2static.state.reading import settle, use
from refrt.jit.dy2static.state.tracer import Trace, current_trace
from refrt.jit.dy2static.values.common import as_columns, as_value, common_list
from refrt.jit.dy2static.values.frozen import (
    Broken,
    Freezer,
    Frozen,
    Group,
    Rows,
    describe,
    put_together,
    taken_apart,
    with_values,
)
from refrt.ops import Primitive, lists

_ONE_KIND = "give all items one structure, with numbers or tensors of one dtype and rank at each place"


class TensorList:
    def __init__(self, owner: Sequence[Any]) -> None:
        """An ordinary list or tuple will do too, if its items are all of one kind."""
        self.owner, self.trace = owner, current_trace()
        grown = self.trace.journal.overrides.get(id(owner))
        if not isinstance(grown, Grown):
            if not use(owner):
                raise IndexError("list index out of range")
            items = list(map(self._admitted, owner))
            if (like := common_list(self.trace, items)) is None:
                kinds = " and ".join(list(dict.fromkeys(map(describe, items)))[:3])
                refuse(f"A tensor picks from a list that holds {kinds}.", f"use an `if`, or {_ONE_KIND}")
            grown = with_values(like, as_columns(self.trace, items, like))
        self.grown = grown

    def _apply(self, op: Primitive, column: Value, *operands: Value) -> Value:
        with GradMode(True):  # Being in a list is not an op, so no_grad does not apply to it.
            return apply(op, *map(Tensor, (column, *operands)))._data

    def _become(self, like: Grown, columns: list[Value]) -> None:
        self.grown = with_values(like, columns)
        self.trace.will_write(self.owner)
        self.trace.journal.override(self.owner, self.grown)
        assert isinstance(self.owner, list)
        poison = Poison("{} is in a list of run-time length.", "index the list itself", user_location())
        self.owner[:] = [poison] * len(self.owner)

    def _admitted(self, item: Any) -> Frozen:
        frozen = Freezer(self.trace, opens_outsiders=True)(settle(item) if type(item) is Maybe else item)
        for part in frozen.parts():
            if isinstance(part, Broken):
                self.trace.require_sound(part.poison)
        for part in changeable(self.trace, frozen):
            self.trace.aliases.link(part, self.owner)
        return frozen

    def _widened(self, item: Frozen) -> Grown:
        like = common_list(self.trace, [item], [self.grown])
        whole = describe(Rows(self.owner, self.grown))
        return like or refuse(f"A tensor decides where {describe(item)} goes in {whole}.", _ONE_KIND)

    def length(self) -> Scalar:
        return Scalar(self._apply(lists.LIST_LENGTH, self.grown.columns[0].value))

    def __getitem__(self, index: Any) -> Any:
        layout, columns = self.grown
        position = _position(index)
        leaves = (column.holding(self._apply(lists.LIST_GET, column.value, position)) for column in columns)
        item = put_together(layout, leaves)
        for part in changeable(self.trace, Freezer(self.trace, opens_outsiders=True)(item)):
            self.trace.aliases.link(self.owner, part)
        return item

    def __setitem__(self, index: Any, item: Any) -> None:
        position, frozen = _position(index), self._admitted(item)
        like = self._widened(frozen)
        values = [as_value(self.trace, *pair) for pair in zip(taken_apart(frozen)[1], like.columns)]
        pairs = zip(self.grown.columns, values)
        self._become(like, [self._apply(lists.LIST_SET, column.value, position, x) for column, x in pairs])

    def append(self, item: Any) -> None:
        frozen = self._admitted(item)
        like = self._widened(frozen)
        self._become(like, as_columns(self.trace, [frozen], like, self.grown))

    def pop(self) -> Any:
        item = self[-1]
        self._become(self.grown, [self._apply(lists.LIST_POP, each.value) for each in self.grown.columns])
        return item

    @property
    def holds_numbers(self) -> bool:
        return self.grown.columns[0].is_weak

    def joined(self, axis: int, stack: bool) -> Tensor:
        """`paddle.concat` and `paddle.stack` call this."""
        layout, (column, *_) = self.grown
        if layout is not None or column.options:
            whole = describe(Rows(self.owner, self.grown))
            refuse(f"This needs tensors or numbers, and is given {whole}.", "collect each part by itself")
        axis += (column.value.type.rank + stack) * (axis < 0)
        return apply(lists.ListJoin(axis, stack), Tensor(column.value))

    def __iter__(self) -> Any:
        use(self.owner)  # It refuses.


def changeable(trace: Trace, frozen: Frozen) -> list[Any]:
    """The parts of an item that can be changed in place, which would have to show in a list that holds it."""
    found = []
    for part in frozen.parts():
        x = part.original
        if isinstance(x, Tensor) and not isinstance(x, Scalar):
            found.append(trace.handle(base_of(x)))
        elif isinstance(part, Group) and not isinstance(x, tuple):
            found.append(x)
    return found


def _position(index: Any) -> Value:
    if not isinstance(index, Tensor) and not is_number(index):
        raise TypeError(f"list indices must be integers or slices, not {type(index).__name__}")
    if index.dtype.kind == "f" if isinstance(index, Tensor) else isinstance(index, float):
        raise TypeError("list indices must be integers or slices, not float")
    index = Scalar.of(index) if isinstance(index, Tensor) and index.ndim else index
    return current_trace().value(cast(index, INT64))
