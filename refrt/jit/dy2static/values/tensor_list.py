"""Python lists whose length only the running program knows.

The user's list object stays, since aliases may point to it. The journal overrides its contents
with an IR list, and converted code works on it through a `TensorList`.
"""

from __future__ import annotations

from typing import Any

from refrt.core import Scalar, Tensor, apply, constant
from refrt.core.grad_mode import GradMode
from refrt.core.operators import cast, is_number
from refrt.core.views import base_of
from refrt.ir import INT64, ListType, join, user_location
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.state.markers import Grown, Poison
from refrt.jit.dy2static.state.reading import settle, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.ops import Primitive, lists


class TensorList:
    def __init__(self, owner: list[Any] | tuple[Any, ...]) -> None:
        """An ordinary list or tuple will do too, if its items are all of one kind."""
        self.owner, self.trace = owner, current_trace()
        grown = self.trace.journal.overrides.get(id(owner))
        if isinstance(grown, Grown):
            self.items, self.holds_numbers = Tensor(grown.value), grown.holds_numbers
            return
        if not use(owner):
            raise IndexError("list index out of range")
        self.holds_numbers = all(map(is_number, owner))
        first = _as_tensor(max(owner, key=_is_float) if self.holds_numbers else settle(owner[0]))
        self.items = apply(lists.EmptyList(ListType.of(first.type)))
        for item in owner:
            self.items = self._apply(lists.LIST_APPEND, self._admitted(item))

    def _apply(self, op: Primitive, *operands: Tensor) -> Tensor:
        with GradMode(True):  # Being in a list is not an op, so no_grad does not apply to it.
            return apply(op, self.items, *operands)

    def _change(self, op: Primitive, *operands: Tensor) -> None:
        grown = Grown(self._apply(op, *operands)._data, self.holds_numbers)
        self.trace.will_write(self.owner)
        self.trace.journal.override(self.owner, grown)
        assert isinstance(self.owner, list)
        self.owner[:] = [
            Poison("{} is in a list of run-time length.", "index the list itself", user_location())
        ]
        self.items = Tensor(grown.value)

    def _admitted(self, item: Any) -> Tensor:
        item, type = settle(item), self.items.type
        tensor = _as_tensor(item)
        if self.holds_numbers and is_number(item) and (type.is_float or not _is_float(item)):
            return cast(tensor, type.dtype)
        if is_number(item) or self.holds_numbers or join(type, ListType.of(tensor.type)) is None:
            refuse(f"A tensor decides where this {tensor.type} goes in a {type}.", _ONE_KIND)
        self.trace.aliases.link(self.trace.handle(base_of(item)), self.owner)
        return tensor

    def length(self) -> Scalar:
        return Scalar(self._apply(lists.LIST_LENGTH)._data)

    def __getitem__(self, index: Any) -> Tensor:
        item = self._apply(lists.LIST_GET, _position(index))
        if self.holds_numbers:
            return Scalar(item._data)
        self.trace.aliases.link(self.owner, item)
        return item

    def __setitem__(self, index: Any, item: Any) -> None:
        self._change(lists.LIST_SET, _position(index), self._admitted(item))

    def append(self, item: Any) -> None:
        self._change(lists.LIST_APPEND, self._admitted(item))

    def pop(self) -> Tensor:
        item = self[-1]
        self._change(lists.LIST_POP)
        return item

    def joined(self, axis: int, stack: bool) -> Tensor:
        """`paddle.concat` and `paddle.stack` call this."""
        return apply(lists.ListJoin(axis + (self.items.ndim + stack) * (axis < 0), stack), self.items)

    def __iter__(self) -> Any:
        use(self.owner)  # It refuses.


_ONE_KIND = "keep only numbers, or only tensors of one dtype and rank, in the list"


def _as_tensor(item: Any) -> Tensor:
    if not isinstance(item, Tensor) and not is_number(item):
        refuse(
            f"A tensor picks from a list that holds a {type(item).__name__}.", f"use an `if`, or {_ONE_KIND}"
        )
    return item if isinstance(item, Tensor) else constant(item)


def _is_float(number: Any) -> bool:
    return number.dtype.kind == "f" if isinstance(number, Scalar) else isinstance(number, float)


def _position(index: Any) -> Tensor:
    if _as_tensor(index).dtype.kind == "f":
        raise TypeError("list indices must be integers or slices, not float")
    return cast(Scalar.of(index) if isinstance(index, Tensor) and index.ndim else index, INT64)
