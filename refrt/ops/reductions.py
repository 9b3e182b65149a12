"""Ops that combine the elements along some axes: reductions, row functions and scans."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from refrt.ir import INT64, Shape, Type
from refrt.ops.layout import take_slice
from refrt.ops.pointwise import ADD, EQUAL, EXP, MAXIMUM, MINIMUM, MULTIPLY, SQRT, WHERE, Cast, Pointwise
from refrt.ops.primitive import Primitive, fill_sizes, summed_in_float32

if TYPE_CHECKING:
    from refrt.ops.term import Term


@dataclass(frozen=True)
class Reduction(Primitive):
    """Fold `axes`, which are in ascending order, with the pointwise op `combine`."""

    skeleton = "reduce"
    combine: ClassVar[Pointwise]
    identity: ClassVar[int | None] = None
    """The result for no elements, if there is one."""
    axes: tuple[int, ...]
    keepdim: bool = False

    def infer(self, x: Type) -> Type:
        self.combine.infer(x, x)
        for axis in self.axes:
            self.require_axis(axis, x)
            self.require(self.identity is not None or x.shape[axis] != 0, f"of an empty axis of {x}")
        if self.keepdim:
            return x.with_shape([1 if axis in self.axes else size for axis, size in enumerate(x.shape)])
        return x.with_shape([size for axis, size in enumerate(x.shape) if axis not in self.axes])

    @summed_in_float32
    def reference(self, x: np.ndarray) -> np.ndarray:
        fold: Any = self.combine.reference
        return fold.reduce(x, self.axes, x.dtype, None, self.keepdim)

    def unreduce(self, y: Term, x: Term) -> Term:
        """A result with the folded axes put back, at size 1."""
        if self.keepdim:
            return y
        return y.reshape([1 if axis in self.axes else x.size(axis) for axis in range(x.type.rank)])


@dataclass(frozen=True)
class Sum(Reduction):
    name, combine, identity = "sum", ADD, 0

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        return self.unreduce(dy, x).expand(x.sizes)


@dataclass(frozen=True)
class Prod(Reduction):
    name, combine, identity = "prod", MULTIPLY, 1

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        # The product of the others is `y / x`, except that zeros have to be counted apart.
        is_zero = EQUAL(x, 0)
        nonzero, zeros = WHERE(is_zero, 1, x), Cast(x.type.dtype)(is_zero)
        other_zeros = zeros.sum(self.axes, keepdim=True) - zeros
        others = Prod(self.axes, keepdim=True)(nonzero) / nonzero
        return self.unreduce(dy, x) * WHERE(other_zeros > 0, 0, others)


@dataclass(frozen=True)
class Extreme(Reduction):
    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        # As in Paddle, the elements that tie share the gradient.
        wins = EQUAL(x, self.unreduce(y, x))
        return WHERE(wins, self.unreduce(dy, x) / Cast(x.type.dtype)(wins).sum(self.axes, keepdim=True), 0)


@dataclass(frozen=True)
class Max(Extreme):
    name, combine = "max", MAXIMUM


@dataclass(frozen=True)
class Min(Extreme):
    name, combine = "min", MINIMUM


@dataclass(frozen=True)
class SumTo(Primitive):
    """Undo a broadcast when only the running program knows which axes were stretched. Ranks are equal."""

    name = "sum_to"
    skeleton = "reduce"
    first_size = 1
    shape: Shape

    def infer(self, x: Type, *sizes: Type) -> Type:
        self.require_sizes(self.shape, sizes)
        self.require(x.rank == len(self.shape), f"cannot change the rank of {x}")
        return x.with_shape(self.shape)

    @summed_in_float32
    def reference(self, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        shape = fill_sizes(self.shape, sizes)
        return x.sum(tuple(axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]), keepdims=True)

    def grad(self, index: int, dy: Term, y: Term, x: Term, *sizes: Term) -> Term:
        return dy.expand(x.sizes)


@dataclass(frozen=True)
class ArgExtreme(Primitive):
    """The first position of the extreme along `axis`, which is dropped. NaN counts as the extreme."""

    skeleton = "reduce"
    axis: int

    def infer(self, x: Type) -> Type:
        return Max((self.axis,)).infer(x).with_dtype(INT64)


@dataclass(frozen=True)
class ArgMax(ArgExtreme):
    name = "argmax"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(self.axis)


@dataclass(frozen=True)
class ArgMin(ArgExtreme):
    name = "argmin"

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.argmin(self.axis)


@dataclass(frozen=True)
class AlongAxis(Primitive):
    """An op whose result has the type of its operand, and mixes elements along one axis."""

    kinds: ClassVar[str] = "f"
    axis: int

    def infer(self, x: Type) -> Type:
        self.require(x.dtype.kind in self.kinds, f"is not defined for {x}")
        self.require_axis(self.axis, x)
        return x


@dataclass(frozen=True)
class Softmax(AlongAxis):
    """Exponentiate, then scale so that each slice along `axis` sums to one."""

    name, skeleton = "softmax", "row"

    @summed_in_float32
    def reference(self, x: np.ndarray) -> np.ndarray:
        # Subtracting the maximum cancels in the quotient and keeps exp from overflowing.
        weights = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        weights /= weights.sum(self.axis, keepdims=True)
        return weights

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        # `x` is never read here, so the backward program will not keep it alive.
        return y * (dy - (dy * y).sum((self.axis,), keepdim=True))


@dataclass(frozen=True)
class LogSoftmax(AlongAxis):
    name, skeleton = "log_softmax", "row"

    @summed_in_float32
    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        return dy - EXP(y) * dy.sum((self.axis,), keepdim=True)


@dataclass(frozen=True)
class Standardize(Primitive):
    """Give `axes` zero mean and unit variance: the heart of layer, batch, group and instance norm."""

    name = "standardize"
    skeleton = "row"
    axes: tuple[int, ...]
    epsilon: float

    def infer(self, x: Type) -> Type:
        self.require(x.is_float, f"needs a floating-point input, got {x}")
        for axis in self.axes:
            self.require_axis(axis, x)
        return x

    @summed_in_float32
    def reference(self, x: np.ndarray) -> np.ndarray:
        count = math.prod([x.shape[axis] for axis in self.axes])
        centred = x - x.sum(self.axes, keepdims=True) / count
        centred /= np.sqrt((centred * centred).sum(self.axes, keepdims=True) / count + self.epsilon)
        return centred

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        centred = x - x.mean(self.axes)
        scale = 1 / SQRT((centred * centred).mean(self.axes) + self.epsilon)
        standard = centred * scale  # Equal to `y`. Making it again saves keeping a second tensor.
        return (dy - dy.mean(self.axes) - standard * (dy * standard).mean(self.axes)) * scale


@dataclass(frozen=True)
class Scan(AlongAxis):
    """The running fold of `combine` along an axis."""

    skeleton, kinds = "scan", "fiu"
    combine: ClassVar[Pointwise]

    @summed_in_float32
    def reference(self, x: np.ndarray) -> np.ndarray:
        fold: Any = self.combine.reference
        return fold.accumulate(x, self.axis, x.dtype)

    def sum_from_the_end(self, x: Term) -> Term:
        def flip(term: Term) -> Term:
            length = term.size(self.axis)
            return take_slice(term, self.axis, length - 1, length, step=-1)

        return flip(CumSum(self.axis)(flip(x)))


@dataclass(frozen=True)
class CumSum(Scan):
    name, combine = "cumsum", ADD

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        return self.sum_from_the_end(dy)


@dataclass(frozen=True)
class CumProd(Scan):
    name, combine = "cumprod", MULTIPLY

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        # Before the first zero, divide `x` out. At it, multiply the rest afresh. After it, all is zero.
        zeros = Cast(x.type.dtype)(EQUAL(x, 0))
        zeros_so_far = CumSum(self.axis)(zeros)
        is_first = EQUAL(zeros_so_far * zeros, 1)
        before = self.sum_from_the_end(dy * y) / WHERE(zeros_so_far > 0, 1, x)
        return WHERE(is_first, self.sum_from_the_end(dy * self(WHERE(is_first, 1, x))), before)
