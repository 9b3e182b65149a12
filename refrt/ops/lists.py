"""Lists of tensors whose length only the running program knows.

They hold what a user's loop appends, and what a forward loop saves for its reverse loop. The
gradient of a list is a list of the same length. None of these ops computes anything: a backend
only has to say how to join, split, add and zero its own arrays.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import INT64, ListType, Type, join
from refrt.ops.primitive import INDEX, Primitive

if TYPE_CHECKING:
    from refrt.ops.term import Term


class Items:
    """An immutable list at run time: a prefix of a shared Python list, so that appending takes O(1)."""

    __slots__ = ("length", "shared")

    def __init__(self, shared: list[Any], length: int | None = None) -> None:
        self.shared, self.length = shared, len(shared) if length is None else length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return islice(self.shared, self.length)

    def position(self, index: Any) -> int:
        if not -self.length <= int(index) < self.length:
            raise IndexError("list index out of range")
        return int(index) % self.length

    def appended(self, item: Any) -> Items:
        shared = self.shared if self.length == len(self.shared) else list(self)
        shared.append(item)
        return Items(shared)


@dataclass(frozen=True)
class ListOp(Primitive):
    skeleton = None

    def holding(self, items: Type, item: Type) -> Type:
        """The type of a list that can hold `item` as well."""
        result = join(items, ListType.of(item))
        if result is None:
            raise ValueError(f"{self.name} cannot put {item} into a {items}")
        return result


@dataclass(frozen=True)
class EmptyList(ListOp):
    name = "empty_list"
    type: ListType

    def infer(self) -> Type:
        return self.type

    def reference(self) -> Items:
        return Items([])


@dataclass(frozen=True)
class ListLength(ListOp):
    name = "list_length"

    def infer(self, items: ListType) -> Type:
        return INDEX

    def reference(self, items: Items) -> np.ndarray:
        return np.array(len(items), INT64)


@dataclass(frozen=True)
class ListAppend(ListOp):
    name = "list_append"

    def infer(self, items: ListType, item: Type) -> Type:
        return self.holding(items, item)

    def reference(self, items: Items, item: Any) -> Items:
        return items.appended(item)

    def grad(self, index: int, dy: Term, y: Term, items: Term, item: Term) -> Term:
        return LIST_POP(dy) if index == 0 else LIST_GET(dy, dy.constant(-1, INT64)).typed_like(item)


@dataclass(frozen=True)
class ListPop(ListOp):
    """The list without its last item."""

    name = "list_pop"

    def infer(self, items: ListType) -> Type:
        return items

    def reference(self, items: Items) -> Items:
        return Items(items.shared, items.position(-1))

    def grad(self, index: int, dy: Term, y: Term, items: Term) -> Term:
        return LIST_APPEND(dy, LIST_GET(items, dy.constant(-1, INT64)).zeros_like())


@dataclass(frozen=True)
class ListGet(ListOp):
    name = "list_get"

    def infer(self, items: ListType, index: Type) -> Type:
        self.require(index == INDEX, f"needs an i64[] index, got {index}")
        return items.item

    def reference(self, items: Items, index: np.ndarray) -> Any:
        return items.shared[items.position(index)]

    def grad(self, _: int, dy: Term, y: Term, items: Term, index: Term) -> Term:
        return LIST_SET(items.zeros_like(), index, dy)


@dataclass(frozen=True)
class ListSet(ListOp):
    name = "list_set"

    def infer(self, items: ListType, index: Type, item: Type) -> Type:
        self.require(index == INDEX, f"needs an i64[] index, got {index}")
        return self.holding(items, item)

    def reference(self, items: Items, index: np.ndarray, item: Any) -> Items:
        changed = list(items)
        changed[items.position(index)] = item
        return Items(changed)

    def grad(self, which: int, dy: Term, y: Term, items: Term, index: Term, item: Term) -> Term:
        if which == 0:
            return self(dy, index, LIST_GET(items, index).zeros_like())
        return LIST_GET(dy, index).typed_like(item)


@dataclass(frozen=True)
class ListJoin(ListOp):
    """Concatenate the items along `axis`, or stack them along a new one."""

    name = "list_join"
    axis: int
    stack: bool

    def infer(self, items: ListType) -> Type:
        shape = items.shape[: self.axis] + (None,) + items.shape[self.axis + (not self.stack) :]
        self.require(0 <= self.axis < items.rank + self.stack, f"has no axis {self.axis} in a {items}")
        return items.item.with_shape(shape)

    def reference(self, items: Items) -> np.ndarray:
        return (np.stack if self.stack else np.concatenate)(list(items), self.axis)

    def grad(self, index: int, dy: Term, y: Term, items: Term) -> Term:
        return ListSplit(self.axis, self.stack)(dy, items)


@dataclass(frozen=True)
class ListSplit(ListOp):
    """Undo a join: cut `x` into pieces shaped like the items of `like`."""

    name = "list_split"
    axis: int
    stack: bool

    def infer(self, x: Type, like: ListType) -> Type:
        return like

    def reference(self, x: np.ndarray, like: Items) -> Items:
        ends = np.cumsum([1 if self.stack else item.shape[self.axis] for item in like])
        pieces = np.split(x, ends[:-1], self.axis)
        return Items([piece.reshape(item.shape) for piece, item in zip(pieces, like)])

    def grad(self, index: int, dy: Term, y: Term, x: Term, like: Term) -> Term | None:
        return ListJoin(self.axis, self.stack)(dy).reshape(x.sizes) if index == 0 else None


@dataclass(frozen=True)
class ListZeros(ListOp):
    name = "list_zeros"

    def infer(self, like: ListType) -> Type:
        return like

    def reference(self, like: Items) -> Items:
        return Items([self.reference(x) if isinstance(x, Items) else np.zeros_like(x) for x in like])


@dataclass(frozen=True)
class ListAdd(ListOp):
    name = "list_add"

    def infer(self, a: ListType, b: ListType) -> Type:
        self.require(join(a, b), f"cannot add a {a} and a {b}")
        return a

    def reference(self, a: Items, b: Items) -> Items:
        pairs = zip(a, b, strict=True)
        return Items([self.reference(x, y) if isinstance(x, Items) else np.asarray(x + y) for x, y in pairs])

    def grad(self, index: int, dy: Term, y: Term, a: Term, b: Term) -> Term:
        return dy


LIST_LENGTH, LIST_APPEND, LIST_POP = ListLength(), ListAppend(), ListPop()
LIST_GET, LIST_SET, LIST_ZEROS, LIST_ADD = ListGet(), ListSet(), ListZeros(), ListAdd()
