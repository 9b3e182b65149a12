"""Functions that combine the elements along axes."""

from __future__ import annotations

from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast
from refrt.ir import BOOL, FLOAT32, FLOAT64, INT64
from refrt.ops import reductions as ops
from refrt.tensor.arithmetic import exp, isfinite, isnan, log, sqrt, where
from refrt.tensor.sizes import Axes, as_axes, as_axis, filled, larger, product, replaced, reshaped

FLOAT16 = as_dtype("float16")
_WIDE = {FLOAT32, FLOAT64}
"""These are summed as they are."""


def _axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    """In ascending order. None and `[]` mean all."""
    rank = x.ndim
    if type(axis) is int and rank:
        return (as_axis(axis, rank),)
    if axis is None or (isinstance(axis, list | tuple) and not axis):
        return tuple(range(rank))
    return tuple(sorted(as_axes(axis, rank)))


def _count(x: Tensor, axis: Axes) -> Any:
    sizes = x.shape
    return product(sizes if axis is None else [sizes[each] for each in _axes(x, axis)])


def _summable(x: Tensor, dtype: Any) -> Tensor:
    if dtype is not None:
        return cast(x, as_dtype(dtype))
    return x if x.dtype.kind == "f" else cast(x, INT64)


def sum(x: Tensor, axis: Axes = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    if dtype is not None or x.dtype not in _WIDE:
        x = _summable(x, dtype)
        if x.dtype == FLOAT16:  # Halves lose whole numbers above 2048.
            return cast(sum(x, axis, FLOAT32, keepdim), x.dtype)
    return apply(ops.Sum.of(_axes(x, axis), bool(keepdim)), x)


def prod(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    x = x if dtype is None and x.dtype != BOOL else _summable(x, dtype)
    return apply(ops.Prod.of(_axes(x, axis), bool(keepdim)), x)


@composite
def mean(x: Tensor, axis: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = x if dtype is None else cast(x, as_dtype(dtype))
    if x.dtype in _WIDE:
        return apply(ops.Sum.of(_axes(x, axis), bool(keepdim)), x) / _count(x, axis)
    if x.dtype == BOOL:
        return sum(x, axis, None, keepdim) / _count(x, axis)
    # As in Paddle, the mean of integers is an integer.
    return cast(sum(x, axis, FLOAT32 if x.dtype == FLOAT16 else FLOAT64, keepdim) / _count(x, axis), x.dtype)


def max(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The elements that tie share the gradient."""
    return apply(ops.Max.of(_axes(x, axis), bool(keepdim)), x)


def min(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return apply(ops.Min.of(_axes(x, axis), bool(keepdim)), x)


amax, amin = max, min


def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return sum(cast(x, BOOL), axis, None, keepdim)


@composite
def any(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return count_nonzero(x, axis, keepdim) > 0  # Unlike a maximum, a count exists for no elements too.


@composite
def all(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return count_nonzero(~cast(x, BOOL), axis, keepdim) == 0


def equal_all(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim != y.ndim:
        return filled([], False, BOOL)
    same_shape: Any = True
    for axis, (a, b) in enumerate(zip(x.shape, y.shape)):
        same_shape = same_shape & (a == b)
        x, y = x[(slice(None),) * axis + (slice(b),)], y[(slice(None),) * axis + (slice(a),)]
    return all(x == y) & same_shape


def _position(op: Any, x: Tensor, axis: int | None, keepdim: bool, dtype: Any) -> Tensor:
    sizes = x.shape
    if axis is None or not sizes:
        found = apply(op.of(0), x if len(sizes) == 1 else reshaped(x, [product(sizes)]))
        found = reshaped(found, [1] * len(sizes)) if keepdim else found
    else:
        axis = as_axis(axis, len(sizes))
        found = apply(op.of(axis), x)
        found = reshaped(found, replaced(sizes, axis, 1)) if keepdim else found
    return cast(found, as_dtype(dtype))


def argmax(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    return _position(ops.ArgMax, x, axis, keepdim, dtype)


def argmin(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    return _position(ops.ArgMin, x, axis, keepdim, dtype)


@composite
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    centred = x - mean(x, axis, True)
    freedom = larger(_count(x, axis) - (correction if unbiased is None else int(unbiased)), 0)
    return sum(centred * centred, axis, None, keepdim) / freedom


def std(x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    return sqrt(var(x, axis, unbiased, keepdim))


@composite
def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    peak = max(x.detach(), axis, True)
    peak = where(isfinite(peak), peak, 0)
    total = log(sum(exp(x - peak), axis, None, keepdim))
    return total + (peak if keepdim else reshaped(peak, total.shape))


def nansum(x: Tensor, axis: Axes = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    return sum(where(isnan(x), 0, x), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return nansum(x, axis, None, keepdim) / count_nonzero(~isnan(x), axis, keepdim)
