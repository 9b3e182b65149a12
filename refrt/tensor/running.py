"""Running totals along an axis, and their differences."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from refrt.core import Tensor, apply
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast
from refrt.ir import BOOL, INT64
from refrt.ops import reductions as ops
from refrt.tensor.arithmetic import logaddexp, where
from refrt.tensor.joining import concat
from refrt.tensor.loops import scan
from refrt.tensor.sizes import (
    as_axis,
    existing_axis,
    filled,
    fitted,
    larger,
    positions,
    product,
    reshaped,
    sliced,
)


def _along(x: Tensor, axis: int | None, dtype: Any = None) -> tuple[Tensor, int]:
    """Without an axis, a total runs through the flattened tensor."""
    x = x if dtype is None else cast(x, as_dtype(dtype))
    return (reshaped(x, [product(x.shape)]), 0) if axis is None else (x, as_axis(axis, x.ndim))


def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    x, axis = _along(x, axis, INT64 if dtype is None and x.dtype.kind != "f" else dtype)
    return apply(ops.CumSum.of(axis), x) if x.ndim else x.clone()


def cumprod(x: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    x, axis = _along(x, dim, dtype)
    return apply(ops.CumProd.of(axis), x) if x.ndim else x.clone()


def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    x, axis = _along(x, axis, dtype)
    return scan(lambda earlier, later: [logaddexp(earlier, later)], axis, x)[0] if x.ndim else x.clone()


def _records(
    x: Tensor, axis: int | None, dtype: Any, beats: Callable[[Any, Any], Any]
) -> tuple[Tensor, Tensor]:
    """The best so far, and its position. Of equals the last one wins, and NaN beats any number."""
    x, axis = _along(x, axis)
    if not x.ndim:
        return x.clone(), filled([], 0, as_dtype(dtype))

    def better(old: Tensor, old_place: Tensor, new: Tensor, new_place: Tensor) -> tuple[Tensor, Tensor]:
        wins = beats(new, old) | new.isnan()
        return where(wins, new, old), where(wins, new_place, old_place)

    _, places = scan(better, axis, x.detach(), fitted(positions(x.shape[axis], axis, x.ndim), x.shape))
    return x.take_along_axis(places, axis), cast(places, as_dtype(dtype))


def cummax(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    return _records(x, axis, dtype, operator.ge)


def cummin(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    return _records(x, axis, dtype, operator.le)


def diff(
    x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    axis = existing_axis(axis, x)
    if n < 1:
        raise ValueError(f"diff needs n >= 1, got {n}")
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        length = larger(x.shape[axis] - 1, 0)
        later, earlier = sliced(x, axis, 1, length), sliced(x, axis, 0, length)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
