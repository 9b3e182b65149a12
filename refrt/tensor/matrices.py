"""Triangles, diagonals, norms and factorisations."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.operators import cast
from refrt.ops import linalg as ops
from refrt.ops.layout import SetSlice
from refrt.tensor.arithmetic import equal, sqrt, where
from refrt.tensor.products import matmul
from refrt.tensor.shaping import flatten, moveaxis
from refrt.tensor.sizes import (
    Axes,
    as_axes,
    as_number,
    broadcast_sizes,
    filled,
    fitted,
    is_known,
    larger,
    one_of,
    plus,
    positions,
    require_rank,
    sliced,
    smaller,
)


def _rows_and_columns(x: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    if x.ndim < 2:
        raise ValueError(f"expected a matrix or a batch of them, got {x.type}")
    return plus(positions(x.shape[-2], 0, 2), diagonal), positions(x.shape[-1])


@composite
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = _rows_and_columns(x, diagonal)
    return where(columns <= rows, x, False)


@composite
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = _rows_and_columns(x, diagonal)
    return where(columns >= rows, x, False)


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """In the flattened matrix, the elements of a diagonal lie one more than a row apart."""
    *_, height, width = (matrices := moveaxis(x, [axis1, axis2], [-2, -1])).shape
    top, left = larger(-offset, 0), larger(offset, 0)
    length, start = larger(smaller(height - top, width - left), 0), top * width + left
    flat = flatten(matrices, -2)
    if type(width) is int:
        return sliced(flat, x.ndim - 2, start, length, width + 1)
    return flat[..., positions(length) * (width + 1) + start]


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(x, offset, axis1, axis2).sum(-1, x.dtype)


def _on_diagonal(x: Tensor, offset: int, padding: float) -> Tensor:
    *batch, length = x.shape
    size = plus(length, abs(offset))
    row = (
        apply(SetSlice(x.ndim - 1, max(offset, 0)), filled([*batch, size], padding, x.dtype), x)
        if offset
        else x
    )
    is_diagonal = plus(positions(size, 0, 2), offset) == positions(size)
    return where(is_diagonal, row.unsqueeze(-2), cast(padding, x.dtype))


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return moveaxis(_on_diagonal(input, offset, 0), [-2, -1], [dim1, dim2])


def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    require_rank(x, (0, 1, 2), "the input of diag")
    return diagonal(x, offset) if x.ndim == 2 else _on_diagonal(flatten(x), offset, padding_value)


def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    return _on_diagonal(flatten(x), offset, 0)


@composite
def vector_norm(x: Tensor, p: float = 2.0, axis: Axes = None, keepdim: bool = False) -> Tensor:
    p = as_number(p)
    if any(is_known(p, value) for value in (math.inf, -math.inf)):
        return abs(x).amax(axis, keepdim) if p > 0 else abs(x).amin(axis, keepdim)
    if is_known(p, 0) or is_known(p, 1):
        return (abs(x) if p else x != 0).sum(axis, x.dtype, keepdim)
    total = (x * x if is_known(p, 2) else abs(x) ** p).sum(axis, None, keepdim)
    is_zero = total == 0  # The root has no slope there, and Paddle takes it to be 0.
    safe = where(is_zero, 1, total)
    return where(is_zero, 0, sqrt(safe) if is_known(p, 2) else safe ** (1 / p))


def matrix_norm(x: Tensor, p: Any = "fro", axis: Axes = (-2, -1), keepdim: bool = False) -> Tensor:
    rows, columns = as_axes(axis, x.ndim)
    if one_of(p, ("fro", 1, -1, math.inf, -math.inf), "without singular values, the matrix norm p") == "fro":
        return vector_norm(x, 2, axis, keepdim)
    sums = abs(x).sum(rows if abs(p) == 1 else columns, keepdim=True)
    return sums.amax(axis, keepdim) if p > 0 else sums.amin(axis, keepdim)


def norm(x: Tensor, p: Any = None, axis: Axes = None, keepdim: bool = False) -> Tensor:
    if isinstance(axis, list | tuple) and len(axis) == 2:
        return matrix_norm(x, 2 if p is None else p, axis, keepdim)  # As in Paddle: spectral, not "fro".
    if isinstance(p, str):
        one_of(p, ["fro"], "a norm by name")
    return vector_norm(x, 2 if p is None or isinstance(p, str) else p, axis, keepdim)


def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    return vector_norm(x - y, p)


def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """The `z` for which `x @ z == y`, or `z @ x == y`."""
    if not left:
        return solve(x.mT, y.mT).mT
    if y.ndim == 1:
        return solve(x, y.unsqueeze(1)).squeeze(-1)
    batch = broadcast_sizes(x.shape[:-2], y.shape[:-2])
    return apply(ops.Solve(), fitted(x, batch + x.shape[-2:]), fitted(y, batch + y.shape[-2:]))


def _identity(like: Tensor) -> Tensor:
    return cast(equal(*_rows_and_columns(like, 0)), like.dtype)


@composite
def inverse(x: Tensor) -> Tensor:
    return solve(x, _identity(x))


def det(x: Tensor) -> Tensor:
    return apply(ops.Det(), x)


def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return apply(ops.Cholesky(), x.mT).mT if upper else apply(ops.Cholesky(), x)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    lower = tril(y.mT if upper else y)
    return solve(lower.mT, solve(lower, x))


def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    triangle = triu(x, int(unitriangular)) if upper else tril(x, -int(unitriangular))
    triangle = triangle + _identity(x) if unitriangular else triangle
    return solve(triangle.mT if transpose else triangle, y)


def matrix_power(x: Tensor, n: int) -> Tensor:
    if n <= 1:
        return matrix_power(inverse(x), -n) if n < 0 else x.clone() if n else _identity(x).expand_as(x)
    squared = matrix_power(matmul(x, x), n // 2)
    return matmul(squared, x) if n % 2 else squared


def multi_dot(x: Sequence[Tensor]) -> Tensor:
    return functools.reduce(matmul, x)
