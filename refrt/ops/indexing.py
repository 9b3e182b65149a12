"""Ops that read, write or find positions. A negative index counts from the end; one out of range raises."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import INT64, TensorType, Type
from refrt.ops.layout import Slice
from refrt.ops.pointwise import EQUAL, WHERE
from refrt.ops.primitive import Primitive

if TYPE_CHECKING:
    from refrt.ops.term import Term


@dataclass(frozen=True)
class Gather(Primitive):
    skeleton = "gather"
    may_fail = True
    axis: int

    def check(self, x: Type, index: Type) -> None:
        self.require_axis(self.axis, x)
        self.require(index.dtype == INT64, f"needs int64 indices, got {index}")

    def positions(self, x: np.ndarray, index: np.ndarray) -> tuple[Any, ...]:
        """The NumPy index that picks this op's elements."""
        raise NotImplementedError

    def reference(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return x[self.positions(x, index)]


@dataclass(frozen=True)
class Take(Gather):
    """Whole slices by position: `axis` is replaced by the axes of `index`, as in `np.take`."""

    name = "take"

    def infer(self, x: Type, index: Type) -> Type:
        self.check(x, index)
        return x.with_shape(x.shape[: self.axis] + index.shape + x.shape[self.axis + 1 :])

    def positions(self, x: np.ndarray, index: np.ndarray) -> tuple[Any, ...]:
        return (slice(None),) * self.axis + (index,)

    def grad(self, _: int, dy: Term, y: Term, x: Term, index: Term) -> Term:
        return Put.of(self.axis, True)(x.zeros_like(), index, dy)


@functools.lru_cache(maxsize=16)
def _coordinates(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return np.indices(shape, sparse=True)


@dataclass(frozen=True)
class TakeAlong(Gather):
    """One element per index. `index` has the shape of `x`, except along `axis`."""

    name = "take_along"

    def infer(self, x: Type, index: Type) -> Type:
        self.check(x, index)
        self.require(x.rank == index.rank, f"needs indices of the rank of {x}, got {index}")
        others = x.with_size(self.axis, None).shape
        return x.with_shape([self.agree(a, b, x, index) for a, b in zip(others, index.shape)])

    def positions(self, x: np.ndarray, index: np.ndarray) -> tuple[Any, ...]:
        self.require_fit(x, index)
        grid = _coordinates((*index.shape[: self.axis], 1, *index.shape[self.axis + 1 :]))
        return (*grid[: self.axis], index, *grid[self.axis + 1 :])

    def grad(self, _: int, dy: Term, y: Term, x: Term, index: Term) -> Term:
        return PutAlong.of(self.axis, True)(x.zeros_like(), index, dy)


@dataclass(frozen=True)
class Scatter(Primitive):
    """The reverse of `gather`: `x` with `updates` written, or added, at `index`.

    `updates` has the exact shape that the gather would give. Of two writes to one place the later wins.
    """

    skeleton = "scatter"
    may_fail = True
    axis: int
    accumulate: bool = False

    @property
    def gather(self) -> Gather:
        raise NotImplementedError

    def infer(self, x: Type, index: Type, updates: Type) -> Type:
        expected = self.gather.infer(x, index)
        self.require_same_dtype(x, updates)
        self.require(expected.rank == updates.rank, f"needs updates of type {expected}, got {updates}")
        for a, b in zip(expected.shape, updates.shape):
            self.agree(a, b, expected, updates)
        return x

    def reference(self, x: np.ndarray, index: np.ndarray, updates: np.ndarray) -> np.ndarray:
        self.require_fit(x, index, updates)
        result, positions = x.copy(), self.gather.positions(x, index)
        if self.accumulate:
            np.add.at(result, positions, updates)
        else:
            result[positions] = updates
        return result

    def grad(self, which: int, dy: Term, y: Term, x: Term, index: Term, updates: Term) -> Term:
        if which == 0:
            return dy if self.accumulate else self(dy, index, updates.zeros_like())
        if self.accumulate:
            return self.gather(dy, index)
        # An update that a later one overwrote gets nothing. Writing serial numbers shows who won.
        serials = updates.serial_numbers()
        winners = self.gather(self(x.serial_numbers(), index, serials), index)
        return WHERE(EQUAL(winners, serials), self.gather(dy, index), 0)


@dataclass(frozen=True)
class Put(Scatter):
    name = "put"

    @property
    def gather(self) -> Gather:
        return Take.of(self.axis)


@dataclass(frozen=True)
class PutAlong(Scatter):
    name = "put_along"

    @property
    def gather(self) -> Gather:
        return TakeAlong.of(self.axis)


@dataclass(frozen=True)
class Nonzero(Primitive):
    """The flat positions of the true elements. Its size depends on the data, not only on other sizes."""

    name = "nonzero"
    skeleton = "scan"

    def infer(self, mask: Type) -> Type:
        self.require(mask.dtype.kind == "b", f"needs a bool mask, got {mask}")
        return TensorType(INT64, (None,))

    def reference(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """Sorting positions. Equal elements keep their order, and NaN is the largest."""

    name = "argsort"
    skeleton = "sort"
    axis: int
    descending: bool = False

    def infer(self, x: Type) -> Type:
        self.require_axis(self.axis, x)
        return x.with_dtype(INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if not self.descending:
            return np.argsort(x, self.axis, kind="stable")
        last = x.shape[self.axis] - 1
        flip = Slice(self.axis, last, last + 1, step=-1).reference
        return last - flip(np.argsort(flip(x), self.axis, kind="stable"))


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """Where each value would go in its row of `edges`. Both operands are matrices with equal row counts."""

    name = "searchsorted"
    skeleton = "sort"
    right: bool = False

    def infer(self, edges: Type, values: Type) -> Type:
        self.require_same_dtype(edges, values)
        self.require(edges.rank == values.rank == 2, f"needs two matrices, got {edges} and {values}")
        self.agree(edges.shape[0], values.shape[0], edges, values)
        return values.with_dtype(INT64)

    def reference(self, edges: np.ndarray, values: np.ndarray) -> np.ndarray:
        self.require_fit(edges, values)
        rows = [row.searchsorted(v, "right" if self.right else "left") for row, v in zip(edges, values)]
        return np.array(rows, INT64).reshape(values.shape)
