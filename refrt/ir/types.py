"""What is known about a value before the program runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

Shape = tuple[int | None, ...]
"""One size per axis. `None` is a size that only the running program knows."""

BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "float32", "float64"))


@dataclass(frozen=True, slots=True)
class Type:
    """An element type and a shape. Every value has one of the two subclasses as its type."""

    dtype: np.dtype[Any]
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        known = [size for size in self.shape if size is not None]
        return math.prod(known) if len(known) == self.rank or 0 in known else None

    def with_shape(self, shape: Shape | list[int | None]) -> Self:
        return type(self)(self.dtype, tuple(shape))

    def with_size(self, axis: int, size: int | None) -> Self:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def with_dtype(self, dtype: np.dtype[Any]) -> Self:
        return type(self)(dtype, self.shape)

    def admits(self, other: Type) -> bool:
        """Is every value of type `other` also a value of this type?"""
        return join(self, other) == self

    def __str__(self) -> str:
        element = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{self.dtype.itemsize * 8}"
        return f"{element}[{','.join('?' if size is None else str(size) for size in self.shape)}]"


class TensorType(Type):
    """A dense array, printed as `f32[8,?]`."""

    __slots__ = ()


@dataclass(frozen=True)
class ListType(Type):
    """A list, of any length, of tensors with this dtype and shape."""

    depth: int = 1
    """2 for a list of lists, and so on: a loop's gradient saves the lists of the loops inside it."""

    @classmethod
    def of(cls, item: Type) -> ListType:
        return cls(item.dtype, item.shape, item.depth + 1 if isinstance(item, ListType) else 1)

    @property
    def item(self) -> Type:
        return TensorType(self.dtype, self.shape) if self.depth == 1 else replace(self, depth=self.depth - 1)

    def with_shape(self, shape: Shape | list[int | None]) -> Self:
        return replace(self, shape=tuple(shape))

    def __str__(self) -> str:
        return f"list<{self.item}>"


def join(a: Type, b: Type) -> Type | None:
    """The narrowest type that admits both, or None. Only sizes can be forgotten, never ranks or dtypes."""
    if a == b:
        return a
    if a.rank != b.rank or a.with_shape(b.shape) != b:
        return None
    return a.with_shape([m if m == n else None for m, n in zip(a.shape, b.shape)])
