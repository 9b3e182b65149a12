"""Ops that rearrange elements without changing them. In a kernel they are index arithmetic.

Axes are never negative here; the API layer settles that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import INT64, Shape, Type
from refrt.ops.primitive import INDEX, Primitive, fill_sizes, split_sizes

if TYPE_CHECKING:
    from refrt.ops.term import Term


@dataclass(frozen=True)
class Size(Primitive):
    """The size of one axis, for shapes that are not known until the program runs."""

    name = "size"
    skeleton = None
    axis: int

    def infer(self, x: Type) -> Type:
        self.require_axis(self.axis, x)
        return INDEX

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.array(x.shape[self.axis], INT64)


@dataclass(frozen=True)
class Reshape(Primitive):
    """`shape` is complete: it has no -1, and 0 means empty."""

    name = "reshape"
    skeleton = "map"
    first_size = 1
    shape: Shape

    def infer(self, x: Type, *sizes: Type) -> Type:
        self.require_sizes(self.shape, sizes)
        result = x.with_shape(self.shape)
        if None not in (x.size, result.size) and x.size != result.size:
            raise ValueError(f"reshape cannot turn {x} into {result}")
        return result

    def reference(self, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        shape = fill_sizes(self.shape, sizes)
        if math.prod(shape) != x.size:
            raise ValueError(f"reshape cannot turn shape {list(x.shape)} into {list(shape)}")
        return x.reshape(shape)

    def grad(self, index: int, dy: Term, y: Term, x: Term, *sizes: Term) -> Term:
        return dy.reshape(x.sizes)


@dataclass(frozen=True)
class Expand(Primitive):
    """Broadcast to `shape`."""

    name = "expand"
    skeleton = "map"
    first_size = 1
    shape: Shape

    def infer(self, x: Type, *sizes: Type) -> Type:
        self.require_sizes(self.shape, sizes)
        pairs = zip(reversed(x.shape), reversed(self.shape))
        if x.rank > len(self.shape) or not all(b is None or a in (1, None, b) for a, b in pairs):
            raise ValueError(f"expand cannot broadcast {x} to {x.with_shape(self.shape)}")
        return x.with_shape(self.shape)

    def reference(self, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        shape = fill_sizes(self.shape, sizes)
        if x.ndim:
            return np.broadcast_to(x, shape)
        # The same for one number, as in every `zeros`, in a third of the time.
        return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))

    def grad(self, index: int, dy: Term, y: Term, x: Term, *sizes: Term) -> Term:
        return dy


@dataclass(frozen=True)
class Transpose(Primitive):
    name = "transpose"
    skeleton = "map"
    perm: tuple[int, ...]

    def infer(self, x: Type) -> Type:
        if sorted(self.perm) != list(range(x.rank)):
            raise ValueError(f"transpose: {list(self.perm)} is not an order of the axes of {x}")
        return x.with_shape([x.shape[axis] for axis in self.perm])

    @property
    def inverse(self) -> Transpose:
        return Transpose.of(tuple(map(self.perm.index, range(len(self.perm)))))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.perm)

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        return self.inverse(dy)


@functools.lru_cache(maxsize=4096)
def _window(size: int, axis: int, start: int, length: int, step: int) -> tuple[slice, ...]:
    """The NumPy index for `length` positions from `start`, all of which must exist."""
    last = start + (length - 1) * step
    if length < 0 or (length and not (0 <= start < size and 0 <= last < size)):
        raise IndexError(f"positions {start} to {last} are out of range for an axis of size {size}")
    stop = last + step if last + step >= 0 else None
    return (slice(None),) * axis + (slice(start, stop, step) if length else slice(0),)


@dataclass(frozen=True)
class Slice(Primitive):
    """`length` positions along `axis`, from `start`, `step` apart. None means an operand, in that order."""

    name = "slice"
    skeleton = "map"
    may_fail = True
    axis: int
    start: int | None
    length: int | None
    step: int = 1

    def infer(self, x: Type, *bounds: Type) -> Type:
        self.require_axis(self.axis, x)
        self.require_sizes((self.start, self.length), bounds)
        return x.with_size(self.axis, self.length)

    def sizes(self, operands: Sequence[Any]) -> Sequence[Any]:
        return operands[-1:] if self.length is None else ()

    def reference(self, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
        start, length = fill_sizes((self.start, self.length), bounds)
        return x[_window(x.shape[self.axis], self.axis, start, length, self.step)]

    def grad(self, index: int, dy: Term, y: Term, x: Term, *bounds: Term) -> Term:
        start = bounds[:1] if self.start is None else ()
        return SetSlice.of(self.axis, self.start, self.step)(x.zeros_like(), dy, *start)


@dataclass(frozen=True)
class SetSlice(Primitive):
    """`x` with a slice replaced by `update`, which has the slice's exact shape. It also pads."""

    name = "set_slice"
    skeleton = "map"
    may_fail = True
    axis: int
    start: int | None
    step: int = 1

    def infer(self, x: Type, update: Type, *start: Type) -> Type:
        self.require_axis(self.axis, x)
        self.require_sizes((self.start,), start)
        self.require_same_dtype(x, update)
        self.require(x.rank == update.rank, f"cannot write {update} into {x}")
        for a, b in zip(x.with_size(self.axis, None).shape, update.shape):
            self.agree(a, b, x, update)
        return x

    def reference(self, x: np.ndarray, update: np.ndarray, *start: np.ndarray) -> np.ndarray:
        self.require_fit(x, update, *start)
        (first,) = fill_sizes((self.start,), start)
        result = x.copy()
        result[_window(x.shape[self.axis], self.axis, first, update.shape[self.axis], self.step)] = update
        return result

    def grad(self, index: int, dy: Term, y: Term, x: Term, update: Term, *start: Term) -> Term:
        if index == 0:
            return self(dy, update.zeros_like(), *start)
        first = start[0] if self.start is None else self.start
        return take_slice(dy, self.axis, first, update.size(self.axis), self.step)


@dataclass(frozen=True)
class Concat(Primitive):
    name = "concat"
    skeleton = "map"
    axis: int

    def infer(self, *parts: Type) -> Type:
        self.require_axis(self.axis, parts[0])
        self.require_same_dtype(*parts)
        shape = parts[0].shape
        for part in parts:
            self.require(part.rank == len(shape), f"needs one rank, got {parts[0]} and {part}")
            others = part.with_size(self.axis, None).shape
            shape = tuple(self.agree(a, b, parts[0], part) for a, b in zip(shape, others))
        lengths = [size for part in parts if (size := part.shape[self.axis]) is not None]
        total = sum(lengths) if len(lengths) == len(parts) else None
        return parts[0].with_shape(shape).with_size(self.axis, total)

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def grad(self, index: int, dy: Term, y: Term, *parts: Term) -> Term:
        start = sum(part.size(self.axis) for part in parts[:index])
        return take_slice(dy, self.axis, start, parts[index].size(self.axis))


def take_slice(x: Term, axis: int, start: int | Term, length: int | Term, step: int = 1) -> Term:
    (known_start, known_length), bounds = split_sizes([start, length])
    return Slice.of(axis, known_start, known_length, step)(x, *bounds)
